import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
from file_server import serving_hub
from gguf_files import F32, LLAMA, PAIR, Stored, gguf_bytes, put, shards
from huggingface_hub import constants

from ggufprobe.base.errors import InputError, ProbeError, ResourceError
from ggufprobe.base.progress import Note, Step
from ggufprobe.jobs.inspect import inspect
from ggufprobe.memory.standin import write_standin
from ggufprobe.render.output import to_text
from ggufprobe.sources.locate import open_models

WEIGHTS = Stored("output.weight", (1024, 1024), F32, np.random.default_rng(0).bytes(4 << 20))
BIG = gguf_bytes([*LLAMA, ("tokenizer.ggml.tokens", [f"token {n}" for n in range(30_000)])], [WEIGHTS])
SPLIT = shards("m-Q8_0", [PAIR[:1], PAIR[1:]])


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with serving_hub(monkeypatch, tmp_path / "hub") as hub:
        small = dict.fromkeys(["m-Q4_K_S.gguf", "m-BF16.gguf", "m-f16.gguf", "mmproj-f16.gguf"], gguf_bytes())
        split = {f"Q8_0/{name}": content for name, content in SPLIT.items()}
        hub.repos["o/r"] = {"README.md": b"", "m-Q4_K_M.gguf": BIG, **small, **split}
        hub.cdn.files["/m.gguf"] = BIG
        yield hub


@pytest.fixture
def web(hub):
    return hub.cdn


@pytest.fixture(params=["url", "hub"])
def name(request, web):
    return f"{web.url}/m.gguf" if request.param == "url" else "hf:o/r:q4_k_m"


def fetched(name, **options):
    return open_models(name, download=True, **options)[0]


def test_inspect_reads_only_the_header(name, web, tmp_path):
    facts = inspect(name).models[0].file
    assert (facts.bytes, facts.vocabulary, facts.complete, facts.fingerprint) == (len(BIG), 30_000, True, None)
    assert web.sent <= 2 * (len(BIG) - WEIGHTS.size)
    assert not list(tmp_path.iterdir())
    assert write_standin(open_models(name, download=False)[0], tmp_path).stat().st_size == len(BIG)


def test_a_broken_download_resumes_and_is_then_reused(name, web, tmp_path):
    web.budget = 3 << 20
    with pytest.raises(ResourceError, match="again to resume"):
        fetched(name)
    assert not list(tmp_path.rglob("*.gguf"))
    web.budget, web.sent, events = None, 0, []
    assert fetched(name, progress=events.append).path.read_bytes() == BIG
    assert web.sent < 2 << 20
    assert 1 in [event.fraction for event in events if isinstance(event, Step)]
    web.budget = 0
    assert fetched(name).path.read_bytes() == BIG


def test_a_cached_copy_serves_when_the_server_is_down(name, hub, web):
    path, events = fetched(name).path, []
    hub.status = web.status = 503
    assert fetched(name, progress=events.append).path == path
    assert any(isinstance(event, Note) and "copy" in event.text for event in events)


def test_two_runs_share_one_download(name, web):
    with ThreadPoolExecutor(2) as pool:
        assert [file.path.read_bytes() == BIG for file in pool.map(fetched, [name, name])] == [True, True]
    assert web.sent < 1.5 * len(BIG)


def test_a_full_disk_or_unusable_cache_leaves_nothing_to_trust(name, tmp_path, monkeypatch):
    def no_space(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    blocked = [put(tmp_path / folder, b"") for folder in ("cache", "hub")]
    with pytest.raises(ResourceError, match=r"Cannot write.*_CACHE"):
        fetched(name)
    list(map(Path.unlink, blocked))
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    for target, fault, cause in (
        ("shutil.disk_usage", lambda path: usage, "too full"),
        ("os.fsync", no_space, "No space"),
    ):
        with monkeypatch.context() as patch, pytest.raises(ResourceError, match=cause):
            patch.setattr(target, fault)
            fetched(name)
        assert not list(tmp_path.rglob("*.gguf"))
    assert fetched(name).path.read_bytes() == BIG


@pytest.mark.parametrize("etags", [True, False])
def test_parts_of_two_versions_are_never_joined(web, etags):
    web.budget, web.etags = 3 << 20, etags
    with pytest.raises(ResourceError):
        fetched(f"{web.url}/m.gguf")
    web.budget, web.files["/m.gguf"] = None, BIG[: 1 << 20] + bytes(len(BIG) - (1 << 20))
    assert fetched(f"{web.url}/m.gguf").path.read_bytes() == web.files["/m.gguf"]


def test_a_corrupt_hub_download_is_discarded(web):
    web.corrupt = True
    with pytest.raises(ResourceError, match="checksum"):
        fetched("hf:o/r:Q4_K_M")
    web.corrupt = False
    assert fetched("hf:o/r:Q4_K_M").path.read_bytes() == BIG


def test_a_server_that_ignores_ranges_can_only_be_downloaded_from(web):
    web.ranges = False
    with pytest.raises(ResourceError, match="ignores range requests"):
        inspect(f"{web.url}/m.gguf")
    assert fetched(f"{web.url}/m.gguf").path.read_bytes() == BIG


def test_split_files(web):
    web.files |= {f"/a b/{name}": content for name, content in SPLIT.items()}
    url = f"{web.url}/a%20b/m-Q8_0-00002-of-00002.gguf?key=1"
    for name in url, "hf:o/r:Q8_0", "hf:o/r/Q8_0/m-Q8_0-00002-of-00002.gguf":
        assert inspect(name).models[0].file.weights == 49152
        assert {path.name: path.read_bytes() for path in fetched(name).paths} == SPLIT
    del web.files["/a b/m-Q8_0-00001-of-00002.gguf"]
    assert inspect(url).models[0].file.complete is False
    with pytest.raises(InputError, match="00001-of-00002"):
        fetched(url)


def test_the_hub_client_finds_what_was_downloaded():
    path = fetched("hf:o/r:F16").path
    assert Path(huggingface_hub.hf_hub_download("o/r", "m-f16.gguf", local_files_only=True)) == path
    assert not huggingface_hub.scan_cache_dir(constants.HF_HUB_CACHE).warnings


def test_the_token_goes_to_the_hub_only(hub, web):
    for name in "hf:o/r:Q4_K_M", f"{hub.url}/o/r/blob/main/m-BF16.gguf", f"{web.url}/m.gguf":
        inspect(name), fetched(name)
    assert (set(hub.tokens), set(web.tokens)) == ({"Bearer hf_made_up"}, {None})


def test_credentials_and_queries_stay_out_of_the_record(web):
    base = web.url.replace("//", "//me:secret@")
    record = inspect(f"{base}/m.gguf?key=secret", f"{base}/gone.gguf?key=secret", f"{base}?key=secret")
    assert [entry.name for entry in record.models[:2]] == ["m.gguf", "gone.gguf"]
    assert "secret" not in to_text(record, "json")


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("hf:o/r:Q4", r"(?s)matches no file.*hf:o/r:Q8_0\n.*hf:o/r:Q4_K_M\n"),
        ("hf:o/r@none", "revision was not found"),
        ("hf:o/r:Q2_K", r"(?s)matches no file.*hf:o/r:BF16"),
        ("hf:o/r/none.gguf", "not found"),
        ("hf:o/none", "repository was not found"),
        ("hf:o/gated", "gated"),
        ("hf:o/weights", "no GGUF files"),
        ("hf:o", "Write hf:OWNER/REPO"),
        ("hf:o/r/../x.gguf", "not a file's path"),
        ("{web}/none.gguf", "not found"),
        ("{web}/page.gguf", "web page"),
        ("{web}/nothing.gguf", "is empty"),
        ("http://", "not valid"),
    ],
)
@pytest.mark.parametrize("download", [False, True])
def test_each_failure_has_its_message(hub, web, given, cause, download):
    hub.repos |= {"o/gated": {"m.gguf": BIG}, "o/weights": {"model.safetensors": b""}}
    hub.gated.add("o/gated")
    web.files |= {"/page.gguf": b"<html>" + bytes(1 << 20), "/nothing.gguf": b""}
    with pytest.raises(InputError, match=cause):
        open_models(given.format(web=web.url), download=download)


def test_offline(name, hub, web, monkeypatch):
    for server in hub, web:
        server.shutdown()
        server.server_close()
    with pytest.raises(ResourceError, match=r"Cannot reach 127.0.0.1.*offline"):
        inspect(name)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ProbeError, match="HF_HUB_OFFLINE"):
        inspect("hf:o/r")
