import numpy as np
import pytest
from gguf_files import F16, F32, LLAMA, Q4_K, Q6_K, Stored, write
from servers import serving
from tiny_models import Type, write_model

from ggufprobe import fit
from ggufprobe.engine.dry_run import Placed
from ggufprobe.engine.made_up_weights import write_made_up
from ggufprobe.engine.step_timing import StepTimer
from ggufprobe.header.model_file import read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.header.tensor_types import type_named
from ggufprobe.memory.standin import write_retyped
from ggufprobe.records.machine import Machine
from ggufprobe.records.settings import Settings
from ggufprobe.speed.excerpt import Layers
from ggufprobe.speed.prediction import THOROUGH, NoPrediction, Predictor
from ggufprobe.speed.stretches import stretches_of


def opened(path):
    return read_model(LocalFile(path))


def shaped(tmp_path, layers, *keys):
    """A header with one matrix in each layer, from pairs of its name and type."""
    tensors = [Stored(f"blk.{n}.{name}.weight", (256, 8), kind) for n, (name, kind) in enumerate(layers)]
    keys = [*LLAMA, ("llama.block_count", len(layers)), ("llama.vocab_size", 256), *keys]
    return opened(write(tmp_path / "shaped.gguf", keys, tensors))


def test_speed_is_predicted_at_depths_and_for_formats_that_do_not_exist(tiny):
    rows = fit(tiny.F16, formats="Q8_0", speed=True, depth=[0, 4096], threads=1).models[0].speed
    assert [row.test for row in rows] == ["pp512", "tg128", "pp512 @ d4096", "tg128 @ d4096"]
    assert all(row.predicted and 1 < row.tokens_per_s.high / row.tokens_per_s.low < 2.5 for row in rows)


def test_a_mixture_split_over_a_device_and_ram_is_predicted(tmp_path):
    path = write_model(tmp_path / "m.gguf", Type.Q8_0, layers=6, experts=8)
    with serving("200MB") as server:
        (entry,) = fit(tmp_path, rpc=server.address, devices="RPC0", gpu_layers=5, cpu_moe=4, threads=1).models
    assert (entry.name, entry.placement, entry.notes) == (path.name, "split", [])
    assert entry.speed[0].tokens_per_s.value > 0


@pytest.mark.parametrize("kind", ["F16", "BF16", "Q8_0", "Q4_K", "Q2_K", "IQ2_XXS", "IQ1_M", "MXFP4"])
def test_made_up_weights_give_finite_logits_that_follow_the_token(tmp_path, kind):
    real = opened(write_model(tmp_path / "m.gguf", layers=4, experts=8))
    types = {each.name: kind for each in real.tensors if each.type_name == "F16"}
    write_retyped(real, types, "Q8_0", tmp_path / "typed.gguf")
    excerpt = Layers(opened(tmp_path / "typed.gguf")).excerpt(range(2), range(4), 256, 4)
    write_made_up(tmp_path / "excerpt.gguf", *excerpt)
    assert type_named(kind).id in {each.type_id for each in opened(tmp_path / "excerpt.gguf").tensors}
    with StepTimer(tmp_path / "excerpt.gguf", Settings(context=1024, threads=1), 600, 4) as timer:
        assert len(timer.seconds(2, 0)) == 2 and timer.cached_tokens() == 604
        (logits,) = timer.evaluate([5, 6, 7], 0, [604, 605, 606], True)
        assert np.isfinite(logits).all() and len({row.tobytes() for row in logits}) == 3


def test_an_excerpt_has_the_models_mix_of_types_though_its_first_layers_do_not(tmp_path):
    layers = Layers(shaped(tmp_path, [("ffn_down", Q6_K)] * 4 + [("ffn_down", Q4_K)] * 12))
    assert [each.type_id for each in layers.excerpt(range(4), range(16), 256, 0).tensors] == [Q4_K] * 3 + [Q6_K]


@pytest.mark.parametrize(
    ("names", "keys", "depth", "run"),
    [
        (["ssm_in", "ssm_in", "ssm_in", "attn_q"] * 6, [], 0, range(4)),
        (["ffn_up"] * 3 + ["ffn_up_exps"] * 21, [("llama.leading_dense_block_count", 3)], 0, range(3, 4)),
        (["attn_q"] * 24, [("llama.attention.sliding_window", 512)], 128, range(1)),
        (["attn_q"] * 24, [("llama.attention.sliding_window", 512)], 4096, range(12)),
    ],
)
def test_an_excerpt_has_the_models_mix_of_layers(tmp_path, names, keys, depth, run):
    assert Layers(shaped(tmp_path, [(name, F16) for name in names], *keys)).sample(range(24), 1, depth) == run


def test_layers_are_grouped_by_where_they_sit(tmp_path):
    file = opened(write_model(tmp_path / "m.gguf", Type.Q8_0, layers=6, experts=4))

    def pool(name):
        layer = int(name.split(".")[1]) if name.startswith("blk") else 6
        return "RAM" if layer < 1 or (layer < 3 and "exps" in name) else f"CUDA{layer // 5}"

    placed = [Placed(each.name, each.bytes, pool(each.name), pool(each.name), False) for each in file.tensors]
    found = stretches_of(Layers(file), Settings(gpu_layers=6, cpu_moe=3), placed)
    assert [(each.layers, each.settings.devices, bool(each.settings.override_tensor)) for each in found] == [
        ([0], None, False),
        ([1, 2], "CUDA0", True),
        ([3, 4], "CUDA0", False),
        ([5], "CUDA1", False),
    ]


def predicted(tmp_path, monkeypatch, error):
    """On a made-up device, where a step takes 1 ms and each layer 0.1 ms more."""
    monkeypatch.setattr("ggufprobe.speed.prediction.LEAST_DEVICE_BYTES", 2**13)
    monkeypatch.setattr(Predictor, "_run", lambda _, excerpt, *__: (1e-3 + 1e-4 * len(excerpt.tensors), error))
    file = shaped(tmp_path, [("ffn_up", F16)] * 40)
    placed = [Placed(each.name, each.bytes, "CUDA0", "CUDA0", False) for each in file.tensors]
    return Predictor(Machine(), tmp_path, THOROUGH).tokens_per_s(file, Settings(gpu_layers=41), placed, "decode", 0)


def test_what_a_step_costs_a_device_is_not_scaled_with_the_layers(tmp_path, monkeypatch):
    assert predicted(tmp_path, monkeypatch, error=0).value == pytest.approx(1 / 5e-3)


def test_unsteady_timings_give_no_figure(tmp_path, monkeypatch):
    with pytest.raises(NoPrediction, match="too busy"):
        predicted(tmp_path, monkeypatch, error=2e-4)


def test_a_model_with_a_table_of_positions_is_not_timed_past_its_end(tmp_path):
    sizes = {"block_count": 1, "context_length": 200, "embedding_length": 64, "feed_forward_length": 64}
    sizes |= {"vocab_size": 256, "attention.head_count": 2, "attention.layer_norm_epsilon": 1e-5}
    keys = [("general.architecture", "gpt2"), ("tokenizer.ggml.model", "none")]
    matrices = {"attn_qkv": 192, "attn_output": 64, "ffn_up": 64, "ffn_down": 64}
    shapes = {f"blk.0.{name}": (64, rows) for name, rows in matrices.items()}
    shapes |= dict.fromkeys(["blk.0.attn_norm", "blk.0.ffn_norm", "output_norm"], (64,))
    tensors = [Stored("token_embd.weight", (64, 256), F32), Stored("position_embd.weight", (64, 200), F32)]
    for name, shape in shapes.items():
        tensors += [Stored(f"{name}.weight", shape, F32), Stored(f"{name}.bias", shape[-1:], F32)]
    path = write(tmp_path / "gpt2.gguf", keys + [(f"gpt2.{key}", value) for key, value in sizes.items()], tensors)
    record = fit(path, speed=True, threads=1, context=200)
    assert record.status == "done"
    assert "It has positions for only 200 tokens, so it cannot run pp512." in record.models[0].notes
