import struct
import tracemalloc

import gguf
import pytest
from gguf_files import CODES, F32, LLAMA, PAIR, Q8_0, Stored, Typed, encoded, gguf_bytes, put, write, write_shards
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ggufprobe.base.errors import InputError
from ggufprobe.header.facts import describe
from ggufprobe.jobs.inspect import inspect
from ggufprobe.render.output import to_text
from ggufprobe.sources.locate import open_models

ONE_FOLDER = [HealthCheck.function_scoped_fixture]


def opened(path):
    return open_models(path, download=False)[0]


def numbers(kind):
    code, width = CODES[kind], 8 * struct.calcsize("<" + CODES[kind])
    if code in "fd":
        values = st.floats(width=width, allow_nan=False)
    elif code == "?":
        values = st.booleans()
    else:
        values = st.integers(0, 2**width - 1) if code.isupper() else st.integers(-(2**width) // 2, 2**width // 2 - 1)
    return values.map(lambda value: Typed(kind, value))


SCALARS = [st.text(max_size=20), *map(numbers, CODES)]
ARRAYS = [
    st.builds(list.__mul__, st.lists(each, min_size=1, max_size=3), st.sampled_from([1, 1, 600])) for each in SCALARS
]
NAMES = st.text("abc._", min_size=1, max_size=12)
TENSOR = st.tuples(
    st.sampled_from(list(gguf.GGMLQuantizationType)), st.lists(st.integers(1, 3), min_size=1, max_size=4)
)


@settings(suppress_health_check=ONE_FOLDER)
@given(
    keys=st.dictionaries(NAMES, st.one_of(SCALARS + ARRAYS), max_size=5),
    tensors=st.dictionaries(NAMES, TENSOR, max_size=5),
    order=st.sampled_from("<>"),
    version=st.sampled_from([2, 3]),
    alignment=st.sampled_from([8, 32, 64, 4096]),
)
def test_reader_equals_the_gguf_package(tmp_path, keys, tensors, order, version, alignment):
    stored = [
        Stored(name, (shape[0] * gguf.GGML_QUANT_SIZES[kind][0], *shape[1:]), kind)
        for name, (kind, shape) in tensors.items()
    ]
    path = write(tmp_path / "any.gguf", list(keys.items()), stored, order, version, alignment)
    ours, theirs = opened(path), gguf.GGUFReader(path)
    assert {
        key: value if isinstance(value, str | int | float) else list(value) for key, value in ours.metadata.items()
    } == {key: field.contents() for key, field in theirs.fields.items() if not key.startswith("GGUF.")}
    start = ours.shards[0].data_start
    assert [(t.name, list(t.shape), t.type_name, t.weights, t.bytes, start + t.offset) for t in ours.tensors] == [
        (t.name, t.shape.tolist(), t.tensor_type.name, t.n_elements, t.n_bytes, t.data_offset) for t in theirs.tensors
    ]
    assert ours.complete and ours.size == path.stat().st_size


SMALL = [Stored("blk.0.ffn_up_exps.weight", (32, 2, 2), Q8_0), Stored("output_norm.weight", (8,))]
SETTINGS = [("llama.block_count", 1), ("llama.expert_count", 2), ("llama.expert_used_count", 1)]
RICH = gguf_bytes(
    [*LLAMA, *SETTINGS, ("general.file_type", 7), ("tokenizer.ggml.tokens", ["a", "b"]), ("n", [[1.5], [2.5]])],
    SMALL,
    alignment=8,
)


def test_every_cut_is_named(tmp_path):
    whole = opened(put(tmp_path / "cut.gguf", RICH))
    for length in range(1, len(RICH)):
        path = put(tmp_path / "cut.gguf", RICH[:length])
        if length >= whole.shards[0].length:
            assert opened(path).missing_bytes == len(RICH) - length
        with pytest.raises(InputError, match="truncated"):
            opened(path).require_runnable()


@settings(max_examples=400, suppress_health_check=ONE_FOLDER)
@given(st.lists(st.tuples(st.integers(0, len(RICH) - 160), st.binary(min_size=1, max_size=4)), min_size=1, max_size=3))
def test_an_altered_header_gives_a_result_or_our_error(tmp_path, changes):
    altered = bytearray(RICH)
    for at, new in changes:
        altered[at : at + len(new)] = new
    path, reference = put(tmp_path / "altered.gguf", altered), put(tmp_path / "whole.gguf", RICH)
    try:
        record = inspect(path, tensors=True, metadata=True)
        assert to_text(record, details=True) and to_text(record, "json")
        assert sum(part.bytes for part in record.models[0].inspection.size_parts) == record.models[0].file.bytes
        assert to_text(inspect(path, against=reference))
    except InputError as error:
        assert "altered.gguf" in str(error)


def one_key(value):
    return b"GGUF" + struct.pack("<IQQ", 3, 0, 1) + encoded("key", "<")[1] + value


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (b"GGUF" + struct.pack("<IQQ", 3, 2**40, 0), "tensors, and the limit"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 2**20), "keys, and the limit"),
        (b"GGUF" + struct.pack("<IQQ", 1, 0, 0), "version 1"),
        (one_key(struct.pack("<IQ", 8, 2**60)), "past the end"),
        (one_key(struct.pack("<IQ", 8, 100 << 20)), "in one string"),
        (one_key(struct.pack("<IIQ", 9, 8, 20_000_000)), "limit of 8,000,000 items"),
        (one_key(struct.pack("<IIQ", 9, 9, 1_000_000)), "limit of 8,000,000 items"),
        (one_key(struct.pack("<IIQ", 9, 4, 70_000_000)), "limit of 256 MiB"),
        (one_key(struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 50), "nested"),
        (one_key(struct.pack("<I", 99)), "unknown type 99"),
        (gguf_bytes([("general.alignment", 0)], []), "alignment"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_impossible_header_is_refused_in_little_memory(tmp_path, start, cause):
    with (tmp_path / "huge.gguf").open("wb") as file:
        file.write(start)
        file.truncate(300 << 20)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=cause):
            opened(tmp_path / "huge.gguf")
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("content", "verdict"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n <!DOCTYPE HTML><html>", "web page"),
        (b"lmgg" + bytes(20), "old GGML"),
        (struct.pack("<Q", 40) + b'{"__metadata__":{}}', "safetensors"),
        (b"PK\x03\x04" + bytes(26) + b"archive/data.pkl", "PyTorch"),
        (b"\x1f\x8b\x08", "compressed"),
        (b'{"error": "gone"}', "JSON"),
        (b"Entry not found", "text"),
        (bytes(600), "zeros"),
        (b"\xde\xad\xbe\xef", "de ad be ef"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, verdict):
    with pytest.raises(InputError, match=verdict):
        opened(put(tmp_path / "x.gguf", content))


def test_odd_metadata(tmp_path):
    keys = [*LLAMA, ("general.architecture", "second"), ("general.name", b"caf\xe9"), ("nested", [["a"], [1, 2]])]
    file = opened(
        write(tmp_path / "x.gguf", [*keys, ("llama.block_count", "many"), ("llama.heads", [4, 8])], alignment=24)
    )
    assert (file.architecture, file.metadata["general.name"]) == ("llama", "caf\ufffd")
    assert file.metadata["nested"] == [["a"], [1, 2]]
    assert (file.setting("heads"), file.count("heads"), describe(file).layers) == ([4, 8], 8, None)
    assert file.complete


def test_unknown_types_reach_to_the_next_tensor_or_the_end(tmp_path):
    tensors = [Stored("a", (256, 4), 150), Stored("b", (64, 16), 42), Stored("c", (256, 8), 150)]
    found = opened(write(tmp_path / "x.gguf", LLAMA, tensors)).tensors
    assert [(t.type_name, t.bytes) for t in found] == [("type 150", 224), ("Q2_0", 288), ("type 150", 448)]


def test_vocabularies_that_start_alike_are_told_apart(tmp_path):
    tokens = [f"token {n}" for n in range(40_000)]  # longer than the reader's window
    first, second, swapped = (
        opened(write(tmp_path / f"{n}.gguf", [("tokenizer.ggml.tokens", each), ("after", 7)], [], order))
        for n, (each, order) in enumerate([(tokens, "<"), ([*tokens[:-1], "another, longer one"], "<"), (tokens, ">")])
    )
    assert [file.token(39_999) for file in (first, second)] == ["token 39999", "another, longer one"]
    assert (second.metadata["after"], second.token(40_000), second.kind) == (7, None, "vocabulary")
    assert swapped.token_list_bytes() == first.token_list_bytes() != second.token_list_bytes()


def test_any_shard_opens_the_set_and_a_missing_one_is_named(tmp_path):
    paths = write_shards(tmp_path, [[], PAIR[:1], PAIR[1:]])
    for path in paths:
        file = opened(path)
        assert (file.paths, file.architecture, len(file.tensors)) == (paths, "llama", 2)
        assert file.size == sum(path.stat().st_size for path in paths)
    paths[1].unlink()
    assert describe(opened(paths[2])).complete is False
    with pytest.raises(InputError, match=r"1 of its 2 tensors.*split-00002-of-00003"):
        opened(paths[2]).require_runnable()
    assert not opened(paths[0].rename(tmp_path / "renamed.gguf")).complete
    assert opened(write(tmp_path / "merged-00001-of-00002.gguf", [*LLAMA, ("split.count", 0)])).complete


@pytest.mark.parametrize(
    ("kind", "keys", "tensors"),
    [
        ("projector", [("general.architecture", "clip")], PAIR),
        ("adapter", [*LLAMA, ("general.type", "adapter")], PAIR),
        ("imatrix", [("general.type", "imatrix")], PAIR),
        ("vocabulary", [*LLAMA, ("tokenizer.ggml.tokens", ["a"])], []),
        ("other", [], PAIR),
    ],
)
def test_only_models_run(tmp_path, kind, keys, tensors):
    file = opened(write(tmp_path / "x.gguf", keys, tensors))
    assert file.kind == kind
    with pytest.raises(InputError, match=kind):
        file.require_runnable()
    write(tmp_path / "y.gguf")
    assert [each.name for each in open_models(tmp_path, download=False, models_only=True)] == ["y.gguf"]


def test_the_fingerprint_follows_the_weights_and_not_the_name(tmp_path):
    def fingerprint(name, fill):
        tensors = [*PAIR, Stored("blk.0.attn_v.weight", (64, 64), F32, fill * 16384), Stored("z", (9999,))]
        return describe(opened(write(tmp_path / name, LLAMA, tensors))).fingerprint

    assert fingerprint("a.gguf", b"1") == fingerprint("b.gguf", b"1") != fingerprint("a.gguf", b"2")
