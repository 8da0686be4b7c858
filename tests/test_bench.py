import getpass
import json
import platform
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from peaks import assert_peaks_as_predicted
from tiny_models import CACHE_HEADS, HEADS, LAYERS, WIDTH, write_model

import ggufprobe
from ggufprobe import InputError, ResourceError, bench
from ggufprobe.base import options
from ggufprobe.host import cgroups, facts

CACHE_BYTES_A_TOKEN = 2 * 2 * LAYERS * WIDTH * CACHE_HEADS // HEADS
QUICK = {"prompt": 0, "generate": 8, "repetitions": 1}


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1,2,4", [1, 2, 4]),
        ("1-3", [1, 2, 3]),
        ("0-4096+2048", [0, 2048, 4096]),
        (["1-8*2", 3], [1, 2, 4, 8, 3]),
        ("1k-4K*2", [1024, 2048, 4096]),
    ],
)
def test_lists_and_ranges(text, values):
    assert options.numbers(text, "-t", 0, 5000) == values


@pytest.mark.parametrize("text", ["two", "8-1", "0-8*2", "1-8+0", "1-5000", "9999", "1.5"])
def test_bad_lists(text):
    with pytest.raises(InputError, match="-t"):
        options.numbers(text, "-t", 0, 5000)


def test_llama_benchs_flags(tiny, cli):
    done = cli("bench", "-m", f"{tiny.F16},{tiny.Q4_0}", "-p", "16,32", "-n", 8, "-d", 0, "-d", 300, "-r", 2, "--json")
    record = json.loads(done.stdout)
    for entry in record["models"]:
        assert [(row["tokens"], row["depth"]) for row in entry["speed"]] == [
            (n, d) for d in (0, 300) for n in (16, 32, 8)
        ]
        assert entry["settings"]["context"] == 512
        for row in entry["speed"]:
            uncounted = len(row["samples"]) * (row["phase"] == "decode")  # each slice's first token
            assert sum(sample["tokens"] for sample in row["samples"]) + uncounted == 2 * row["tokens"]
            assert row["stopped"] == "count"
            assert row["first_token_s"] > 0
        assert row["median_latency_s"] <= row["p99_latency_s"]
    assert [each["measure"] for each in record["comparisons"]][2:4] == ["tg8", "pp16 @ d300"]
    assert_peaks_as_predicted(record)


def test_a_prompt_and_its_reply_as_one_test_and_a_comma_in_a_name(tiny, cli, tmp_path):
    model = shutil.copy(tiny.F16, tmp_path / "a,b.gguf")
    done = cli("bench", "-m", model, "-p", 0, "-n", 0, "-pg", "16,4", "-c", "1k", "-r", 2, "--json")
    entry = json.loads(done.stdout)["models"][0]
    (row,) = entry["speed"]
    assert (row["phase"], row["prompt_tokens"], row["tokens"], entry["settings"]["context"]) == ("both", 16, 4, 1024)
    assert [(sample["tokens"], len(sample["step_seconds"])) for sample in row["samples"]] == [(20, 4)] * 2
    with pytest.raises(InputError, match="-pg"):
        bench(tiny.F16, prompt_and_generate="16")


def test_a_sweep_ends_with_its_best_row_and_that_rows_command(tiny):
    record = bench(tiny.F16, threads=1, threads_batch="1,2", prompt=16, generate=8, repetitions=1)
    seconds = {e.name: sum(row.tokens / row.tokens_per_s.value for row in e.speed) for e in record.models}
    best = next(entry for entry in record.models if entry.name == min(seconds, key=seconds.get))
    assert record.recommendation.name == best.name
    assert [[row.threads for row in entry.speed] for entry in record.models] == [[1, 1], [2, 1]]
    text = ggufprobe.to_text(record)
    assert text.splitlines()[-1] == best.server_command
    assert f"-tb {best.settings.threads_batch}" in best.server_command
    assert "limited by memory speed" in " ".join(text.split())


def test_an_adapter_is_applied_and_counted(tiny, tmp_path, monkeypatch):
    for name in "HOME", "USERPROFILE":
        monkeypatch.setenv(name, str(tmp_path))
    adapter = write_adapter(tmp_path / "tuned.gguf", rank=64)
    with ggufprobe.load(tiny.F16) as plain, ggufprobe.load(tiny.F16, lora=adapter) as tuned:
        assert abs(plain.logits("a w1") - tuned.logits("a w1")).max() > 0.1
    without, entry = (ggufprobe.fit(tiny.F16, lora=lora).models[0] for lora in (None, adapter))
    assert entry.memory.weights_bytes - without.memory.weights_bytes == pytest.approx(2 * 64 * WIDTH * 4, rel=0.05)
    assert entry.settings.lora == ("~/tuned.gguf",)
    wrong = write_adapter(tmp_path / "wrong.gguf", rank=8, width=WIDTH // 2)
    assert "adapter wrong.gguf" in bench(tiny.F16, lora=wrong, **QUICK).models[0].error


def write_adapter(path, rank, width=WIDTH):
    writer, random = gguf.GGUFWriter(path, "llama"), np.random.default_rng(0)
    writer.add_type("adapter")
    writer.add_string("adapter.type", "lora")
    writer.add_float32("adapter.lora.alpha", 8)
    for part, shape in {"a": (rank, width), "b": (width, rank)}.items():
        writer.add_tensor(f"blk.0.ffn_down.weight.lora_{part}", random.standard_normal(shape, np.float32) / 4)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_a_combination_that_cannot_run_is_explained_and_the_rest_go_on(tiny, cli):
    done = cli("bench", tiny.F16, "-p", 0, "-n", 8, "-ctv", "f16,q8_0", "-fa", "off", "--json", status=3)
    plain, quantized = json.loads(done.stdout)["models"]
    assert plain["speed"][0]["stopped"] in ("precision", "time")
    assert "flash_attn" in quantized["error"]


def test_a_token_reads_the_active_weights_and_the_cache(tiny, tmp_path):
    tied, experts = write_model(tmp_path / "tied.gguf", tied=True), write_model(tmp_path / "moe.gguf", experts=8)
    entries = bench(tiny.F16, tied, experts, depth=508, **QUICK).models
    table, idle_experts = 320 * WIDTH * 2, LAYERS * 3 * 6 * WIDTH * WIDTH * 2
    for entry, unread in zip(entries, [table, 0, table + idle_experts], strict=True):
        row = entry.speed[0]
        assert row.bytes_per_token == entry.file.tensor_bytes - unread + 512 * CACHE_BYTES_A_TOKEN
        assert row.ceiling_share == pytest.approx(
            row.bytes_per_token * row.tokens_per_s.value / row.ceiling_bytes_per_s
        )


def test_parallel_sequences_share_the_weights(tiny):
    one, four = (entry.speed[0] for entry in bench(tiny.F16, parallel="1,4", **QUICK).models)
    assert all(sample.tokens == 4 * len(sample.step_seconds) for sample in four.samples)
    assert four.bytes_per_token == pytest.approx(one.bytes_per_token / 4, rel=0.01)


def test_a_share_over_the_ceiling_is_said_and_not_clamped(tiny):
    entry = bench(tiny.F16, bandwidth="10kB", **QUICK).models[0]
    assert entry.speed[0].ceiling_share > 1
    assert any("passes 100%" in note for note in entry.notes)


def test_a_thread_sweep_names_a_count_and_warns_of_too_many(tiny):
    record = bench(tiny.F16, threads=[1, ggufprobe.machine(threads=1).machine.logical_cores + 1], **QUICK)
    assert "fewest threads" in record.findings[0]
    assert any("cores allowed here" in note for note in record.notes)


def test_the_trace_accounts_for_the_weights(tiny):
    record = bench(tiny.Q8_0, trace=True, **QUICK)
    trace = record.models[0].trace
    assert sum(work.share for work in trace.operations) == pytest.approx(1)
    assert sum(work.bytes_per_token for work in trace.weights) == (LAYERS * 6 * WIDTH + 320) * WIDTH * 34 // 32
    assert "Where a token's time goes" in ggufprobe.to_text(record)


def test_a_run_that_cannot_fit_is_refused_unless_forced(tiny, monkeypatch):
    monkeypatch.setattr(facts, "available_bytes", lambda: 10**7)
    with pytest.raises(ResourceError, match=r"needs .* more than is available.*--force"):
        bench(tiny.F16, **QUICK)
    assert bench(tiny.F16, force=True, **QUICK).models[0].speed[0].tokens_per_s


def test_the_machines_facts_can_be_shared(cli):
    text = cli("machine", "-t", "1,2", "--json").stdout
    machine = json.loads(text)["machine"]
    assert [each["threads"] for each in machine["bandwidth"]] == [1, 2]
    assert machine["engine"]["version"]
    assert not [private for private in (platform.node(), getpass.getuser()) if f'"{private}"' in text]
    assert str(Path.home()) not in text


VERSION_2 = {
    "a/cpu.max": "150000 100000",
    "a/b/cpu.max": "max 100000",
    "a/b/memory.max": "5000",
    "a/b/memory.current": "3000",
    "a/b/memory.stat": "active_file 300\ninactive_file 200",
}
VERSION_1 = {
    "cpu/a/cpu.cfs_quota_us": "150000",
    "cpu/a/cpu.cfs_period_us": "100000",
    "memory/a/memory.limit_in_bytes": "5000",
    "memory/a/memory.usage_in_bytes": "3000",
    "memory/a/memory.stat": "total_active_file 300\ntotal_inactive_file 200",
}


@pytest.mark.parametrize(
    ("membership", "files"), [("0::/a/b", VERSION_2), ("2:cpu,cpuacct:/a\n1:memory:/a", VERSION_1)]
)
def test_a_containers_limits_bind(tmp_path, monkeypatch, membership, files):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP", tmp_path / "membership")
    machine = facts.describe_machine()
    assert (machine.usable_cores, machine.memory_limit_bytes, machine.available_bytes) == (1, 5000, 2500)
