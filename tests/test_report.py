import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from made_records import HOSTILE, bench, timed

from ggufprobe.base.errors import InputError
from ggufprobe.jobs.report import report
from ggufprobe.records.speed import Speed
from ggufprobe.records.store import SavedRun
from ggufprobe.render.output import save, to_text

TESTS = Path(__file__).parent
LLAMA_BENCH = TESTS / "records" / "llama-bench.json"
RESULTS = json.loads(LLAMA_BENCH.read_text())  # pp16, tg8 and pp4+tg4
ITS_SIZE = {"weights": 134_515_008, "tensor_bytes": 103_668_480}


def compared_rows(*records, **options):
    return [row for row in report(*records, **options).lineup.standings if row.ratio]


def ratios(*records, **options):
    return [row.ratio.value for row in compared_rows(*records, **options)]


def test_a_ratio_and_the_part_that_bandwidth_explains():
    record = report(bench(25, bandwidth=20e9), bench(100, name="renamed", bandwidth=40e9), labels=["laptop", "server"])
    first, second = record.lineup.standings
    assert first.ratio is None
    assert (second.ratio.value, second.bandwidth_ratio, second.explained) == (4, 2, 0.5)
    assert (second.ratio.low, second.ratio.high) == pytest.approx((3.48, 4.59), abs=0.01)
    assert (second.against, second.matched_by, record.passed) == ("laptop", "fingerprint", None)
    text = to_text(record)
    assert text.startswith("server decodes 4.00x as fast as laptop (small-Q8_0, tg128).")
    assert re.search(r"server +2 +100 ±2 +4.00x +3.48-4.59 +2.00x +50%", text)
    assert "40.0 GB/s" in text


def test_a_sweep_is_titled_by_its_file_and_not_by_its_first_settings():
    record = report(bench(25, name="small.gguf -t 1 -fa off", threads=1, flash_attn="off"), bench(50))
    assert {row.model for row in record.lineup.standings} == {"small.gguf"}


def test_bandwidth_is_the_one_that_the_test_ran_under():
    first = bench(timed(50, ceiling_bytes_per_s=10e9), timed(200, "prefill"))
    second = bench(timed(100, ceiling_bytes_per_s=15e9), timed(400, "prefill"))
    assert [row.bandwidth_ratio for row in compared_rows(first, second)] == [1.5, None]
    assert compared_rows(first, bench(timed(500, device_share=1.0)))[0].bandwidth_ratio is None


def test_a_ratio_within_noise_is_not_explained():
    record = report(bench(100), bench(103, bandwidth=21e9))
    assert record.lineup.standings[1].explained is None
    assert "within the noise" in to_text(record)


@pytest.mark.parametrize(
    "other",
    [
        bench(50, fingerprint="bb22"),
        bench(50, parallel=4),
        bench(timed(50, depth=512)),
        bench(timed(50, tokens=64)),
        bench(timed(50, "prefill")),
        bench(timed(50, predicted=True)),
        bench(Speed("decode", 128, 0, error="aborted")),
        bench(0),
        bench(float("nan")),
    ],
)
def test_unlike_or_unmeasured_workloads_are_never_divided(other):
    assert ratios(bench(100), other) == []
    assert "no ratio" in " ".join(to_text(report(bench(100), other)).split())
    with pytest.raises(InputError, match="Nothing to compare"):
        report(bench(100), bench(100), other, fail_slower=5)


def test_files_of_which_nothing_is_known_do_not_match_by_name():
    unknown = {"fingerprint": None, "weights": None}
    assert ratios(bench(100, **unknown), bench(50, **unknown)) == []


def test_sweeps_pair_by_settings_and_then_with_the_fastest():
    first = bench(timed(30, threads=1), timed(50, threads=2))
    assert ratios(first, bench(timed(60, threads=1), timed(200, threads=8))) == [2, 4]


def test_only_the_settings_that_differ_are_shown():
    record = report(bench(100), bench(50, cache_type_k="q8_0"))
    assert "cache_type_k=q8_0" in to_text(record)
    assert "ubatch" not in to_text(record)
    assert "ubatch=512" in to_text(record, details=True)


@pytest.mark.parametrize("lines", [False, True])
def test_llama_bench_stands_beside_a_record(tmp_path, lines):
    results = [result | {"model_filename": r"C:\Users\someone\135M.gguf"} for result in RESULTS]
    (tmp_path / "theirs.json").write_text("\n".join(map(json.dumps, results)) if lines else json.dumps(results))
    record = report(bench(timed(50, tokens=8), **ITS_SIZE), tmp_path / "theirs.json")
    (row,) = (row for row in record.lineup.standings if row.ratio)
    assert row.ratio.value == pytest.approx(RESULTS[1]["avg_ts"] / 50)
    assert row.tokens_per_s.low < row.tokens_per_s.value < row.tokens_per_s.high
    assert (row.source, row.matched_by, row.threads) == ("theirs", "size", 1)
    assert "no fingerprint" in to_text(record)
    assert "someone" not in to_text(report(tmp_path / "theirs.json"), "json")


def test_a_prompt_then_decode_test_meets_only_its_like(tmp_path):
    embedding = RESULTS[0] | {"embeddings": True}
    (tmp_path / "theirs.json").write_text(json.dumps([*RESULTS, embedding]))
    ours = bench(timed(50, "both", 4, prompt_tokens=4), timed(60, "both", 4, prompt_tokens=8), **ITS_SIZE)
    record = report(ours, tmp_path / "theirs.json")
    (row,) = (row for row in record.lineup.standings if row.ratio)
    assert (row.test, row.ratio.value) == ("pp4+tg4", pytest.approx(RESULTS[2]["avg_ts"] / 50))
    assert to_text(record).startswith("theirs runs")
    assert "left out 1 of 4" in to_text(record)


def as_llama_bench_prints(results):
    return "[\n" + ",\n".join(textwrap.indent(json.dumps(result, indent=2), "  ") for result in results) + "\n]\n"


LOG = 'ggml_vulkan: 0 = GPU | uma: 0\nload: template = {% if "a }, {"name": "x", "schema": {}} [\x1b[0m done\n'
WHOLE = as_llama_bench_prints(RESULTS[:2])


@pytest.mark.parametrize(
    ("text", "tests", "note"),
    [
        (LOG + WHOLE + LOG, ["pp16", "tg8"], None),
        (WHOLE.replace("  },\n", f"  }}{LOG},\n").replace("\n", "\r\n"), ["pp16", "tg8"], None),
        (LOG.join(f"{json.dumps(result)}\n" for result in RESULTS[:2]), ["pp16", "tg8"], None),
        (WHOLE.removesuffix("\n]\n"), ["pp16", "tg8"], "stopped early"),
        (WHOLE.removesuffix("\n]\n") + "main: error: failed to load model\n", ["pp16", "tg8"], "stopped early"),
        (WHOLE[:-40], ["pp16"], "left out 1 result that"),
    ],
    ids=["logs around", "logs between", "lines", "no bracket", "error", "cut"],
)
def test_llama_bench_as_people_capture_it(tmp_path, text, tests, note):
    (tmp_path / "theirs.json").write_bytes(text.encode().replace(b"GPU |", "Ġ".encode()[:1]))  # as logs cut lists
    record = report(tmp_path / "theirs.json")
    assert [row.test for row in record.lineup.standings] == tests
    assert [note in each for each in record.notes] == ([True] if note else [])


def test_llama_bench_with_no_whole_result_is_refused(tmp_path):
    (tmp_path / "theirs.json").write_text(as_llama_bench_prints(RESULTS[:1])[:-40])
    with pytest.raises(InputError, match="no whole result"):
        report(tmp_path / "theirs.json")


def test_each_records_warnings_are_repeated_and_their_list_is_bounded():
    records = [bench(100) for _ in range(20)]
    for index, record in enumerate(records):
        record.notes = ["The system swapped.", f"Other work used {index} cores."]
    lined_up = report(*records, labels=list("abcdefghijklmnopqrst"))
    assert lined_up.notes[:2] == ["a, b, c and 17 more: The system swapped.", "a: Other work used 0 cores."]
    assert "t: Other work used 19" not in to_text(lined_up)
    assert "t: Other work used 19" in to_text(lined_up, details=True)
    assert "baseline: Other work used 1 cores." in to_text(report(bench(100), baseline=records[:3], fail_slower=5))


def test_a_size_that_two_files_share_matches_neither():
    tuned = bench(timed(50, tokens=8), fingerprint="bb22", **ITS_SIZE)
    records = bench(timed(50, tokens=8), **ITS_SIZE), tuned, LLAMA_BENCH
    assert ratios(*records) == []
    assert "135M-Q4_K_M has no fingerprint" in to_text(report(*records))


def test_builds_appended_to_one_file_are_compared(tmp_path):
    old = RESULTS[1] | {"build_commit": "old", "flash_attn": False, "use_mmap": True}
    old["model_type"] = "llama ?B Q4_K - Medium"
    del old["n_depth"]
    new = RESULTS[1] | {"build_commit": "new", "avg_ts": 2 * old["avg_ts"]}
    (tmp_path / "log.jsonl").write_text(f"{json.dumps(old)}\n\n{json.dumps(new)}\n")
    (row,) = compared_rows(tmp_path / "log.jsonl")
    assert (row.source, row.against, row.ratio.value) == ("log new", "log old", 2)


@pytest.mark.parametrize("format", ["table", "md", "csv", "json"])
def test_one_record_is_drawn_as_it_first_appeared(cli, tmp_path, format):
    record = report(bench(50), bench(100), labels=["a", HOSTILE])
    save(record, tmp_path / "r.json")
    shown = cli("report", tmp_path / "r.json", "-o", format, "--details", env={"COLUMNS": "100"}).stdout
    assert shown == to_text(record, format, details=True)
    assert "\x1b" not in shown


def test_recent_runs_are_listed_and_open_by_name(tmp_path):
    assert "No saved runs" in to_text(report())
    run = SavedRun(bench(50))
    run.update()
    (run.path.parent / "0-broken.json").write_text("{")
    listing = report()
    assert [(each.name, each.models) for each in listing.lineup.recent] == [(run.path.stem, ["small-Q8_0"])]
    assert "0-broken cannot be read" in to_text(listing)
    assert str(tmp_path) not in to_text(listing, "json")
    assert report(run.path.stem) == run.record


def test_a_folder_of_100_records(tmp_path):
    for index in range(100):
        save(bench(100 + index), tmp_path / f"host-{index:02}.json")
    assert ratios(tmp_path) == pytest.approx([1 + index / 100 for index in range(1, 100)])


def test_records_with_one_name_stay_apart():
    sources = report(bench(50), bench(100)).lineup.sources
    assert [source.source for source in sources] == ["Test CPU", "Test CPU (2)"]


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        (["missing.json"], {}, "Cannot read missing.json: No such file"),
        ([""], {}, "is empty"),
        ([[bench(1)]], {}, "not a list"),
        ([bench(1), bench(2)], {"labels": ["one"]}, "one --label"),
        ([bench(1)], {"fail_slower": 5}, "Nothing to compare"),
        ([], {"fail_slower": 5}, "Nothing to compare"),
        ([], {"baseline": [bench(1), bench(2)]}, "Nothing to compare"),
        *(([bench(1), bench(2)], {"fail_slower": bad}, "percentage") for bad in (-1, 100, float("nan"))),
    ],
)
def test_bad_usage_is_named(records, options, message):
    with pytest.raises(InputError, match=message):
        report(*records, **options)


@pytest.mark.skipif(not shutil.which("sh"), reason="the recipe is a POSIX shell script")
def test_the_documented_fleet_recipe(tmp_path):
    manual = (TESTS.parent / "docs" / "reports.md").read_text(encoding="utf-8")
    (recipe,) = (block for block in re.findall(r"```sh\n(.*?)```", manual, re.DOTALL) if "ssh" in block)
    save(bench(50), tmp_path / "laptop.json")
    save(bench(150), tmp_path / "server.json")
    # The stand-in answers with the record named after the host. There is none for "pi", which is therefore down.
    programs = {"ssh": 'test "$2 $3" = "ggufprobe bench" && cat "$1.json"', "ggufprobe": '"$PYTHON" -m ggufprobe "$@"'}
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    variables = os.environ | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}", "PYTHON": sys.executable}
    done = subprocess.run(["sh", "-c", recipe], cwd=tmp_path, env=variables, capture_output=True, encoding="utf-8")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("server decodes 3.00x as fast as laptop")
    assert "3.00x" in (tmp_path / "fleet.html").read_text(encoding="utf-8")
