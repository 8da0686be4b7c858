"""`tune` on the real engine. Where a test needs to know the fastest setting, the timings are scaled to make one."""

import random
import time
from itertools import pairwise

import msgspec
import pytest
from benchmarks.drafting import write
from file_server import serving_hub
from servers import serving
from tiny_models import Type, write_model

import ggufprobe
from ggufprobe import InputError, Interrupted, ResourceError, tune
from ggufprobe.base.progress import silent
from ggufprobe.engine.model import Model
from ggufprobe.engine.worker import Worker
from ggufprobe.jobs.tune import host
from ggufprobe.jobs.tune.draft_speedup import rounds_for
from ggufprobe.jobs.tune.workload import Workload
from ggufprobe.records.settings import Settings
from ggufprobe.sources.runnable import find_runnable

WORK = {"prompt": 64, "generate": 8, "context": 256, "threads": 1}
SHORT = {**WORK, "devices": "none"}
PLAIN = {**SHORT, "cache_type_k": "f16"}
NO_SEARCH = {"ubatch": 64, "flash_attn": "auto", "repack": True}


@pytest.fixture
def paced(monkeypatch):
    """The engine runs every slice, and `cost(settings, phase)` then stands for its seconds a token."""

    def install(cost):
        real, draw = Worker.run, random.Random(0)

        def run(worker, function, *arguments):
            found = real(worker, function, *arguments)
            for phase, sample in found.items() if function is host.time_slices else []:
                sample.seconds = 1e-4 * sample.tokens * cost(arguments[1], phase) * draw.uniform(0.995, 1.005)
            return found

        monkeypatch.setattr(Worker, "run", run)

    return install


def chosen(record):
    return next(entry for entry in record.models if entry.name == record.recommendation.name)


def test_it_finds_threads_for_each_phase_and_drops_poor_settings_early(tiny, paced):
    def cost(settings, phase):
        threads = 1 if settings.threads_for(phase) == {"prefill": 2, "decode": 1}[phase] else 1.5
        ubatch = 0.8 if phase == "prefill" and settings.ubatch == 32 else 1
        return threads * ubatch * (2 if settings.flash_attn == "off" else 1)

    paced(cost)
    record = tune(tiny.Q8_0, **{**PLAIN, "threads": "1,2"}, repack=True)
    best = chosen(record)
    assert (best.settings.threads, best.settings.threads_batch, best.settings.ubatch) == (1, 2, 32)
    assert all(flag in best.server_command for flag in ["-t 1", "-tb 2", "-ub 32", "-c 256"])
    assert record.tuning.speedup.low > 1 and not record.tuning.keep_defaults
    (poor,) = (entry for entry in record.models if entry.settings.flash_attn == "off")
    assert [len(row.samples) for row in poor.speed] == [1, 1]
    assert poor.trial.relative_speed < 0.5
    assert "Run it with" in ggufprobe.to_text(record)
    assert "-ub 32" in ggufprobe.chart_svg(record, "settings")


def test_a_lucky_winner_is_found_out_by_the_fresh_rounds(tiny, paced):
    luck = iter([0.7] * 4)  # two rounds of two phases
    paced(lambda settings, _: next(luck, 1) if settings.flash_attn == "off" else 1)
    record = tune(tiny.Q8_0, **PLAIN, ubatch=64, repack=True)
    assert record.tuning.keep_defaults and record.tuning.speedup.value == pytest.approx(1, abs=0.02)
    assert "Keep llama.cpp's defaults" in record.recommendation.reason and "-fa off" in record.recommendation.runner_up
    assert "-fa" not in chosen(record).server_command


def test_the_choice_stays_within_a_list_that_lacks_the_default(tiny, paced):
    paced(lambda *_: 1)
    record = tune(tiny.Q8_0, **PLAIN, **{**NO_SEARCH, "ubatch": "16,32"})
    assert {entry.settings.ubatch for entry in record.models} == {16, 32}
    assert record.tuning.keep_defaults and "-ub 32" in chosen(record).server_command


def test_serving_keeps_the_given_flags_and_gives_each_users_speed(tiny, cli):
    flags = ["--for", "serving", "-np", 2, "-p", 64, "-n", 8, "-t", 1, "-c", 4096, "-ctk", "f16", "--no-repack"]
    done = cli("tune", tiny.F16, *flags, "--json")
    record = msgspec.json.decode(done.stdout, type=ggufprobe.Record)
    assert {(e.settings.threads, e.settings.repack, e.settings.parallel) for e in record.models} == {(1, False, 2)}
    best = chosen(record)
    reading, writing = (row.tokens_per_s.value for row in best.speed)
    assert best.trial.first_token_s == pytest.approx(2 * 64 / reading)
    assert best.trial.user_tokens_per_s == pytest.approx(writing / 2)
    assert best.trial.tokens_per_s == pytest.approx(2 * 8 / best.trial.total_s)


def test_memory_rules_settings_out_before_they_run(tiny):
    long = {**PLAIN, "context": 32768, "ubatch": 512, "repack": True}
    plain = tune(tiny.F16, **long, flash_attn="auto").models[0].memory.needed_bytes
    record = tune(tiny.F16, **long, memory=plain + 100 * 2**20)
    (refused,) = (entry for entry in record.models if entry.settings.flash_attn == "off")
    assert refused.trial.outcome == "no room" and not refused.speed and not refused.server_command
    assert record.status == "done"
    with pytest.raises(ResourceError, match=r"No settings fit.*over --memory"):
        tune(tiny.F16, **PLAIN, memory="1MB")


def test_a_faster_cache_is_offered_only_with_its_kl_at_depth(tiny, paced, tmp_path):
    paced(lambda settings, _: {"f16": 1, "q8_0": 0.5, "q4_0": 2}[settings.cache_type_k])
    record = tune(tiny.F16, **SHORT, **NO_SEARCH)
    entries = {entry.settings.cache_type_k: entry for entry in record.models}
    assert chosen(record) is entries["f16"]
    assert entries["q8_0"].quality.depths[-1].depth == 256 and entries["q8_0"].quality.depths[-1].kld.mean.value > 0
    assert "-ctk q8_0 -ctv q8_0" in entries["q8_0"].server_command
    assert entries["q4_0"].server_command is None
    assert "At 256 tokens deep its KL is" in " ".join(ggufprobe.to_text(record).split())
    assert len(list((tmp_path / "data").rglob("*.json"))) == 1


def test_a_cache_that_is_needed_to_fit_is_recommended_only_by_its_verdict(tmp_path):
    model = write_model(tmp_path / "deep.gguf", layers=2)
    long = {**SHORT, **NO_SEARCH, "goal": "serving", "parallel": 256, "context": 2**17, "prompt": 2, "generate": 2}
    plain = ggufprobe.fit(model, context=2**17, parallel=256, ubatch=64, devices="none").models[0].memory
    record = tune(model, **long, memory=plain.needed_bytes - plain.cache_bytes // 4)
    (judged,) = (entry for entry in record.models if entry.verdict)
    assert record.models[0].trial.outcome == "no room" and judged.quality.depths[-1].depth == 512
    assert (record.recommendation.name == judged.name) == (judged.verdict.outcome == "pass")
    assert record.recommendation.reason.count("quantized cache fits") == 1


def test_it_leaves_slow_devices(tmp_path, paced):
    model = write_model(tmp_path / "dense.gguf", layers=4)
    with serving("2GB") as first, serving("2GB") as second:
        paced(lambda settings, _: 2 if settings.gpu_layers else 1)
        rpc = f"{first.address},{second.address}"
        record = tune(model, **WORK, **NO_SEARCH, cache_type_k="f16", rpc=rpc, devices="RPC0/RPC1,none")
    assert chosen(record).settings.gpu_layers == 0 and record.tuning.speedup.value == pytest.approx(2, rel=0.05)
    assert record.models[0].settings.gpu_layers == 5


def test_it_fills_the_faster_of_two_devices(tmp_path, paced):
    def cost(settings, _):
        shares = [int(each) for each in (settings.tensor_split or "0/1").split("/")]
        return 9 if settings.gpu_layers < 13 else 2 - shares[0] / sum(shares)

    model = write_model(tmp_path / "dense.gguf", layers=12)  # 9.8 MB
    with serving("10MB") as first, serving("10MB") as second:
        paced(cost)
        rpc = f"{first.address},{second.address}"
        record = tune(model, **WORK, **NO_SEARCH, cache_type_k="f16", rpc=rpc, devices="RPC0/RPC1")
    best = chosen(record)
    on_first, on_second = map(int, best.settings.tensor_split.split("/"))
    assert on_first > on_second + 2 and on_first + on_second == 13 and best.memory.fits


def test_a_mixture_is_tried_with_experts_and_with_whole_layers_in_ram(tmp_path):
    model = write_model(tmp_path / "mixture.gguf", layers=4, experts=8)  # 14.5 MB
    with serving("8MB") as server:
        record = tune(model, **WORK, **NO_SEARCH, cache_type_k="f16", rpc=server.address, devices="RPC0")
    offloads = {(entry.settings.gpu_layers, entry.settings.cpu_moe) for entry in record.models if entry.speed}
    assert (5, 4) in offloads and any(0 < layers < 5 and not in_ram for layers, in_ram in offloads)
    assert record.status == "done"


def test_one_pass_gives_the_rounds_of_the_real_loop(tiny):
    """The draft is a coarser copy, so it is often right and sometimes wrong."""
    settings = Settings(context=512, threads=1, devices="none")
    prompt = "user: Say more.\nassistant:"
    record = tune(tiny.F16, **{**PLAIN, "context": 512}, **NO_SEARCH, draft=tiny.Q4_0, prompts=["Say more."])
    with Model(tiny.F16, settings) as target, Model(tiny.Q4_0, settings) as drafter:
        tokens = target.tokenize(f"<s>{prompt}", special=True)
        replies = {each.tokens: write(target, drafter, tokens, each.tokens, 128) for each in record.drafts}
    assert record.tuning.drafting.written_tokens > 20 and record.tuning.drafting.needed_bytes > 0
    for each in record.drafts:
        real = replies[each.tokens]
        assert 0 < each.accepted_share < 1 and each.speedup.low < each.speedup.value < each.speedup.high
        assert each.tokens_per_round == pytest.approx((len(real.tokens) - 1) / real.rounds, rel=0.15)
    assert all(a.tokens_per_round <= b.tokens_per_round for a, b in pairwise(record.drafts))
    assert "tokens a round" in ggufprobe.to_text(record)


@pytest.mark.parametrize(
    ("agreement", "length", "expected"),
    [("1111", 1, (2, 2)), ("0000", 4, (4, 0)), ("1101110", 2, (3, 4)), ("1101110", 8, (2, 5)), ("111", 8, (1, 3))],
)
def test_rounds_follow_from_where_the_draft_misses(agreement, length, expected):
    assert rounds_for([mark == "1" for mark in agreement], length) == expected


def test_slices_come_from_the_middle_of_each_phase():
    decode, prefill = Workload("chat", 1024, 256, 1).slices(["prefill", "decode"], 256, {"prefill": 1, "decode": 1})
    assert (prefill.depth, prefill.tokens) == (384, 256)
    assert decode.depth == pytest.approx(1024 + 128, abs=16)


def test_a_short_context_shortens_the_work_and_an_interruption_keeps_the_trials(tiny):
    def interrupt(event):
        if event.text == "Trying smaller micro-batches":
            raise KeyboardInterrupt

    with pytest.raises(Interrupted) as caught:
        tune(tiny.Q8_0, context=256, threads=1, progress=interrupt)
    record = caught.value.record
    assert record.tuning.prompt_tokens + record.tuning.written_tokens == 256
    assert record.recommendation is None and any(entry.settings.flash_attn == "off" for entry in record.models)
    assert "did not finish" in ggufprobe.to_text(record)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal": "games"}, "--for takes chat, prompts, serving"),
        ({"parallel": 2}, "--for serving"),
        ({"context": "1024,2048"}, "one value for -c"),
        ({"cache_type_k": "f16,q8_0"}, "--cache-formats"),
        ({"prompt": 4096, "context": 1024}, "Raise -c"),
        ({"prompts": ["Hello"]}, "Add --draft"),
        ({"goal": "prompts", "draft": "absent.gguf"}, "--for chat"),
        ({"thread": 2}, "no option 'thread'"),
    ],
)
def test_options_that_cannot_be_used_are_refused(tiny, options, message):
    with pytest.raises(InputError, match=message):
        tune(tiny.Q8_0, **options)


@pytest.mark.parametrize(("odd", "why"), [({"word": "x"}, "token lists differ"), ({"vocabulary": 600}, "600 tokens")])
def test_a_draft_of_another_vocabulary_is_refused(tiny, tmp_path, odd, why):
    with pytest.raises(InputError, match=why):
        tune(tiny.F16, draft=write_model(tmp_path / "other.gguf", Type.Q8_0, **odd))


def test_a_round_ends_with_the_time_and_no_cache_is_begun_after_it(tiny, monkeypatch):
    ahead, real_run, real_clock = [], Worker.run, time.monotonic

    def run(worker, function, *arguments):
        if function is host.time_slices and arguments[1].ubatch != 512:
            ahead.append(1000)
        return real_run(worker, function, *arguments)

    monkeypatch.setattr(Worker, "run", run)
    monkeypatch.setattr(time, "monotonic", lambda: real_clock() + sum(ahead))
    record = tune(tiny.Q8_0, **SHORT, **{**NO_SEARCH, "ubatch": "8,16,32,512"})
    assert {entry.settings.ubatch for entry in record.models} == {8, 512}
    assert {entry.settings.cache_type_k for entry in record.models} == {"f16"}
    assert all(text in " ".join(record.notes) for text in ("the rest of smaller micro-batches", "a q8_0 cache"))


def test_the_record_says_when_a_copy_may_be_stale(tiny, tmp_path, monkeypatch):
    with serving_hub(monkeypatch, tmp_path / "hub") as hub:
        hub.repos["o/r"] = {"m-Q8_0.gguf": tiny.Q8_0.read_bytes()}
        find_runnable("hf:o/r:Q8_0", silent)
        hub.status = 404
        records = tune("hf:o/r:Q8_0", **PLAIN, **NO_SEARCH), ggufprobe.round_values(model="hf:o/r:Q8_0")
    assert all("may be out of date" in " ".join(record.notes) for record in records)


def test_a_cache_that_won_its_race_by_luck_is_shown_at_its_confirmed_speed(tiny, paced):
    lucky = iter([0.5] * 4)  # two rounds of two phases
    paced(lambda settings, _: 1 if settings.cache_type_k == "f16" else next(lucky, 1.25))
    _, cache = tune(tiny.Q8_0, **SHORT, **NO_SEARCH).models
    assert cache.trial.relative_speed == pytest.approx(0.8, rel=0.03)
