"""`report`: a saved record again, several side by side, or the list of recent runs."""

import os
from collections.abc import Sequence
from textwrap import shorten

from msgspec.structs import replace

from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Note, Progress, silent
from ggufprobe.base.units import counted
from ggufprobe.jobs.rejudging import Limits, adds_files, judge_again, share_a_reference
from ggufprobe.lineup import llama_bench
from ggufprobe.lineup.joining import line_up
from ggufprobe.lineup.matching import numbered
from ggufprobe.lineup.runs import Run, run_of
from ggufprobe.records import store
from ggufprobe.records.lineup import Lineup, RecentRun
from ggufprobe.records.record import Record

Given = Record | str | os.PathLike[str]
RECENT_RUNS = 20
BASELINE = "baseline"


def report(
    *records: Given,
    labels: Sequence[str] = (),
    baseline: Given | Sequence[Given] = (),
    fail_slower: float | None = None,
    max_kld: float | None = None,
    max_lost: int | None = None,
    margin: float | None = None,
    min_speed: float | None = None,
    memory: int | str | None = None,
    judge: bool = False,
    progress: Progress = silent,
) -> Record:
    """Returns one record as it was saved, lines several up against the first, or with none lists recent runs.

    Each is a Record, the name of a recent run, or the path of a record, of llama-bench's JSON, or of a folder of them.
    `labels` names each of `records`. `baseline` holds reruns of one setup, which together take the place of the first.
    With `fail_slower`, `passed` is False if a record is slower by more than that percentage, beyond noise, or
    lacks a test of the baseline.
    With any of `compare`'s limits, or with `judge`, its runs are judged again. Runs of other files against one
    reference are joined.
    """
    if fail_slower is not None and not 0 <= fail_slower < 100:
        raise InputError(f"--fail-slower takes a percentage from 0 to under 100, not {fail_slower:g}. Try 5.")
    reruns = [baseline] if isinstance(baseline, Record | str | os.PathLike) else baseline or ()
    baselines = [run.labelled(BASELINE) for given in reruns for _, run in _opened(given)]
    opened = [pair for given in records for pair in _opened(given)]
    if (fail_slower is not None or baselines) and (not opened or len(opened) + len(baselines) < 2):
        raise InputError("Nothing to compare. Give two records or more, or a record and a --baseline.")
    taken = [BASELINE] if baselines else []
    runs = _labelled([run for _, run in opened], [labels] if isinstance(labels, str) else labels or (), taken)
    limits, whole = Limits(max_kld, max_lost, margin, min_speed, memory), [each for each, _ in opened if each]
    about_machines = bool(labels or baselines) or fail_slower is not None or len(whole) < len(opened)
    if judge or limits != Limits():
        if about_machines or not whole:
            raise InputError(
                "--check and limits such as --max-kld judge runs of `compare`. Name those alone, with no --label or "
                "--baseline. To check speeds, use --fail-slower."
            )
        return judge_again(whole, limits)
    if not opened:
        return _recent(progress)
    if len(opened) == 1 and not baselines and (record := opened[0][0]):
        return record
    lineup, notes = line_up(runs, _distinct(baselines), fail_slower)
    if not about_machines and share_a_reference(whole) and adds_files(whole):
        return replace(judge_again(whole, limits), lineup=lineup)
    failed = bool(lineup.missing) or any(standing.gate == "slower" for standing in lineup.standings)
    return Record(command="report", lineup=lineup, notes=notes, passed=None if fail_slower is None else not failed)


def _opened(given: Given) -> list[tuple[Record | None, Run]]:
    """The runs in one argument, each with its record if it came from one."""
    if isinstance(given, Record):
        return [(given, run_of(given, (given.machine and given.machine.processor) or "record"))]
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"A record or a path is needed, not a {type(given).__name__}. Pass a list as report(*list).")
    opened: list[tuple[Record | None, Run]] = []
    for path in store.record_files(given):
        text = store.read_text(path)
        if llama_bench.is_llama_bench(text):
            opened += [(None, run) for run in llama_bench.parse_runs(text, path, path.stem)]
        else:
            record = store.parse_record(text, path)
            opened.append((record, run_of(record, path.stem)))
    return opened


def _labelled(runs: list[Run], labels: Sequence[str], taken: list[str]) -> list[Run]:
    if labels and (len(labels) != len(runs) or not all(label.strip() for label in labels)):
        raise InputError(
            f"Got {counted(len(labels), 'label')} for {counted(len(runs), 'record')}: "
            f"{shorten(', '.join(run.label for run in runs), 200)}. "
            "Give one --label that is not blank for each record, in order, and none for a --baseline."
        )
    unique: list[str] = []
    for label in labels or [run.label for run in runs]:
        unique.append(numbered(label, taken + unique))
    return [run.labelled(label) for run, label in zip(runs, unique, strict=True)]


def _distinct(baselines: list[Run]) -> list[Run]:
    """A baseline given twice would pass for a machine that has no noise."""
    return [run for index, run in enumerate(baselines) if run not in baselines[:index]]


def _recent(progress: Progress) -> Record:
    recent: list[RecentRun] = []
    notes = []
    paths = sorted(store.runs_folder().glob("*.json"), reverse=True)
    for path in paths[:RECENT_RUNS]:
        try:
            record = store.read_record(path)
        except InputError:
            notes.append(f"{path.stem} cannot be read. `ggufprobe report {path.stem}` says why.")
        else:
            names = list(dict.fromkeys(entry.name for entry in record.models))
            recent.append(RecentRun(path.stem, record.command, record.created, record.status, names))
    if len(paths) > RECENT_RUNS:
        notes.append(f"These are the latest {RECENT_RUNS} of {len(paths):,} saved runs.")
    progress(Note(f"Runs are saved in {store.runs_folder()}"))
    return Record(command="report", lineup=Lineup(recent=recent), notes=notes)
