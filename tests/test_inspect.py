import json
import subprocess
import sys

import gguf
import numpy as np
import pytest
from gguf_files import F16, LLAMA, PAIR, Q4_0, Q4_K, Q5_0, Q6_K, Q8_0, Stored, holding, put, write, write_shards

from ggufprobe.base.errors import InputError
from ggufprobe.header.roles import layer_of, role_of
from ggufprobe.jobs.inspect import inspect
from ggufprobe.render.output import to_text

Q4_K_M = [*LLAMA, ("general.file_type", 15), ("llama.block_count", 2)]
MIX = [
    Stored("blk.0.attn_q.weight", (256, 256), Q4_K),
    Stored("blk.0.attn_q.bias", (256,)),
    Stored("blk.0.ffn_down.weight", (256, 256), Q6_K),
    Stored("blk.1.ffn_down.weight", (256, 512), Q4_K),
]


def test_the_size_is_explained_to_the_byte(tmp_path):
    path = write(tmp_path / "m.gguf", Q4_K_M, MIX)
    (entry,) = inspect(path).models
    parts = {(part.name, part.type): part.bytes for part in entry.inspection.size_parts}
    weights = 4 * 65536 + 256
    assert parts["nominal", "Q4_K"] == weights * 4 / 8
    assert parts["scales", "Q4_K"] == weights * 0.5 / 8
    assert parts["other type", "Q6_K"] == 65536 * (6.5625 - 4.5) / 8
    assert 0 <= parts["padding", None] < 32
    assert sum(parts.values()) == path.stat().st_size
    assert entry.file.layer_map == {"attention Q": ["Q4_K", None], "feed-forward down": ["Q6_K", "Q4_K"]}
    assert entry.inspection.warnings == []


@pytest.mark.parametrize(
    ("name", "tensors", "warning"),
    [
        ("m.gguf", [*MIX, Stored("blk.1.ffn_up.weight", (576, 999), Q5_0)], "rows of 576 weights"),
        ("m.gguf", [*MIX, Stored("token_embd.weight", (256, 999), Q6_K)], "embedding and output tables"),
        ("m.gguf", [Stored("blk.0.ffn_up.weight", (256, 8), Q8_0)], "0% of the weights are Q4_K and 100% Q8_0"),
        ("m-q8_0.gguf", MIX, "The name says Q8_0"),
    ],
)
def test_a_misleading_label_is_explained(tmp_path, name, tensors, warning):
    (found,) = inspect(write(tmp_path / name, Q4_K_M, tensors)).models[0].inspection.warnings
    assert warning in found


def test_active_weights_leave_out_unused_experts(tmp_path):
    keys = [*LLAMA, ("llama.expert_count", 8), ("llama.expert_used_count", 2)]
    tensors = [Stored("blk.0.ffn_up_exps.weight", (10, 10, 8)), Stored("blk.0.ffn_up_shexp.weight", (10, 10))]
    facts = inspect(write(tmp_path / "m.gguf", keys, tensors)).models[0].file
    assert (facts.weights, facts.active_weights) == (900, 300)


@pytest.mark.parametrize(
    ("name", "role", "layer"),
    [
        ("per_layer_token_embd.weight", "embedding", None),
        ("token_embd_norm.weight", "norms", None),
        ("output.weight", "output", None),
        ("blk.12.attn_output.weight", "attention output", 12),
        ("blk.3.attn_q_norm.weight", "norms", 3),
        ("blk.3.ffn_down.7.weight", "experts", 3),
        ("blk.3.ffn_gate_inp_shexp.weight", "router", 3),
        ("blk.3.attn_k.weight.lora_a", "attention K", 3),
        ("v.blk.2.ffn_up.bias", "feed-forward up", 2),
        ("blk.0.ssm_a", "recurrent", 0),
        ("fc1.weight", "other", None),
    ],
)
def test_roles(name, role, layer):
    assert (role_of(name), layer_of(name)) == (role, layer)


def test_the_command_fits_80_columns_and_needs_neither_engine_nor_numpy(tmp_path):
    path = write(tmp_path / "m.gguf", Q4_K_M, MIX)
    command = [sys.executable, "-X", "importtime", "-m", "ggufprobe", "inspect", path]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not {"numpy", "llama_cpp", "httpx2"} & set(done.stderr.split())
    assert ["feed-forward", "down", "64"] in [line.split() for line in done.stdout.splitlines()]
    assert max(map(len, done.stdout.splitlines())) <= 80


def test_tensors_and_metadata(tmp_path, cli):
    path = write(tmp_path / "m.gguf", [*Q4_K_M, ("words", [f"w{n}" for n in range(5000)]), ("text", "x" * 500)], MIX)
    done = cli("inspect", path, "--tensors", "FFN_*", "--sort", "bytes", "--json")
    listed = json.loads(done.stdout)["models"][0]["inspection"]["tensors"]
    assert [(each["name"][:5], each["bytes"]) for each in listed] == [("blk.1", 73728), ("blk.0", 53760)]
    text = cli("inspect", "--metadata", "--tensors", path, env={"COLUMNS": "200"}).stdout
    assert "blk.0.attn_q.bias" in text and '"w7", ...] (5,000 items)' in text and "(500 characters)" in text


def test_a_bad_file_among_several_has_its_row(tmp_path, cli):
    write(tmp_path / "a/m.gguf"), write(tmp_path / "b/m.gguf"), write_shards(tmp_path / "c", [PAIR[:1], PAIR[1:]])
    page = put(tmp_path / "page.gguf", b"<html>")
    record = inspect([tmp_path, tmp_path / "gone.gguf"])
    names = ["a/m.gguf", "b/m.gguf", "split-00001-of-00002.gguf", "page.gguf", "gone.gguf"]
    assert [entry.name for entry in record.models] == names
    assert [entry.file and entry.file.weights for entry in record.models] == [49152] * 3 + [None] * 2
    assert record.status == "partial"
    assert "a web page" in next(line for line in to_text(record).splitlines() if line.startswith("page.gguf"))
    cli("inspect", page, page, status=2)


def test_against_equals_plain_numpy(tmp_path):
    weights = np.random.default_rng(0).normal(size=(1100, 256)).astype(np.float32)  # more than one block
    weights[0, :50] = 0
    names = ["blk.0.attn_q.weight", "blk.0.ffn_up.weight"]
    reference = write(tmp_path / "ref.gguf", LLAMA, [*(holding(n, weights) for n in names), Stored("extra", (4,))])
    rounded = [holding(names[0], weights, Q8_0), holding(names[1], weights, Q4_0)]
    split = write_shards(tmp_path, [rounded[:1], rounded[1:]])
    record = inspect(split[0], against=reference)
    against = record.models[0].inspection.against
    after = gguf.dequantize(np.frombuffer(rounded[1].data, np.uint8), gguf.GGMLQuantizationType.Q4_0)
    before, worst = weights.ravel().astype(np.float64), against.tensors[0]
    assert (worst.name, worst.types_before, worst.types_after) == (names[1], ["F32"], ["Q4_0"])
    assert worst.relative_rms == pytest.approx(np.linalg.norm(after - before) / np.linalg.norm(before), rel=1e-4)
    assert worst.largest == pytest.approx(np.abs(after - before).max())
    assert worst.zeroed_share == np.mean((after == 0) & (before != 0))
    assert against.tensors[1].relative_rms < against.total.relative_rms < worst.relative_rms
    assert [role.name for role in against.roles] == ["attention Q", "feed-forward up"]
    assert "only in the reference" in to_text(record)


def test_against_reads_the_newer_types_and_either_byte_order(tmp_path):
    two_bits = Stored("a", (64,), 42, np.float16(0.5).tobytes() + bytes([0b11100100]) * 16)
    eight_bits = [Stored("b.weight", (2, 2), 43, bytes([0x38, 0x40] * 2)), holding("b.scale", [3, 5])]
    expected = {"a": [-0.5, 0, 0.5, 1] * 16, "b.weight": [[3, 6], [5, 10]], "c": [1, 2]}
    stored = [Stored(name, np.shape(v), F16, np.array(v, ">f2").tobytes()) for name, v in expected.items()]
    reference = write(tmp_path / "ref.gguf", LLAMA, stored, order=">")
    path = write(tmp_path / "m.gguf", LLAMA, [two_bits, *eight_bits, holding("c", [1, np.nan])])
    total = inspect(path, against=reference).models[0].inspection.against.total
    assert (total.weights, total.relative_rms, total.not_finite) == (70, 0, 1)


def test_against_refuses_another_model(tmp_path):
    with pytest.raises(InputError, match="same model"):
        inspect(write(tmp_path / "a.gguf", LLAMA, MIX), against=write(tmp_path / "b.gguf"))


@pytest.mark.parametrize("path", ["/home/alice/wiki.dat", r"C:\Users\alice\wiki.dat"])
def test_the_importance_matrix_is_named_without_its_folder(tmp_path, path):
    record = inspect(write(tmp_path / "x.gguf", [*LLAMA, ("quantize.imatrix.file", path)]))
    assert record.models[0].file.imatrix == "wiki.dat" and "wiki.dat" in to_text(record)
