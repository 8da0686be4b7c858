"""Lines runs up by model and test, with their ratios and what the gate makes of them."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from ggufprobe.base.errors import InputError
from ggufprobe.lineup import gate
from ggufprobe.lineup.baselines import pooled
from ggufprobe.lineup.matching import with_matched_names
from ggufprobe.lineup.pairs import Pair, paired
from ggufprobe.lineup.runs import MeasuredSpeed, ModelTest, Run
from ggufprobe.records.lineup import Lineup, Standing

LABELS_IN_A_NOTE = 3


class _Row(NamedTuple):
    label: str
    speed: MeasuredSpeed
    against: str | None = None
    pair: Pair | None = None
    gated: bool = False


def line_up(runs: list[Run], baselines: list[Run], fail_slower: float | None) -> tuple[Lineup, list[str]]:
    """The lineup and its notes. The baselines, if any, are taken together and come first."""
    given, ambiguous = with_matched_names(baselines + runs)
    count = max(1, len(baselines))
    baselines, later = given[:count], given[count:]
    lined_up = [pooled(baselines), *later]
    rows = list(_rows(lined_up))
    notes = _own_notes(given)
    notes += [f"{name} has no fingerprint, and several files have its size, so it matches none." for name in ambiguous]
    if len({run.source.machine.processor for run in baselines if run.source.machine}) > 1:
        notes.append("The baselines come from different processors, so their spread is more than noise.")
    missing = []
    if fail_slower is not None:
        _require_comparisons(lined_up, rows)
        missing = [test for run in later for test in gate.missing_tests(baselines, run)]
    comparisons = sum(row.gated for row in rows)
    standings = [_standing(row, fail_slower, comparisons) for row in rows]
    lineup = Lineup([run.source for run in lined_up], standings, fail_slower, missing=missing)
    return lineup, notes + list(_coverage_notes(lined_up))


def _rows(runs: list[Run]) -> Iterator[_Row]:
    """Each test's rows together. The first run that has the test is the one that the others are divided by."""
    tests: dict[ModelTest, dict[str, list[MeasuredSpeed]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        for speed in run.speeds:
            tests[speed.model_test][run.label].append(speed)
    for by_label in tests.values():
        (first, references), *others = by_label.items()
        yield from (_Row(first, speed) for speed in references)
        for label, speeds in others:
            pairs = [paired(speed, references) for speed in speeds]
            gated = set(map(id, gate.judged(pairs))) if first == runs[0].label else set()
            yield from (_Row(label, pair.speed, first, pair, id(pair) in gated) for pair in pairs)


def _standing(row: _Row, fail_slower: float | None, comparisons: int) -> Standing:
    speed, pair = row.speed, row.pair
    alone = Standing(
        source=row.label,
        model=speed.model,
        test=speed.speed.test,
        phase=speed.speed.phase,
        tokens_per_s=speed.rate,
        parallel=speed.parallel,
        threads=speed.threads,
        settings=speed.settings,
        runs=len(speed.rates),
    )
    if pair is None:
        return alone
    decodes = speed.speed.phase == "decode"  # bandwidth does not limit prefill
    compared = replace(
        alone,
        matched_by="fingerprint" if speed.file.fingerprint and pair.reference.file.fingerprint else "size",
        against=row.against,
        against_tokens_per_s=pair.reference.rate.value,
        ratio=pair.ratio,
        assumed_spread=pair.noise(pair.shifts_are_seen).assumed_spread,
        bandwidth_ratio=pair.bandwidth_ratio if decodes else None,
        explained=pair.explained if decodes else None,
    )
    if fail_slower is None or not row.gated:
        return compared
    outcome, fails_below, allowance = gate.judgement(pair, fail_slower, comparisons)
    return replace(compared, gate=outcome, fails_below=fails_below, machine_allowance=allowance)


def _require_comparisons(runs: list[Run], rows: list[_Row]) -> None:
    judged = {row.label for row in rows if row.gated}
    for run in runs[1:]:
        if run.label not in judged:
            remedy = "Run `ggufprobe bench` on the same file with the same -p, -n and -d for each."
            raise InputError(
                f"Nothing to compare: {run.label} and {runs[0].label} have no measured test of one model in common. "
                + (remedy if run.complete else f"In {run.label}, {run.notes[0]}")
            )


def _own_notes(runs: list[Run]) -> list[str]:
    """Each run's notes under its label. One that several runs share is said once."""
    labels: dict[str, dict[str, None]] = defaultdict(dict)
    for run in runs:
        for note in run.notes:
            labels[note][run.label] = None
    return [f"{_some(list(found))}: {note}" for note, found in labels.items()]


def _some(labels: list[str]) -> str:
    more = f" and {len(labels) - LABELS_IN_A_NOTE} more" if len(labels) > LABELS_IN_A_NOTE else ""
    return ", ".join(labels[:LABELS_IN_A_NOTE]) + more


def _coverage_notes(runs: list[Run]) -> Iterator[str]:
    tests = {speed.model_test for run in runs for speed in run.speeds}
    for run in runs:
        lacking = tests - {speed.model_test for speed in run.speeds}
        if not run.speeds:
            yield f"{run.label}: holds no measured speed."
        elif lacking:
            yield f"{run.label}: has no speed for {len(lacking)} of the {len(tests)} tests."
