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
from ggufprobe.records.names import entry_names
from ggufprobe.records.record import Record
from ggufprobe.records.settings import Settings
from ggufprobe.records.speed import Phase, Trace
from ggufprobe.running.pace import Pace
from ggufprobe.running.plan import Asked, Demand, PlacedModel, make_plan
from ggufprobe.running.pool import Pool
from ggufprobe.running.recorder import Recorder, measured_record
from ggufprobe.running.timer import Test, Timer, cost_s
from ggufprobe.running.workers import Workers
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

    pairs = list(itertools.product(files, settings))
    names = entry_names([(file.name, each) for file, each in pairs])
    asked = [Asked(name, *pair) for name, pair in zip(names, pairs, strict=True)]
    longest_prompt = max(max(test.depth, test.tokens if test.phase == "prefill" else 1) for test in tests)
    decode_depths = [test.depth + test.tokens // 2 for test in tests if test.phase == "decode"]
    pace = Pace(progress)
    with Workers() as workers:
        with pace.work("Sizing"):
            demand = Demand(longest_prompt, deepest, decode_depths, PROBE_BYTES)
            pool = Pool(make_plan(asked, describe_machine(), demand, workers, force=force), workers, pace)
        pool.load(pool.working if pool.plan.together else [])
        timer = Timer(pool, _budgeted(tests, pool, time), _given_ceilings(pool, device_bandwidth))
        traces: dict[str, Trace | None] = {}

        def assemble() -> Record:
            return _record(pool, timer, traces, device_bandwidth)

        with Recorder(assemble, workers, progress, pace.start) as recorder:
            with recorder.step("speed"):
                for _ in timer.run(retry=True):
                    recorder.save()
            for model in pool.working if trace else []:
                with recorder.step("trace"), pace.work(f"Tracing {model.name}"):
                    traces[model.name] = pool.call(model, trace_decode, tests[0].depth)
            return recorder.finish(assemble())


def _record(pool: Pool, timer: Timer, traces: dict[str, Trace | None], bandwidth: int | None) -> Record:
    record, first = measured_record("bench", pool, timer), pool.plan.entries[0]
    others = pool.plan.models[1:] if isinstance(first, PlacedModel) else []
    given = f"The ceiling of {units.size(bandwidth)}/s was given with --bandwidth, not measured."
    return replace(
        record,
        models=[replace(entry, trace=traces.get(entry.name)) for entry in record.models],
        comparisons=[each for model in others for each in timer.ratios(model, pool.plan.models[0])],
        findings=list(_thread_findings(pool, timer)),
        notes=[*record.notes, given] if bandwidth else record.notes,
    )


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


def _budgeted(tests: list[Test], pool: Pool, seconds: float | None) -> list[Test]:
    """Shares out `--time` by cost, so that every test gets as many repetitions."""
    costs = [sum(cost_s(pool, model, test.phase, test.tokens) for model in pool.working) for test in tests]
    if not seconds or tests[0].rule.repetitions:
        counts = [test.rule.repetitions or DEFAULT_REPETITIONS[test.phase] for test in tests]
        if pool.plan.together:
            pool.pace.expect(sum(cost * count for cost, count in zip(costs, counts, strict=True)))
        return tests
    left_s = max(1e-3, seconds - pool.pace.elapsed_s)
    pool.pace.expect(max(left_s, sum(costs)))
    shares = [cost / sum(costs) if pool.plan.together and cost else 1 for cost in costs]
    return [test._replace(rule=Rule(seconds=left_s * share)) for test, share in zip(tests, shares, strict=True)]


def _given_ceilings(pool: Pool, bandwidth: int | None) -> dict[str, float]:
    """`--bandwidth` is the GPUs' when any is used, and otherwise RAM's."""
    if not bandwidth:
        return {}
    devices = {name for model in pool.working for name in model.traffic.weights} - {RAM}
    return dict.fromkeys(devices or [RAM], bandwidth)


def _thread_findings(pool: Pool, timer: Timer) -> Iterator[str]:
    sweeps: dict[object, list[PlacedModel]] = defaultdict(list)
    for model in pool.working:
        sweeps[model.file, replace(model.settings, threads=None)].append(model)
    for sweep in (sweep for sweep in sweeps.values() if len(sweep) > 1):
        answers = []
        for index, row in enumerate(timer.rows(sweep[0].name)):
            speeds = {each: speed.value for each in sweep if (speed := timer.rows(each.name)[index].tokens_per_s)}
            if len(speeds) < 2:
                continue
            best = max(speeds, key=speeds.__getitem__)
            fewest = min(
                each.settings.threads or 1
                for each in speeds
                for comparison in timer.ratios(each, best)
                if comparison.measure == row.test and comparison.ratio and comparison.ratio.value >= AS_GOOD_AS_BEST
            )
            answers.append(f"{units.counted(fewest, 'thread')} for {row.test}")
        if answers:
            name = sweep[0].name.replace(f" {sweep[0].settings.flag('threads')}", "")
            yield f"The fewest threads within 5% of the best speed of {name}: {', '.join(answers)}."
