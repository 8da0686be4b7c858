"""`bench`: how fast, in how much memory, and what limits it."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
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
from ggufprobe.records.speed import Trace
from ggufprobe.running.pace import Pace
from ggufprobe.running.plan import Asked, Demand, PlacedModel, make_plan
from ggufprobe.running.pool import Pool
from ggufprobe.running.recorder import Recorder, measured_record
from ggufprobe.running.timer import Test, Timer, cost_s
from ggufprobe.running.workers import Workers
from ggufprobe.sources.locate import ModelNames
from ggufprobe.sources.runnable import find_runnable
from ggufprobe.speed.fastest import fastest
from ggufprobe.speed.stopping import DEFAULT_REPETITIONS, Rule
from ggufprobe.speed.trace import trace_decode

PROBE_BYTES = 600 * 2**20
AS_GOOD_AS_BEST = 0.95


def bench(
    *models: ModelNames,
    prompt: Numbers = None,
    generate: Numbers = None,
    prompt_and_generate: str | Sequence[str | tuple[int, int]] | None = None,
    depth: Numbers = None,
    repetitions: int | None = None,
    time: float | None = None,
    trace: bool = False,
    bandwidth: int | float | str | None = None,
    force: bool = False,
    progress: Progress = silent,
    **flags: Unpack[EngineFlags],
) -> Record:
    """Times prefill of `prompt` tokens (512) and decode of `generate` (128) at `depth` (0), in every combination.

    `prompt_and_generate` is llama-bench's `-pg`: "512,128", or several such pairs, each timed as one test.
    """
    options.within(repetitions, "-r", 1, 10_000)
    options.within(time, "--time", 0.01, 10**6)
    device_bandwidth = options.byte_count(bandwidth, "--bandwidth")
    tests = _tests(prompt, generate, _pairs(prompt_and_generate), depth, Rule(repetitions))
    deepest = max(test.deepest for test in tests)
    settings = [_with_context(each, deepest) for each in combinations(flags, default_context=None)]
    _require_room_for_a_test(tests, settings)
    found = find_runnable(models, progress)
    files = found.models
    options.limit_combinations(len(files) * len(settings) * len(tests))

    pairs = list(itertools.product(files, settings))
    names = entry_names([(file.name, each) for file, each in pairs])
    asked = [Asked(name, *pair) for name, pair in zip(names, pairs, strict=True)]
    longest_prompt = max(
        max(test.depth, test.tokens if test.phase == "prefill" else test.prompt_tokens, 1) for test in tests
    )
    decode_depths = [test.depth + test.tokens // 2 for test in tests if test.phase == "decode"]
    pace = Pace(progress)
    with Workers() as workers:
        with pace.work("Sizing"):
            demand = Demand(longest_prompt, deepest, decode_depths, PROBE_BYTES)
            pool = Pool(make_plan(asked, describe_machine(), demand, workers, force=force), workers, pace)
        pool.load(pool.working if pool.together else pool.working[:1])
        timer = Timer(pool, _budgeted(tests, pool, time), _given_ceilings(pool, device_bandwidth), energy=True)
        traces: dict[str, Trace | None] = {}

        def assemble() -> Record:
            record = _record(pool, timer, traces, device_bandwidth)
            best = fastest(record.models) if len(settings) > 1 else None
            return replace(record, recommendation=best, notes=[*found.notes, *record.notes])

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


def _pairs(value: str | Sequence[str | tuple[int, int]] | None) -> list[tuple[int, int]]:
    pairs = []
    for pair in [value] if isinstance(value, str) else value or []:
        lengths = [options.numbers(word, "-pg", 0, MAX_TOKENS) for word in options.words(pair)]
        if list(map(len, lengths)) != [1, 1]:
            raise InputError(f"-pg takes a prompt's length and a reply's, such as 512,128, not {pair!r}.")
        pairs.append((lengths[0][0], lengths[1][0]))
    return pairs


def _tests(prompt: Numbers, generate: Numbers, pairs: list[tuple[int, int]], depth: Numbers, rule: Rule) -> list[Test]:
    shapes = [(count, 0) for count in options.numbers(prompt, "-p", 0, MAX_TOKENS) or [512]]
    shapes += [(0, count) for count in options.numbers(generate, "-n", 0, MAX_TOKENS) or [128]]
    shapes = [shape for shape in dict.fromkeys(shapes + pairs) if any(shape)]
    depths = options.numbers(depth, "-d", 0, MAX_TOKENS) or [0]
    options.limit_combinations(len(depths) * len(shapes))
    if not shapes:
        raise InputError("-p 0 and -n 0 leave nothing to time. Give one of them a length.")
    return [_test(*shape, at, rule) for at in depths for shape in shapes]


def _test(prompt: int, generate: int, depth: int, rule: Rule) -> Test:
    if prompt and generate:
        return Test("both", generate, depth, rule, prompt)
    return Test("prefill", prompt, depth, rule) if prompt else Test("decode", generate, depth, rule)


def _with_context(settings: Settings, deepest: int) -> Settings:
    just_enough = -(-deepest // CONTEXT_STEP) * CONTEXT_STEP * settings.parallel
    return settings if settings.context is not None else replace(settings, context=just_enough)


def _require_room_for_a_test(tests: list[Test], settings: list[Settings]) -> None:
    least = min(test.deepest for test in tests)
    if all(each.context and each.context < least * each.parallel for each in settings):
        raise InputError(f"-c is too small: the shortest test needs {least:,} tokens a sequence. Raise -c, or omit it.")


def _budgeted(tests: list[Test], pool: Pool, seconds: float | None) -> list[Test]:
    """Shares out `--time` by cost, so that every test gets as many repetitions."""
    costs = [
        sum(cost_s(pool, model, test.phase, test.tokens, test.prompt_tokens) for model in pool.working)
        for test in tests
    ]
    if not seconds or tests[0].rule.repetitions:
        counts = [test.rule.repetitions or DEFAULT_REPETITIONS[test.phase] for test in tests]
        if pool.together:
            pool.pace.expect(sum(cost * count for cost, count in zip(costs, counts, strict=True)))
        return tests
    left_s = max(1e-3, seconds - pool.pace.elapsed_s)
    pool.pace.expect(max(left_s, sum(costs)))
    shares = [cost / sum(costs) if pool.together and cost else 1 for cost in costs]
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
        rows = {model: timer.rows(model.name) for model in sweep}
        answers = []
        for index, row in enumerate(rows[sweep[0]]):
            speeds = {each: speed.value for each in sweep if (speed := rows[each][index].tokens_per_s)}
            if len({rows[each][index].threads for each in speeds}) < 2:
                continue
            best = max(speeds, key=speeds.__getitem__)
            fewest = min(
                rows[each][index].threads or 1
                for each in speeds
                for comparison in timer.ratios(each, best)
                if comparison.measure == row.test and comparison.ratio and comparison.ratio.value >= AS_GOOD_AS_BEST
            )
            answers.append(f"{units.counted(fewest, 'thread')} for {row.test}")
        if answers:
            name = sweep[0].name.replace(f" {sweep[0].settings.flag('threads')}", "")
            yield f"The fewest threads within 5% of the best speed of {name}: {', '.join(answers)}."
