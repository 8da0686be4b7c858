import json
import re
import shutil

import pytest
from file_server import Hollow, serving_hub
from gguf_files import LLAMA, Stored, write
from tiny_models import CACHE_HEADS, HEADS, LAYERS, WIDTH, Type, write_model

import ggufprobe
from ggufprobe import InputError, ResourceError, fit
from ggufprobe.base.estimate import Estimate
from ggufprobe.jobs.fit.choice import recommend
from ggufprobe.jobs.fit.sized import Sized
from ggufprobe.memory.capacity import Capacity
from ggufprobe.records.contents import FileFacts
from ggufprobe.records.memory import Memory
from ggufprobe.records.record import Entry
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Speed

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
    assert re.fullmatch(r"-c 1024 (-ngl \d+ )?-ctk q8_0 -ctv q8_0 --parallel 1( -ts \S+)?", memory.server_flags)


def test_a_header_is_enough(tiny, tmp_path):
    (tmp_path / "cut.gguf").write_bytes(tiny.Q4_0.read_bytes()[:20_000])
    whole, cut = fit(tiny.Q4_0, tmp_path / "cut.gguf").models
    assert cut.file.complete is False
    assert cut.memory.pools[0].weights_bytes == whole.memory.pools[0].weights_bytes
    assert (cut.memory.cache_bytes, cut.memory.compute_bytes) == (whole.memory.cache_bytes, whole.memory.compute_bytes)


def test_what_does_not_fit_gets_remedies_that_do(tiny):
    budget = fit(tiny.F16, devices="none", context=500_000).models[0].memory.needed_bytes * 9 // 10
    record = fit(tiny.F16, devices="none", context=500_000, memory=budget)
    memory = record.models[0].memory
    assert (memory.fits, record.passed, record.models[0].server_command) == (False, False, None)
    assert [remedy.change[:9] for remedy in memory.remedies[:2]] == ["a shorter", "a q8_0 ca"]
    assert all(remedy.needed_bytes <= budget for remedy in memory.remedies)
    shorter = int(memory.remedies[0].change.split()[-1])
    around = fit(tiny.F16, devices="none", context=[shorter - 2048, shorter + 2048], memory=budget).models
    assert [entry.memory.fits for entry in around] == [True, False]


def test_the_longest_context_does_not_depend_on_the_one_asked_for(tmp_path):
    path = write_model(tmp_path / "m.gguf", Type.Q8_0, layers=8)
    whole = fit(path, vram="8GiB", context=4096, ubatch=8).models[0]
    if whole.memory.exact:
        pytest.skip("a real GPU has buffers of its own")
    vram = whole.memory.pools[1].needed_bytes * 8 // 7 + 1000  # an eighth is held back
    entries = fit(path, vram=vram, context=[256, 4096, 4352, 16384], ubatch=8).models
    assert [entry.placement for entry in entries] == ["all on the GPU"] * 2 + ["split"] * 2
    assert {(entry.memory.max_context, entry.memory.max_context_on_gpu) for entry in entries} == {(8192, 4096)}


def test_the_headline_says_what_is_on_the_gpu_and_whose_the_margin_is(tiny):
    def headline(**options):
        return " ".join(ggufprobe.to_text(fit(tiny.F16, **options)).split("\n\n")[0].split())

    assert re.search(r"with all of it on the GPU\..* to spare on ", headline(vram="4GB", ram="64GB"))
    assert re.search(
        r"with \d\d% of its weights on the GPU\..* to spare in RAM", headline(vram="64GB", ram="4GB", gpu_layers=2)
    )


def test_a_smaller_format_is_a_remedy(tmp_path):
    path = write_model(tmp_path / "wide.gguf", width=1024, layers=4)
    entry = fit(path, devices="none", context=256).models[0]
    budget = entry.memory.needed_bytes - entry.file.tensor_bytes // 3
    assert "a smaller format: Q8_0" in ggufprobe.to_text(fit(path, devices="none", context=256, memory=budget))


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


def test_a_count_says_what_fits_a_card():
    dense, mixture = fit("8B", vram="8GB", ram="32GB"), fit("30B-A3B", vram="8GB", ram="32GB", bandwidth="300GB/s")
    assert dense.recommendation.name == "8B:Q5_K_M"
    assert [entry.placement for entry in dense.models] == ["split"] * 4 + ["all on the GPU"] * 4
    assert (mixture.recommendation.name, mixture.models[2].placement) == ("30B-A3B:Q8_0", "experts in RAM")
    assert mixture.models[2].speed[0].bytes_per_token == 3e9 * 34 / 32


def test_the_room_for_a_counts_cache_follows_its_size_and_the_cache_type():
    def where(count, vram, **flags):
        return fit(count, formats="Q4_0", vram=vram, ram="64GB", context="32k", **flags).models[0].placement

    assert [where("8B", "9GB"), where("8B", "9GB", cache_type_k="q8_0", cache_type_v="q8_0")] == ["split", GPU]
    assert [where("70B", "48GB"), where("70B", "53GB")] == ["split", GPU]  # Llama-3.1-70B's cache is 10.7 GB
    assert [entry.placement for entry in fit("8B", formats="Q4_0", vram="9GB", context="4k,32k").models] == [
        GPU,
        "split",
    ]


def test_the_report_accounts_for_the_whole_card_and_calls_one_file_it(tiny):
    shown = " ".join(ggufprobe.to_text(fit(tiny.F16, vram="4GB", context="256,512")).split())
    assert "Of --vram 4.00 GB, 500 MB is left free" in shown
    assert re.search("Run it with one of these: llama-server .* -c 256 .* llama-server .* -c 512 ", shown)


def test_a_ceiling_adds_the_times_of_the_gpu_and_of_ram(tiny):
    (entry,) = fit(tiny.F16, vram="8GB", gpu_layers=2, bandwidth="400GB/s,40GB/s").models
    (speed,) = entry.speed
    assert speed.tokens_per_s is None and 0.4 < speed.device_share < 0.7
    seconds = speed.bytes_per_token * (speed.device_share / 400e9 + (1 - speed.device_share) / 40e9)
    assert speed.ceiling_tokens_per_s == pytest.approx(1 / seconds)
    assert " -t " not in entry.server_command  # this machine's count says nothing about the other's


def test_a_projector_is_counted_and_loaded(tiny, tmp_path):
    shutil.copy(tiny.Q8_0, model := tmp_path / "m.gguf")
    projector = write(tmp_path / "mmproj-F32.gguf", [("general.architecture", "clip")], [Stored("v.w", (512, 512))])
    records = fit(model), fit(tiny.Q8_0, mmproj=projector), fit(model, no_mmproj=True)
    beside, given, without = (record.models[0] for record in records)
    assert beside.memory.weights_bytes == given.memory.weights_bytes == without.memory.weights_bytes + 4 * 512 * 512
    assert ["--mmproj " in entry.server_command for entry in (beside, given, without)] == [True, True, False]
    with pytest.raises(InputError, match="takes a projector"):
        fit(model, mmproj=tiny.F16)


def test_nothing_passes_without_a_projector_that_its_server_fails_to_send(tiny, tmp_path, monkeypatch):
    projector = write(tmp_path / "p.gguf", [("general.architecture", "clip")], [Stored("v.w", (512, 512))]).read_bytes()
    with serving_hub(monkeypatch, tmp_path / "hub") as hub:
        hub.repos["o/r"] = {"m-Q8_0.gguf": tiny.Q8_0.read_bytes(), "mmproj-F32.gguf": projector}
        send_file = hub.cdn.RequestHandlerClass.send_file

        def busy_for_it(handler, file):
            return handler.answer(502, {"Retry-After": "0"}) if file == projector else send_file(handler, file)

        monkeypatch.setattr(hub.cdn.RequestHandlerClass, "send_file", busy_for_it)
        with pytest.raises(ResourceError, match=r"--no-mmproj.*mmproj-F32\.gguf"):
            fit("hf:o/r:Q8_0")
        assert " --no-mmproj " in fit("hf:o/r:Q8_0", no_mmproj=True).models[0].server_command


def test_a_repository_gets_one_answer_before_any_download(tmp_path, monkeypatch, cli):
    kinds = Type.F16, Type.Q8_0, Type.Q4_0
    paths = [write_model(tmp_path / f"m-{kind.name}.gguf", kind, layers=8) for kind in kinds]
    whole = fit(*paths, vram="8GiB", context=256, ubatch=8).models
    if whole[0].memory.exact:
        pytest.skip("a real GPU has buffers of its own")
    vram = whole[1].memory.pools[1].needed_bytes * 6 // 5
    with serving_hub(monkeypatch, tmp_path / "hub") as hub:
        hub.repos["o/r"] = {path.name: Hollow(path.read_bytes()[:30_000], path.stat().st_size) for path in paths}
        arguments = "fit", "hf:o/r", "--vram", f"{vram}B", "-c", 256, "-ub", 8, "--save", tmp_path / "run.json"
        shown = cli(*arguments, env={"COLUMNS": "40"}).stdout
    record = ggufprobe.read_record(tmp_path / "run.json")
    assert (record.recommendation.name, record.recommendation.runner_up) == ("hf:o/r:Q8_0", "hf:o/r:Q4_0")
    assert "ggufprobe compare hf:o/r:F16 hf:o/r:Q8_0 hf:o/r:Q4_0" in shown.splitlines()
    assert shown.splitlines()[-1] == "llama-server -hf o/r:Q8_0 -c 256 -ub 8 -ngl 9 --parallel 1"
    remote = {entry.file.label: entry.memory.pools[1] for entry in record.models}
    assert remote["Q8_0"].needed_bytes == whole[1].memory.pools[1].needed_bytes


def test_a_folder_gets_speeds_and_one_bad_file_costs_no_other(tiny, tmp_path):
    for path in tiny.F16, tiny.Q8_0:
        shutil.copy(path, tmp_path)
    write(tmp_path / "broken.gguf", [*LLAMA, ("llama.block_count", 0)])
    record = fit(tmp_path, threads=1)
    broken, *sound = record.models
    assert broken.error and record.status == "partial"
    assert all(entry.memory.fits and [row.test for row in entry.speed] == ["tg128"] for entry in sound)
    assert record.recommendation.name == tiny.F16.name


def test_a_format_is_recommended_from_the_most_precise_source(tiny):
    record = fit(tiny.Q4_0, tiny.Q8_0, tiny.F16, formats="Q5_0", ram="8GB")
    assert record.recommendation.name == "tiny-F16:Q5_0"


def test_files_that_could_not_be_sized_are_not_said_not_to_fit(tiny, tmp_path):
    odd = [write_model(tmp_path / f"{name}.gguf", architecture="future") for name in "ab"]
    assert ggufprobe.to_text(fit(*odd)).startswith("Whether these fit cannot be told.")
    shown = ggufprobe.to_text(fit(*odd, tiny.F16, ram="10MB"))
    assert shown.startswith("0 of 1 fit in 10.0 MB of RAM") and ". 2 more could not" in shown


def option(name, bits, placement="RAM only", speed=None, weights=8 * 10**9):
    facts = FileFacts(bytes=round(weights * bits / 8), weights=weights, bits_per_weight=bits)
    rows = [Speed("decode", 128, 0, tokens_per_s=Estimate(speed))] if speed else []
    return Sized(
        Entry(name, file=facts, memory=Memory(fits=True), placement=placement, speed=rows), Settings(), weights
    )


GPU = "all on the GPU"


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ([("f32", 32, GPU), ("f16", 16, GPU), ("q8", 8.5, GPU)], ("f16", "q8")),
        ([("q8", 8.5, "split", 12), ("q5", 5.7, GPU, 40), ("q4", 4.9, GPU, 45)], ("q5", "q4")),
        ([("q8", 8.5, "experts in RAM", 8), ("q6", 6.6, "experts in RAM", 11), ("q4", 4.9, GPU, 90)], ("q6", "q4")),
        ([("q4", 4.9, "split", 9), ("q3", 3.6, "split", 20), ("q2", 2.4, GPU, 60)], ("q3", "q4")),
        ([("q4", 4.9, "split", 2), ("q3", 3.6, "split", 4), ("q2", 2.4, GPU, 20)], ("q2", "q4")),
        ([("q4", 4.9, "split"), ("q3", 3.6, GPU), ("q2", 3.1, GPU)], ("q3", "q4")),
        (
            [("q8", 8.5, "split", 1), ("q4m", 4.9, "split", 1.9), ("q4s", 4.6, "split", 2), ("q2", 3, "split", 11)],
            ("q4m", "q4s"),
        ),
        (
            [("huge", 4.9, "split", 2, 70 * 10**9), ("large", 4.9, GPU, 40), ("small", 16, GPU, 90, 10**9)],
            ("large", "small"),
        ),
    ],
)
def test_the_choice(options, chosen):
    found = recommend([option(*each) for each in options], has_gpu=True)
    assert (found.name, found.runner_up) == chosen


def test_a_file_whose_timing_failed_is_not_taken_to_be_faster_than_the_others():
    untimed, timed = option("q8", 8.5, weights=10**9), option("q4", 4.5, speed=12, weights=10**9)
    timed.entry.speed[0].bytes_per_token = timed.entry.file.bytes
    untimed = untimed._replace(reads={0: {"RAM": untimed.entry.file.bytes}})
    assert recommend([untimed, timed], has_gpu=False).name == "q4"


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("3B-A30B", {}, "total first"),
        ("7B", {"bandwidth": "1GB/s,2GB/s", "ram": "9GB"}, "no GPU"),
        ("7B", {"speed": True}, "only a size"),
        ("0.5", {}, "whole number"),
        ("7B", {"depth": 5}, "Add --speed"),
        ("7B", {"mmproj": "p.gguf"}, "--mmproj goes with a file"),
    ],
)
def test_bad_usage(model, options, message):
    with pytest.raises(InputError, match=message):
        fit(model, **options)
