"""Results of earlier runs: the cache, a saved reference, and judging a saved run again."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from msgspec.structs import replace
from tiny_models import Type, write_model

import ggufprobe
from ggufprobe import InputError, compare, report
from ggufprobe.base import result_cache
from ggufprobe.running import reuse

SMALL = {"only": "kld", "tokens": 300, "threads": 1}
TASK = {"examples": ["One?", "Two?", "Three?"], "max_tokens": 4, "prompts": ["Once upon"], "tokens": 300, "threads": 1}
ALL = {"only": "kld,odds,answers,drift", **TASK}
KEPT_REFERENCE = Path(__file__).parent / "references" / "version-1.ref"


def reused(record):
    return [bool(entry.quality and entry.quality.reused) for entry in record.models]


def figures(record):
    """Without what says where they came from."""
    qualities = [replace(entry.quality, reused=False, saved_reference=False) for entry in record.models]
    return [replace(each, kld=each.kld and replace(each.kld, limited_by=None)) for each in qualities]


def test_one_more_file_loads_only_that_file(tiny):
    first = compare(tiny.F16, tiny.Q8_0, **ALL)
    more = compare(tiny.F16, tiny.Q8_0, tiny.Q4_0, **ALL)
    fresh = compare(tiny.F16, tiny.Q8_0, tiny.Q4_0, fresh=True, **ALL)
    assert (reused(first), reused(more), reused(fresh)) == ([False] * 2, [True, True, False], [False] * 3)
    assert [entry.load_s is not None for entry in more.models] == [False, False, True]
    assert figures(more) == figures(fresh)
    assert "reused from an earlier run: F16, Q8_0" in ggufprobe.to_text(more)


def test_speeds_are_timed_anew(tiny):
    first, second = (compare(tiny.F16, tiny.Q8_0, **SMALL | {"only": "kld,speed"}, context=64) for _ in range(2))
    assert reused(second) == [True, True]
    assert first.models[1].speed[1].samples != second.models[1].speed[1].samples != []


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps no time of change that cannot be set back")
@pytest.mark.parametrize(("changed", "expected"), [(0, [False, False]), (1, [True, False])])
def test_a_changed_file_is_not_answered_from_the_cache(tiny, tmp_path, changed, expected):
    files = [Path(shutil.copy(path, tmp_path)) for path in (tiny.F16, tiny.copy)]
    before, status = compare(*files, **SMALL), files[changed].stat()
    with files[changed].open("r+b") as file:
        file.seek(-2048, os.SEEK_END)
        file.write(bytes(2048))
    os.utime(files[changed], ns=(status.st_atime_ns, status.st_mtime_ns))
    after = compare(*files, **SMALL)
    assert after.models[changed].file.fingerprint == before.models[changed].file.fingerprint
    assert reused(after) == expected
    assert after.models[1].quality.kld.mean.value > before.models[1].quality.kld.mean.value == 0


def test_a_changed_text_is_not_answered_from_the_cache(tiny, tmp_path):
    for word in "first", "other":
        (tmp_path / "text.txt").write_text(f"The {word} text. " * 30)
        assert reused(compare(tiny.F16, tiny.Q8_0, text=tmp_path / "text.txt", **SMALL)) == [False, False]


def test_a_changed_template_is_not_answered_from_the_cache(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("ggufprobe.jobs.compare.comparison.file_key", lambda file, _: file.name)
    for start in "Asked: ", "Told: ":
        candidate = write_model(tmp_path / "m.gguf", Type.Q8_0, template=start + "{{ messages[0].content }}")
        record = compare(tiny.F16, candidate, only="answers", examples=["One?"], max_tokens=4)
    assert reused(record) == [True, False]


@pytest.mark.parametrize("setting", [{"cache_type_k": "q8_0"}, {"repack": False}, {"max_tokens": 5}])
def test_a_changed_setting_is_not_answered_from_the_cache(tiny, setting):
    options = {"only": "answers", "examples": ["One?"], "max_tokens": 4, "threads": 1}
    compare(tiny.F16, tiny.Q8_0, **options)
    assert reused(compare(tiny.F16, tiny.Q8_0, **options | setting)) == [False, False]


def test_a_changed_engine_is_not_answered_from_the_cache(tiny, tmp_path, monkeypatch):
    library = tmp_path / "libllama.so"
    monkeypatch.setattr(reuse, "_library_files", lambda: [library])
    for build in "one", "another":
        library.write_text(build)
        assert reused(compare(tiny.F16, tiny.Q8_0, **SMALL)) == [False, False]


def test_a_damaged_entry_is_measured_again_and_the_cache_is_private(tiny, tmp_path):
    first = compare(tiny.F16, tiny.Q8_0, **SMALL)
    paths = list((tmp_path / "cache" / "results").iterdir())
    for path in paths:
        path.write_bytes(path.read_bytes()[:-9] + b"different")
    again = compare(tiny.F16, tiny.Q8_0, **SMALL)
    assert reused(again) == [False, False]
    assert again.models[1].quality == first.models[1].quality
    assert sys.platform == "win32" or not any(path.stat().st_mode & 0o077 for path in [*paths, paths[0].parent])


def test_the_cache_keeps_within_its_limit_and_drops_the_longest_unused(tmp_path, monkeypatch):
    monkeypatch.setattr(result_cache, "LIMIT_BYTES", 10_000)
    cache, folder = result_cache.ResultCache(), tmp_path / "cache" / "results"
    for number in range(30):
        cache.put(str(number), bytes(1000))
        os.utime(folder / str(number), (number, number))
        assert cache.get("0", bytes)
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 10_000
    assert cache.get("29", bytes) and not cache.get("1", bytes)


def test_a_saved_reference_stands_in_for_its_weights(tiny, tmp_path, cli):
    weights, saved = Path(shutil.copy(tiny.F16, tmp_path)), tmp_path / "tiny.ref"
    live = compare(weights, tiny.copy, tiny.Q4_0, **ALL)
    assert "alone" in compare(weights, save_reference=saved, **ALL).recommendation.reason
    weights.unlink()
    carried = compare(tiny.copy, saved, tiny.Q4_0, only=ALL["only"], threads=1, fresh=True)
    assert figures(carried) == figures(live)
    assert carried.models[1].quality.kld.max == carried.models[1].quality.reply_kld.max == 0
    assert carried.recommendation.name != carried.models[0].name == "tiny-F16.gguf"
    assert "F16 is a saved reference" in cli("compare", saved, tiny.Q8_0, "-c", 64, "-t", 1).stdout

    foreign = write_model(tmp_path / "foreign.gguf", word="other")
    (tmp_path / "cut.ref").write_bytes(saved.read_bytes()[:-100])
    for models, options, message in [
        ([saved, foreign], {"only": "kld"}, "token lists"),
        ([saved, tiny.Q8_0], {"examples": ["Four?"]}, "saved with another --examples"),
        ([saved, tiny.Q8_0], {"tokens": 3000}, "holds 381 tokens"),
        ([saved], {}, "Name the GGUF files"),
        ([tmp_path / "cut.ref", tiny.Q8_0], {}, "damaged"),
        ([tiny.F16, tiny.Q8_0], {"save_reference": foreign}, "not a saved reference"),
    ]:
        with pytest.raises(InputError, match=message):
            compare(*models, **options)


def test_a_reference_of_version_1_still_opens_whole_and_a_newer_one_is_refused(tiny, tmp_path):
    quality = compare(KEPT_REFERENCE, tiny.F16, only=ALL["only"]).models[1].quality
    assert quality.kld.mean.value < 1e-3 and quality.reply_kld.mean.value < 1e-3
    assert (quality.odds.prompts, quality.answers.total, quality.drift.texts) == (1, 3, 1)
    with zipfile.ZipFile(tmp_path / "newer.ref", "w") as archive:
        archive.writestr("reference.json", '{"version": 2}')
    with pytest.raises(InputError, match="Upgrade ggufprobe"):
        compare(tmp_path / "newer.ref", tiny.F16)


def test_a_saved_run_is_judged_again_and_runs_against_one_reference_make_one_table(tiny, tmp_path, cli):
    first, second = (compare(tiny.F16, candidate, **SMALL | {"tokens": 1000}) for candidate in (tiny.Q8_0, tiny.Q4_0))
    ggufprobe.save(second, tmp_path / "run.json")
    assert cli("report", tmp_path / "run.json", "--max-kld", 100, "--check").stdout.startswith("Run Q4_0")
    assert cli("report", tmp_path / "run.json", "--max-kld", 1e-6, "--check", status=1).stdout.startswith("Keep F16")
    assert report(report(second, max_kld=100), memory="1kB").budget.max_kld == 100

    both = report(first, second, max_kld=0.01)
    assert [entry.verdict.outcome for entry in both.models] == ["pass", "pass", "fail"]
    assert both.recommendation.name == "tiny-Q8_0.gguf"
    assert report(first, second).command == "compare"
    with pytest.raises(InputError, match="one reference"):
        report(first, compare(tiny.Q8_0, tiny.Q4_0, **SMALL), max_kld=1)
    with pytest.raises(InputError, match="compare"):
        report(ggufprobe.formats(), max_kld=1)


def test_references_that_differ_where_the_fingerprint_does_not_look_are_not_joined(tiny, tmp_path):
    edited = tmp_path / "edited.gguf"
    edited.write_bytes(tiny.F16.read_bytes()[:-2048] + bytes(2048))
    first = compare(tiny.F16, tiny.Q8_0, save_reference=tmp_path / "a.ref", **SMALL)
    other, copied, carried = (compare(each, tiny.Q4_0, **SMALL) for each in (edited, tiny.copy, tmp_path / "a.ref"))
    assert first.models[0].file.fingerprint == other.models[0].file.fingerprint
    for run in first, carried:
        with pytest.raises(InputError, match="one reference"):
            report(run, other, max_kld=1)
    assert report(first, other).command == "report"
    assert len(report(first, copied, carried, max_kld=1).models) == 3
