import json

import pytest
from tiny_models import CACHE_HEADS, HEADS, LAYERS, WIDTH, Type, write_model

import ggufprobe
from ggufprobe import InputError, fit
from ggufprobe.memory.capacity import Capacity

CACHE_VALUES_A_TOKEN = 2 * LAYERS * WIDTH * CACHE_HEADS // HEADS


@pytest.mark.parametrize(
    ("weights", "format", "size"),
    [
        *[("7B", "F32", 28e9), ("7B", "F16", 14e9), ("7B", "5", 4.375e9)],
        *[("70B", "F16", 140e9), ("70B", "Q8_0", 74.375e9), ("70B", "5", 43.75e9)],
        *[("2.7b", "F32", 10.8e9), ("145", "F32", 580), ("350M", "bf16", 700e6)],
    ],
)
def test_plain_formats_are_exact(weights, format, size):
    memory = fit(weights, formats=format).models[0].memory
    assert (memory.weights_bytes, memory.exact, memory.cache_bytes) == (size, True, None)


def test_a_count_needs_no_file_and_says_what_it_leaves_out(cli):
    shown = cli("fit", "70B", "--memory", "48GB", "--check", status=1).stdout
    assert "~42.8 GB" in shown
    assert "cache" in shown and "on top" in shown
    cli("fit", "70B", "--memory", "48GB", "--as", "Q4_K_M", "--check")


def test_the_cache_follows_the_context_and_its_type(tiny):
    entries = fit(tiny.F16, context="1024,16384", cache_type_k="q8_0", cache_type_v="q8_0").models
    # A quantized cache also holds rotation matrices, whatever the context.
    small, large = (entry.memory.cache_bytes for entry in entries)
    assert large - small == (16384 - 1024) * CACHE_VALUES_A_TOKEN * 34 // 32
    assert [any("beyond" in note for note in entry.notes) for entry in entries] == [False, True]
    memory = entries[0].memory
    assert memory.weights_bytes == entries[0].file.tensor_bytes
    assert (
        memory.needed_bytes == memory.weights_bytes + memory.cache_bytes + memory.compute_bytes + memory.overhead_bytes
    )
    assert memory.server_flags == "-c 1024 -ctk q8_0 -ctv q8_0 --parallel 1"


def test_a_header_is_enough(tiny, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(tiny.Q4_0.read_bytes()[:20_000])
    whole, cut = fit(tiny.Q4_0, tmp_path / "cut.gguf").models
    assert cut.file.complete is False
    assert cut.memory.pools[0].weights_bytes == whole.memory.pools[0].weights_bytes
    assert (cut.memory.cache_bytes, cut.memory.compute_bytes) == (whole.memory.cache_bytes, whole.memory.compute_bytes)


def test_what_does_not_fit_gets_remedies_that_do(tiny):
    budget = fit(tiny.F16, context=500_000).models[0].memory.needed_bytes * 9 // 10
    record = fit(tiny.F16, context=500_000, memory=budget)
    memory = record.models[0].memory
    assert (memory.fits, record.passed) == (False, False)
    assert [remedy.change[:9] for remedy in memory.remedies[:2]] == ["a shorter", "a q8_0 ca"]
    assert all(remedy.needed_bytes <= budget for remedy in memory.remedies)
    around = fit(tiny.F16, context=[memory.max_context - 2048, memory.max_context + 2048], memory=budget).models
    assert [entry.memory.fits for entry in around] == [True, False]


def test_a_smaller_format_is_a_remedy(tmp_path):
    path = write_model(tmp_path / "wide.gguf", width=1024, layers=4)
    entry = fit(path, context=256).models[0]
    budget = entry.memory.needed_bytes - entry.file.tensor_bytes // 3
    assert "a smaller format: Q8_0" in ggufprobe.to_text(fit(path, context=256, memory=budget))


@pytest.mark.parametrize(("experts", "flag"), [(0, "gpu_layers"), (8, "cpu_moe")])
def test_the_offload_that_fits_another_machines_gpu(tmp_path, experts, flag):
    path = write_model(tmp_path / "m.gguf", Type.Q8_0, layers=8, experts=experts)
    whole = fit(path, vram="8GiB", context=256, ubatch=8).models[0]
    assert (whole.settings.gpu_layers, whole.settings.cpu_moe) == (9, 0)
    if whole.memory.exact:
        pytest.skip("a real GPU has buffers of its own")
    entry = fit(path, vram=whole.memory.pools[1].needed_bytes * 2 // 3, context=256, ubatch=8).models[0]
    assert entry.memory.fits
    assert 0 < getattr(entry.settings, flag) < 8
    assert entry.settings.flag(flag) in entry.memory.server_flags


def test_unified_memory_is_one_pool_with_a_limit_on_the_offloaded_part():
    room = Capacity(16, {"MTL0": 10}, frozenset({"MTL0"}))
    assert [room.margin({"RAM": ram, "MTL0": metal}) for ram, metal in [(2, 9), (2, 11), (9, 9)]] == [1, -1, -2]


def test_an_unknown_architecture_gets_its_weights_and_the_reason(tmp_path, cli):
    path = write_model(tmp_path / "new.gguf", architecture="brandnew")
    (entry,) = json.loads(cli("fit", path, "--json").stdout)["models"]
    assert entry["memory"]["weights_bytes"] == entry["file"]["tensor_bytes"]
    assert (entry["memory"]["cache_bytes"], entry["memory"]["fits"]) == (None, None)
    assert "brandnew" in entry["error"]


def test_settings_that_the_engine_refuses_exit_3(tiny, cli):
    assert "flash_attn" in cli("fit", tiny.F16, "-ctv", "q8_0", "-fa", "off", status=3).stdout


def test_speed_is_predicted_for_formats_that_do_not_exist_and_the_calibration_is_kept(tiny, tmp_path):
    record = fit(tiny.F16, formats="Q8_0", speed=True, depth=[0, 512])
    rows = record.models[0].speed
    assert [row.test for row in rows] == ["pp512", "tg128", "pp512 @ d512", "tg128 @ d512"]
    assert all(row.predicted and row.tokens_per_s.low < row.tokens_per_s.high for row in rows)
    (kept,) = (tmp_path / "cache").iterdir()
    before = kept.stat().st_mtime_ns
    assert fit(tiny.F16, formats="Q8_0", speed=True).models[0].speed[1].tokens_per_s
    assert kept.stat().st_mtime_ns == before


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [("7B", {"speed": True}, "only a size"), ("0.5", {}, "whole number"), ("7B", {"depth": 5}, "Add --speed")],
)
def test_bad_usage(model, options, message):
    with pytest.raises(InputError, match=message):
        fit(model, **options)
