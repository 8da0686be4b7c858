import hashlib
import json
import sqlite3
from contextlib import closing

import pytest
from gguf_files import PAIR, gguf_bytes, put, shards, write, write_shards
from huggingface_hub import constants

from ggufprobe.base.errors import InputError
from ggufprobe.header.facts import fingerprint
from ggufprobe.jobs.inspect import inspect
from ggufprobe.jobs.list import list_models
from ggufprobe.render.output import to_text
from ggufprobe.sources import ollama
from ggufprobe.sources.locate import open_models


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(home))
    for name in "OLLAMA_MODELS", "LMSTUDIO_HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LLAMA_CACHE", str(home / "llama"))
    for folder in "cache", "config", "data":
        monkeypatch.setattr(f"platformdirs.user_{folder}_dir", lambda name, **options: str(home / name))
    monkeypatch.setattr(ollama, "_SERVICE_STORES", [])
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return home


def blob(home, content):
    digest = hashlib.sha256(content).hexdigest()
    put(home / f".ollama/models/blobs/sha256-{digest}", content)
    return f"sha256:{digest}"


def manifest(home, *contents):
    layers = [{"mediaType": "application/vnd.ollama.image.model", "digest": blob(home, each)} for each in contents]
    return json.dumps({"layers": [{"mediaType": "application/vnd.ollama.image.license"}, *layers]}).encode()


def pull(home, place, document):
    put(home / ".ollama/models" / place, document)


def test_every_listed_name_opens(home, tmp_path):
    whole = manifest(home, gguf_bytes())
    pull(home, "manifests/registry.ollama.ai/library/old/latest", whole)
    pull(home, "manifests/hf.co/owner/repo/Q4_K_M", whole)
    pull(home, "manifests-v2/ollama.com/me/new/3b", json.dumps({"manifests": [{"digest": blob(home, whole)}]}).encode())
    pull(home, "manifests-v2/ollama.com/library/split/x", manifest(home, *shards("s", [PAIR[:1], PAIR[1:]]).values()))
    put(home / ".lmstudio-home-pointer", f"{home / 'studio'}\n".encode())
    studio, llama = write(home / "studio/models/a/b/c.gguf"), write(home / "llama/d.gguf")
    write(home / "hub/models--owner--repo/snapshots/abc/sub/e.gguf")
    split = write_shards(tmp_path / "mine", [PAIR[:1], PAIR[1:]])
    (tmp_path / "mine/loop").symlink_to(tmp_path / "mine")
    record = list_models(tmp_path / "mine", home / "llama")
    assert {place.name: place.store for place in record.stored} == {
        str(split[0]): "folder",
        str(llama): "folder",
        "ollama:old:latest": "Ollama",
        "ollama:me/new:3b": "Ollama",
        "ollama:split:x": "Ollama",
        "ollama:hf.co/owner/repo:Q4_K_M": "Ollama",
        "hf:owner/repo/sub/e.gguf": "Hugging Face",
        str(studio): "LM Studio",
    }
    assert [entry.file.weights for entry in record.models] == [49152] * 8
    names = [entry.name for entry in record.models]
    assert all(len(file.tensors) == 2 and file.complete for file in open_models(names, download=True))


def test_ollama_names(home):
    with pytest.raises(InputError, match="OLLAMA_MODELS"):
        open_models("ollama:tiny", download=False)
    pull(home, "manifests/registry.ollama.ai/library/tiny/latest", manifest(home, gguf_bytes(tensors=PAIR[:1])))
    pull(home, "manifests-v2/ollama.com/library/tiny/latest", manifest(home, gguf_bytes()))
    pull(home, "manifests-v2/ollama.com/library/tiny/cloud", b'{"layers": null}')
    pull(home, "manifests-v2/ollama.com/library/tiny/torn", b'{"lay')
    for name in "ollama:tiny", "ollama:library/Tiny:latest":
        (file,) = open_models(name, download=False)
        assert (file.name, len(file.tensors)) == (name, 2)
    for tag, cause in ("7b", "ollama pull tiny:7b.*ollama:tiny:latest"), ("cloud", "no GGUF"), ("torn", "damaged"):
        with pytest.raises(InputError, match=cause):
            open_models(f"ollama:tiny:{tag}", download=False)


def test_list_shows_bad_files_and_says_when_there_are_none(tmp_path, cli):
    assert "No GGUF files" in to_text(list_models())
    put(tmp_path / "mine/pointer.gguf", b"version https://git-lfs")
    assert "Git LFS pointer" in cli("list", tmp_path / "mine", "--no-stores").stdout
    with pytest.raises(InputError, match="not a folder"):
        list_models(tmp_path / "nowhere")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "1 to 8,192"),
        ("x" * 300, "Cannot read|does not exist"),
        ("a\0b", "Cannot read"),
        ("s3://a/b", "s3 URLs"),
        (3, "does not name"),
    ],
    ids=["empty", "long", "zero", "scheme", "number"],
)
def test_names_that_lead_nowhere(name, cause):
    with pytest.raises(InputError, match=cause):
        open_models(name, download=False)


def test_a_manifests_adapter_and_projector_come_with_the_model(home):
    companions = {
        "adapter": gguf_bytes([("general.architecture", "llama"), ("general.type", "adapter")]),
        "projector": gguf_bytes([("general.architecture", "clip")]),
    }
    base = json.loads(manifest(home, gguf_bytes()))
    more = [{"mediaType": f"application/vnd.ollama.image.{k}", "digest": blob(home, v)} for k, v in companions.items()]
    for name, layers in ("base", base["layers"]), ("tuned", base["layers"] + more):
        pull(home, f"manifests/registry.ollama.ai/library/{name}/latest", json.dumps({"layers": layers}).encode())
    base, tuned = open_models(["ollama:base", "ollama:tuned"], download=True)
    assert (base.adapters, base.projector, tuned.projector.kind) == ([], None, "projector")
    assert [path.read_bytes() for path in tuned.adapters] == [companions["adapter"]]
    assert fingerprint(base) != fingerprint(tuned)
    assert "an adapter" in to_text(inspect("ollama:tuned"))
    tuned.adapters[0].unlink()
    with pytest.raises(InputError, match=r"adapter.*missing"):
        open_models("ollama:tuned", download=True)


def test_folders_that_were_moved_in_an_app(home, tmp_path):
    studio = write(tmp_path / "drive/publisher/model/m.gguf")
    put(home / ".lmstudio/settings.json", json.dumps({"downloadsFolder": str(tmp_path / "drive")}).encode())
    put(home / "LM Studio/settings.json", b'{"torn')
    pull(home, "manifests/registry.ollama.ai/library/moved/latest", manifest(home, gguf_bytes()))
    moved = (home / ".ollama/models").rename(tmp_path / "elsewhere")
    put(home / ".ollama/db.sqlite", b"no database")
    with closing(sqlite3.connect(put(home / "Ollama/db.sqlite", b""))) as database, database:
        database.execute("CREATE TABLE settings (id INTEGER, models TEXT)")
        database.execute("INSERT INTO settings VALUES (1, ?)", [str(moved)])
    assert [entry.name for entry in list_models().models] == ["ollama:moved:latest", str(studio)]
