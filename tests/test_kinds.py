import shutil
import subprocess
from pathlib import Path

import msgspec
import pytest
from gguf_files import LLAMA, PAIR, Q8_0, Stored, gguf_bytes, put, write, write_shards

from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import silent
from ggufprobe.header.identity import Identity, identity_of, relation
from ggufprobe.jobs.inspect import inspect
from ggufprobe.records.contents import KIND_NAMES
from ggufprobe.records.names import shared_name, short_names
from ggufprobe.render.output import to_text
from ggufprobe.sources.locate import find_models, open_models
from ggufprobe.sources.runnable import find_runnable


def keys(architecture, **settings):
    return [("general.architecture", architecture), *((f"{architecture}.{k}", v) for k, v in settings.items())]


def layers(*numbers, rows=8):
    return [Stored(f"blk.{number}.ffn_up.weight", (32, rows), Q8_0) for number in numbers]


MTP = keys("qwen35", block_count=3, nextn_predict_layers=1)
CLIP = keys("clip")
TWIN = b"\0\5\x16\7\0\2\0\0Mac OS X".ljust(4096)


@pytest.mark.parametrize(
    ("kind", "metadata", "tensors"),
    [
        ("model", keys("llama", pooling_type=4294967295), PAIR),
        ("model", keys("llama", pooling_type=0), PAIR),
        ("model", MTP, layers(0, 1, 2)),
        ("draft", MTP, layers(2)),
        ("draft", keys("eagle3"), PAIR),
        ("draft", keys("gemma4-assistant"), PAIR),
        ("embedding", keys("qwen3", pooling_type=3), PAIR),
        ("embedding", keys("gemma-embedding"), PAIR),
        ("reranker", keys("qwen3", pooling_type=4), PAIR),
        ("reranker", keys("bert"), [*PAIR, Stored("cls.output.weight", (8,))]),
        ("encoder", keys("modern-bert"), PAIR),
        ("encoder", keys("new", **{"attention.causal": False}), PAIR),
        ("encoder", keys("t5encoder"), PAIR),
        ("encoder-decoder", keys("t5"), PAIR),
        ("diffusion", keys("llada", **{"attention.causal": False}), PAIR),
        ("speech", keys("kokoro"), PAIR),
    ],
)
def test_the_header_decides_the_kind(tmp_path, kind, metadata, tensors):
    path = write(tmp_path / "mmproj-imatrix.gguf", metadata, tensors)
    record = inspect(path)
    assert record.models[0].file.kind == kind
    if kind == "model":
        assert find_runnable(path, silent).models[0].path == path
        return
    assert KIND_NAMES[kind] in to_text(record)
    with pytest.raises(InputError, match=KIND_NAMES[kind]):
        find_runnable(path, silent)
    if kind != "draft":
        assert find_models(path, download=False).models[0].kind == kind


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "repo"
    write(folder / "m-Q8_0.gguf", MTP, layers(0, 1, 2))
    write(folder / "head.gguf", MTP, layers(2))
    write(folder / "mmproj-F16.gguf", CLIP)
    write_shards(folder, [layers(0, 1), layers(2)], MTP)
    put(folder / "._m-Q8_0.gguf", TWIN)
    put(folder / "big.gguf.part1of2", gguf_bytes()[:9000])
    return folder


def test_a_folder_gives_its_models_and_names_the_rest(folder):
    write(folder / "embed.gguf", keys("bert", pooling_type=1))
    write(folder / "dflash-m.gguf", LLAMA, layers(0))
    write(folder / "mtp-whole.gguf", MTP, layers(0, 1, 2))
    put(folder / "page.gguf", b"<html>")
    put(folder / "cut.gguf", gguf_bytes(MTP, layers(0, 1, 2))[:-100])
    found = find_runnable(folder, silent)
    assert [file.name for file in found.models] == ["m-Q8_0.gguf", "mtp-whole.gguf", "split-00001-of-00002.gguf"]
    assert {file.projector.name for file in found.models} == {"mmproj-F16.gguf"}
    said = " ".join(found.notes)
    for words in "head.gguf (a draft", "embed.gguf (an embedding", "dflash-m.gguf (a small", "F16.gguf (a multimodal":
        assert words in said
    assert "page.gguf is a web page" in said and "cut.gguf is truncated" in said and "one piece" in said
    assert "cut.gguf" in [file.name for file in find_models(folder, download=False).models]


def test_a_wildcard_is_taken_as_its_folder_but_a_lone_companion_is_refused(folder, tmp_path):
    found = find_runnable(sorted(folder.iterdir()), silent)
    assert [file.name for file in found.models] == ["m-Q8_0.gguf", "split-00001-of-00002.gguf"]
    assert "head.gguf (a draft" in found.notes[0]
    assert len(find_runnable([folder / "split-00001-of-00002.gguf"] * 2, silent).models) == 2
    elsewhere = write(tmp_path / "other.gguf")
    for name, cause in ("head.gguf", "draft"), ("._m-Q8_0.gguf", "macOS"), ("big.gguf.part1of2", "join"):
        with pytest.raises(InputError, match=cause):
            find_runnable([elsewhere, folder / name], silent)
    with pytest.raises(InputError, match="web page"):
        find_runnable([elsewhere, put(tmp_path / "page.gguf", b"<html>")], silent)


def test_a_folder_with_no_language_model(tmp_path):
    write(tmp_path / "e.gguf", keys("bert", pooling_type=1))
    assert len(find_models(tmp_path, download=False).models) == 1
    with pytest.raises(InputError, match=r"has no model.*embedding model"):
        find_runnable(tmp_path, silent)


def test_a_projector_of_another_width_is_not_the_models(tmp_path):
    for width in 64, 128, 256:
        write(tmp_path / f"{width}/m.gguf", keys("llama", embedding_length=width))
    for width in 64, 128:
        write(tmp_path / f"mmproj-{width}.gguf", [*CLIP, ("clip.vision.projection_dim", width)])
    models = find_models(tmp_path, download=False).models
    assert {file.name: file.projector and file.projector.name for file in models} == {
        "64/m.gguf": "mmproj-64.gguf",
        "128/m.gguf": "mmproj-128.gguf",
        "256/m.gguf": None,
    }


@pytest.mark.parametrize("endings", [(".part1of2", ".part2of2"), ("-split-a", "-split-b"), (".001", ".002")])
def test_pieces_are_named_with_a_command_that_joins_them(tmp_path, endings):
    whole = gguf_bytes()
    pieces = [
        put(tmp_path / f"it's.gguf{end}", part) for end, part in zip(endings, [whole[:900], whole[900:]], strict=True)
    ]
    for name in tmp_path, *pieces:
        with pytest.raises(InputError, match="join them") as refused:
            inspect(name)
    if shutil.which("sh"):
        subprocess.run(["sh", "-c", str(refused.value).split("`")[1]], cwd=tmp_path, check=True)
        assert (tmp_path / "it's.gguf").read_bytes() == whole
    assert inspect(put(pieces[0], whole)).models[0].file.complete


@pytest.mark.parametrize("offset", [0, 32])
def test_overlapping_tensors(tmp_path, offset):
    good = gguf_bytes()
    bad = good.replace(PAIR[0].size.to_bytes(8, "little"), offset.to_bytes(8, "little"))
    with pytest.raises(InputError, match=r"tensors overlap.*token_embd"):
        inspect(put(tmp_path / "x.gguf", bad))


@pytest.mark.parametrize(
    ("metadata", "tensors"), [(keys("gptoss"), PAIR), (keys("gemma3"), [*PAIR, Stored("v.blk.0.attn_q.weight", (8,))])]
)
def test_an_export_that_only_ollama_loads(tmp_path, metadata, tensors):
    path = write(tmp_path / "x.gguf", metadata, tensors)
    assert "stock llama.cpp cannot load" in inspect(path).models[0].inspection.warnings[0]
    with pytest.raises(InputError, match=r"stock llama.cpp cannot load.*hf:"):
        find_runnable(path, silent)


def test_files_of_one_name_are_told_apart_by_folder(tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path / "alice"))

    def names(*paths):
        return [file.name for file in open_models([write(tmp_path / path) for path in paths], download=False)]

    assert names("x/F16/m.gguf", "x/Q8_0/m.gguf", "x/n.gguf") == ["F16/m.gguf", "Q8_0/m.gguf", "n.gguf"]
    assert names("a/R/m.gguf", "b/R/m.gguf") == ["a/R/m.gguf", "b/R/m.gguf"]
    assert names("alice/m.gguf", "x/m.gguf") == ["~/m.gguf", "x/m.gguf"]
    assert names("x/m.gguf", "x/m.gguf") == ["m.gguf", "m.gguf"]
    assert Path(open_models(tmp_path / "a", download=False)[0].source_name) == tmp_path / "a/R/m.gguf"


@pytest.mark.parametrize(
    ("names", "shared", "short"),
    [
        (["m-F16.gguf", "m-Q8_0.gguf"], "m", ["F16", "Q8_0"]),
        (["F16/model.gguf", "Q8_0/model.gguf"], "model", ["F16", "Q8_0"]),
        (["a/R/m-Q4_0.gguf", "b/R/m-Q4_0.gguf"], "m-Q4_0", ["a", "b"]),
        (["m-F16.gguf", "a/m-Q4_0.gguf", "b/m-Q4_0.gguf"], "m", ["F16", "a/Q4_0", "b/Q4_0"]),
        (["a/m.gguf -t 1", "a/m.gguf -t 2", "b/m.gguf -t 1"], "m", ["a -t 1", "a -t 2", "b -t 1"]),
        (["hf:o/r:F16", "hf:o/r:Q8_0"], "hf:o/r", ["F16", "Q8_0"]),
        (["m.gguf -ot a/b", "m.gguf -ot none"], "m", ["-ot a/b", "-ot none"]),
    ],
)
def test_short_names(names, shared, short):
    assert (shared_name(names), list(short_names(names).values())) == (shared, short)


WORDS = [f"w{number}" for number in range(2000)]


@pytest.fixture
def related(tmp_path):
    """The relation of a variant to one reference, which is read back from JSON."""

    def identity(metadata=MTP, tensors=None, tokens=(*WORDS, "<s>", "[PAD1]"), more=()):
        tokenizer = [("tokenizer.ggml.model", "llama"), ("tokenizer.ggml.tokens", list(tokens)), *more]
        path = write(tmp_path / "x.gguf", [*metadata, *tokenizer], tensors or layers(0, 1, 2))
        return identity_of(open_models(path, download=False)[0])

    reference = msgspec.json.decode(msgspec.json.encode(identity()), type=Identity)
    return lambda **variant: relation(reference, identity(**variant))


def test_one_model_from_two_publishers(related):
    assert related(metadata=keys("qwen35", block_count=2), tensors=layers(0, 1)) == (True, True, [])
    assert related(tensors=[*layers(0, 1), Stored("output.weight", (32, 8))]) == (True, True, [])
    assert related(more=[("tokenizer.ggml.add_bos_token", True)]) == (True, True, [])
    for variant, said in [
        ({"tokens": [*WORDS, "<s>", "<|tool|>"]}, "1 spare token"),
        ({"more": [("tokenizer.ggml.add_bos_token", False)]}, "The reference puts a start token (BOS)"),
    ]:
        same_model, _, (note,) = related(**variant)
        assert same_model and said in note


def test_other_models(related):
    assert related(tensors=layers(0, 1, 2, rows=16))[:2] == (False, True)
    assert related(metadata=keys("qwen35", block_count=3))[:2] == (False, True)
    for tokens in (
        [*WORDS, "<bos>", "[PAD1]"],
        [*WORDS, "<s>", "word"],
        [*WORDS[::-1], "<s>", "<|tool|>"],
        [*WORDS, "<s>"],
    ):
        assert related(tokens=tokens) == (False, False, [])


def test_an_identity_stays_small(tmp_path):
    tokens = [f"<unused{number}>" for number in range(20_000)]
    (file,) = open_models(write(tmp_path / "x.gguf", [*LLAMA, ("tokenizer.ggml.tokens", tokens)]), download=False)
    assert len(msgspec.json.encode(identity_of(file))) < 100_000
