"""`bench`: how fast, in how much memory, and what limits it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Unpack

from msgspec.structs import replace

from ggufprobe.base import options, units
from ggufprobe.base.errors import InputError
from ggufprobe.base.options import MAX_TOKENS, Numbers
from ggufprobe.base.progress import Progress, silent
from ggufprobe.engine.flags import EngineFlags, combinations
from ggufprobe.host.facts import describe_machine
from ggufprobe.memory.sizer import CONTEXT_STEP
from ggufprobe.records.memory import RAM
from ggufprobe.records.record import Record
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Phase
from ggufprobe.running.pace import Pace
from ggufprobe.running.recording import Recording
from ggufprobe.running.stage import Stage, Subject
from ggufprobe.running.timing import Test, Timing
from ggufprobe.sources.locate import ModelNames
from ggufprobe.sources.runnable import open_runnable
from ggufprobe.speed.stopping import DEFAULT_REPETITIONS, Rule
from ggufprobe.speed.trace import trace_decode

PROBE_BYTES = 600 * 2**20
AS_GOOD_AS_BEST = 0.95


def bench(
    *models: ModelNames,
    prompt: Numbers = None,
    generate: Numbers = None,
    depth: Numbers = None,
    repetitions: int | None = None,
    time: float | None = None,
    trace: bool = False,
    bandwidth: int | float | str | None = None,
    force: bool = False,
    progress: Progress = silent,
    **flags: Unpack[EngineFlags],
) -> Record:
    """Times prefill of `prompt` tokens (512) and decode of `generate` (128) at `depth` (0), in every combination."""
    options.within(repetitions, "-r", 1, 10_000)
    options.within(time, "--time", 0.01, 10**6)
    device_bandwidth = options.byte_count(bandwidth, "--bandwidth")
    tests = _tests(prompt, generate, depth, Rule(repetitions))
    deepest = max(test.depth + test.tokens for test in tests)
    settings = [_with_context(each, deepest) for each in combinations(flags, default_context=None)]
    _require_room_for_a_test(tests, settings)
    files = open_runnable(models, progress)
    options.limit_combinations(len(files) * len(settings) * len(tests))

    record, pace = Record(command="bench", machine=describe_machine()), Pace(progress)
    with (
        Recording(record, progress) as recording,
        Stage(record, list(itertools.product(files, settings)), pace) as stage,
    ):
        with recording.part("load"):
            longest_prompt = max(max(test.depth, test.tokens * (test.phase == "prefill"), 1) for test in tests)
            stage.size_up(longest_prompt, deepest, [t.depth + t.tokens // 2 for t in tests if t.phase == "decode"])
            stage.seat(PROBE_BYTES, force=force)
            for subject in stage.working if stage.together else []:
                stage.load(subject)
        with recording.part("speed"):
            timing = Timing(stage, _budgeted(tests, stage, time), _given_ceilings(stage, device_bandwidth))
            timing.run(recording.save, retry=True)
            first, *others = stage.subjects
            record.comparisons = [each for subject in others for each in timing.compared(subject, first)]
            record.findings = list(_thread_findings(stage, timing))
        if trace:
            stage.stop_counting_memory()
            with recording.part("trace"):
                for subject in stage.working:
                    with pace.work(f"Tracing {subject.entry.name}"):
                        subject.entry.trace = stage.call(subject, trace_decode, tests[0].depth)
    return record


def _tests(prompt: Numbers, generate: Numbers, depth: Numbers, rule: Rule) -> list[Test]:
    lengths: dict[Phase, list[int]] = {
        "prefill": options.numbers(prompt, "-p", 0, MAX_TOKENS) or [512],
        "decode": options.numbers(generate, "-n", 0, MAX_TOKENS) or [128],
    }
    depths = options.numbers(depth, "-d", 0, MAX_TOKENS) or [0]
    options.limit_combinations(len(depths) * sum(map(len, lengths.values())))
    tests = [Test(phase, count, at, rule) for at in depths for phase in lengths for count in lengths[phase] if count]
    if not tests:
        raise InputError("-p 0 and -n 0 leave nothing to time. Give one of them a length.")
    return tests


def _with_context(settings: Settings, deepest: int) -> Settings:
    just_enough = -(-deepest // CONTEXT_STEP) * CONTEXT_STEP * settings.parallel
    return settings if settings.context is not None else replace(settings, context=just_enough)


def _require_room_for_a_test(tests: list[Test], settings: list[Settings]) -> None:
    least = min(test.depth + test.tokens for test in tests)
    if all(each.context and each.context < least * each.parallel for each in settings):
        raise InputError(f"-c is too small: the shortest test needs {least:,} tokens a sequence. Raise -c, or omit it.")


def _budgeted(tests: list[Test], stage: Stage, seconds: float | None) -> list[Test]:
    """Shares out `--time` by cost, so that every test gets as many repetitions."""
    costs = [test.cost_s(stage.working) for test in tests]
    if not seconds or tests[0].rule.repetitions:
        counts = [test.rule.repetitions or DEFAULT_REPETITIONS[test.phase] for test in tests]
        if stage.together:
            stage.pace.expect(sum(cost * count for cost, count in zip(costs, counts, strict=True)))
        return tests
    left_s = max(1e-3, seconds - stage.pace.elapsed_s)
    stage.pace.expect(max(left_s, sum(costs)))
    shares = [cost / sum(costs) if stage.together and cost else 1 for cost in costs]
    return [test._replace(rule=Rule(seconds=left_s * share)) for test, share in zip(tests, shares, strict=True)]


def _given_ceilings(stage: Stage, bandwidth: int | None) -> dict[str, float]:
    """`--bandwidth` is the GPUs' when any is used, and otherwise RAM's."""
    if not bandwidth:
        return {}
    stage.record.notes.append(f"The ceiling of {units.size(bandwidth)}/s was given with --bandwidth, not measured.")
    devices = {pool for subject in stage.working for pool in subject.traffic.weights} - {RAM}
    return dict.fromkeys(devices or [RAM], bandwidth)


def _thread_findings(stage: Stage, timing: Timing) -> Iterator[str]:
    sweeps: dict[object, list[Subject]] = defaultdict(list)
    for subject in stage.working:
        sweeps[subject.file, replace(subject.settings, threads=None)].append(subject)
    for sweep in (sweep for sweep in sweeps.values() if len(sweep) > 1):
        answers = []
        for index, row in enumerate(sweep[0].entry.speed):
            speeds = {each: speed.value for each in sweep if (speed := each.entry.speed[index].tokens_per_s)}
            if len(speeds) < 2:
                continue
            best = max(speeds, key=speeds.__getitem__)
            fewest = min(
                each.settings.threads or 1
                for each in speeds
                for comparison in timing.compared(each, best)
                if comparison.measure == row.test and comparison.ratio and comparison.ratio.value >= AS_GOOD_AS_BEST
            )
            answers.append(f"{units.counted(fewest, 'thread')} for {row.test}")
        if answers:
            name = sweep[0].entry.name.replace(f" {sweep[0].settings.flag('threads')}", "")
            yield f"The fewest threads within 5% of the best speed of {name}: {', '.join(answers)}."
