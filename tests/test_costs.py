"""What `compare` expects its work to cost. The engine does the work, and the rates or the clock are made up."""

import time

import pytest
from servers import serving
from tiny_models import Type, write_model

from ggufprobe import compare
from ggufprobe.engine.worker import Worker
from ggufprobe.jobs.compare import costs
from ggufprobe.running import plan, pool
from ggufprobe.running.pace import Pace
from ggufprobe.speed.slices import Rates, warm_up

SMALL = {"only": "kld", "max_kld": 9, "threads": 1}
ALL_TOKENS = 24 * 127


@pytest.fixture(scope="module")
def device():
    """It holds about two thirds of `dense`."""
    with serving("8MB") as process:
        yield {"rpc": process.address, "devices": "RPC0", "context": 256, "ubatch": 32}


def test_a_file_on_the_device_is_not_taken_to_be_as_slow_as_a_split_reference(dense, device, tmp_path, monkeypatch):
    def rates(self, model):
        return real(self, model) and (Rates(0.1, 1) if model.name == dense.name else Rates(1e-3, 0.01))

    real = pool.Pool.rates
    monkeypatch.setattr(pool.Pool, "rates", rates)
    monkeypatch.setattr(Pace, "slowness", 1)
    smaller = write_model(tmp_path / "smaller.gguf", Type.Q4_0, layers=12)
    record = compare(dense, smaller, quick=True, time=170, **SMALL, **device)  # the reference takes 100 s of it
    assert record.models[1].quality.kld.tokens == 8 * 127


def test_loads_between_turns_are_not_taken_for_slow_work(tiny, monkeypatch):
    loads, real_host, real_clock = [], Worker.host, time.monotonic

    def host(worker, factory, *arguments):
        loads.extend([100] if factory is pool._open_model else [])
        real_host(worker, factory, *arguments)

    monkeypatch.setattr(Worker, "host", host)
    monkeypatch.setattr(time, "monotonic", lambda: real_clock() + sum(loads))
    monkeypatch.setattr(plan, "_obstacle", lambda *_: "There is no room")
    record = compare(tiny.F16, tiny.Q8_0, context=64, time=1500, **SMALL | {"only": "speed,kld"})
    assert record.models[1].quality.kld.tokens == ALL_TOKENS


def test_the_arithmetic_on_the_logits_is_costed_as_it_runs_here(tiny, monkeypatch):
    assert costs.seconds_a_position(320, 2) > 0
    monkeypatch.setattr(Pace, "slowness", 1)
    monkeypatch.setattr(costs, "seconds_a_position", lambda *_: 0.1)
    assert compare(tiny.F16, tiny.Q8_0, time=300, **SMALL).models[1].quality.kld.tokens < ALL_TOKENS / 2


def test_a_gpus_rate_for_quality_comes_from_a_whole_micro_batch(tiny, monkeypatch):
    prompts, real = set(), Worker.call

    def call(worker, function, *arguments):
        prompts.update(arguments[:1] if function is warm_up else [])
        return real(worker, function, *arguments)

    monkeypatch.setattr(Worker, "call", call)
    monkeypatch.setattr(plan.PlacedModel, "uses_local_gpu", True)
    compare(tiny.F16, tiny.Q8_0, tokens=300, ubatch=256, **SMALL)
    assert prompts == {256}
