"""Runs on local RPC servers, which the engine takes for GPUs."""

import dataclasses
import socket
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
from servers import far_away, serving
from tiny_models import Type, write_model

import ggufprobe
from ggufprobe import EngineError, InputError, ResourceError, Step, bench
from ggufprobe.engine.worker import Worker
from ggufprobe.parts.kld import TextKld
from ggufprobe.records.machine import Device, Engine
from ggufprobe.records.settings import Settings
from ggufprobe.running import plan
from ggufprobe.running.workers import Workers
from ggufprobe.speed.slices import time_slice

LAYERS = 12  # of `dense`
SMALL = {"ubatch": 32, "threads": 1}
QUICK = {"prompt": 32, "generate": 8, "repetitions": 1, **SMALL}


@pytest.fixture(scope="module")
def device():
    """The flags for one device, which holds about two thirds of `dense`."""
    with serving("8MB") as process:
        yield {"rpc": process.address, "devices": "RPC0"}


def test_bench_times_what_fit_advises_and_measures_the_devices_peak(dense, mixture, device):
    advised = [ggufprobe.fit(path, context=256, **SMALL, **device).models[0] for path in (dense, mixture)]
    record = bench(dense, mixture, context=256, **QUICK, **device)
    for advice, entry in zip(advised, record.models, strict=True):
        assert (entry.settings, entry.server_command) == (advice.settings, advice.server_command)
        assert f"--rpc {device['rpc']}" in entry.server_command
        pool = entry.memory.pools[1]
        assert pool.peak_bytes == pytest.approx(pool.needed_bytes, rel=0.03)
        assert 0 < entry.speed[1].device_share < 1
        assert entry.speed[1].ceiling_share
    assert [entry.settings.cpu_moe > 0 for entry in record.models] == [False, True]
    assert any("one client at a time" in note for note in record.notes)
    lent = record.machine.engine.devices[0]
    assert (lent.name, lent.free_bytes) == ("RPC0", 8_000_000)
    assert lent.read_bytes_per_s and lent.round_trip_s and lent.link_bytes_per_s
    assert "round trip" in ggufprobe.to_text(record)


@pytest.mark.parametrize("split_mode", ["layer", "tensor"])
def test_a_model_runs_across_two_devices(dense, device, split_mode):
    with serving("12MB") as second:
        both = {"rpc": f"{device['rpc']},{second.address}", "devices": "RPC0/RPC1"}
        shares = {"tensor_split": "1/1", "gpu_layers": "all"} if split_mode == "tensor" else {}
        entry = bench(dense, split_mode=split_mode, **QUICK, **both, **shares).models[0]
    assert entry.speed[1].device_share == 1
    assert [pool.name for pool in entry.memory.pools if pool.peak_bytes > 4e6] == ["RAM", "RPC0", "RPC1"]


@pytest.fixture
def overstated(monkeypatch):
    """As when another program takes a device's memory after the planning."""
    real = plan.capacity_of
    monkeypatch.setattr(
        plan, "capacity_of", lambda machine: real(machine)._replace(devices={"RPC0": 10**9}, process_bytes={})
    )


def test_a_load_that_runs_out_of_memory_steps_down_and_says_so(dense, device, overstated):
    record = bench(dense, **QUICK, **device)
    entry = record.models[0]
    assert record.status == "done"
    assert 0 < entry.settings.gpu_layers < LAYERS
    assert entry.notes[0] == f"A device ran out of memory at -ngl 13, so it ran at -ngl {entry.settings.gpu_layers}."
    assert f"-ngl {entry.settings.gpu_layers} " in entry.server_command
    assert entry.speed[1].device_share < 1


def test_files_that_outgrow_a_shared_device_while_they_are_timed_start_again_in_turns(tiny, monkeypatch):
    sized, call, slices = plan._sized, Worker.call, []

    def run_out_once(worker, function, *arguments):
        slices.extend(arguments[:1] if function is time_slice else [])
        if function is time_slice and len(slices) == 4:
            raise EngineError("CUDA error: out of memory")
        return call(worker, function, *arguments)

    shared = (Device("GPU", "made up, since a server takes one client", "RPC"),)
    monkeypatch.setattr(plan, "_sized", lambda *given: dataclasses.replace(sized(*given), devices=shared))
    monkeypatch.setattr(Worker, "call", run_out_once)
    record = bench(tiny.F16, tiny.Q8_0, devices="none", **QUICK)
    assert record.status == "done"
    assert "A device ran out of memory, so the files took turns, one loaded at a time." in record.notes
    assert [[len(row.samples) for row in entry.speed] for entry in record.models] == [[1, 4]] * 2


@pytest.mark.parametrize(("devices", "kept"), [(None, True), ("none", False)])
def test_only_an_entry_that_may_use_a_gpu_keeps_the_worker_that_opened_it(monkeypatch, devices, kept):
    monkeypatch.setattr(Worker, "run", lambda *_: Engine("any", [], [Device("CUDA0", "", "CUDA", process_bytes=10**8)]))
    with Workers() as workers:
        first = workers.of("entry")
        plan.surveyed(workers, "entry", Settings(devices=devices))
        assert first.ended is not kept


def test_a_given_offload_is_never_changed(dense, device):
    with pytest.raises(ResourceError, match=r"on RPC0 at -ngl 13.*Leave out -ngl"):
        bench(dense, gpu_layers=99, **QUICK, **device)
    too_many, few = bench(dense, gpu_layers="99,2", force=True, **QUICK, **device).models
    assert "allocate" in too_many.error
    assert few.speed[1].tokens_per_s


def test_quality_does_not_depend_on_the_reference_fitting_the_device(dense, device, tmp_path):
    smaller = write_model(tmp_path / "smaller.gguf", Type.Q4_0, layers=LAYERS)
    flags = {"only": "kld", "tokens": 127, "context": 256, **SMALL}
    without = ggufprobe.compare(dense, smaller, devices="none", **flags).models[1]
    reference, candidate = ggufprobe.compare(dense, smaller, gpu_layers=99, **flags, **device).models
    assert reference.settings.gpu_layers < candidate.settings.gpu_layers == LAYERS + 1
    assert "does not fit at -ngl 99" in reference.notes[0]
    assert candidate.quality.kld.mean.value == pytest.approx(without.quality.kld.mean.value, rel=0.05)


def test_a_reference_steps_down_for_quality_and_its_speeds_keep_their_placement(tiny, device, monkeypatch):
    call, failures = Worker.call, [EngineError("CUDA error: out of memory")]

    def run_out_once(worker, function, *arguments):
        if function is TextKld.measure and failures:
            raise failures.pop()
        return call(worker, function, *arguments)

    monkeypatch.setattr(Worker, "call", run_out_once)
    flags = {"only": "speed,kld", "tokens": 127, "context": 64, "gpu_layers": 99, **SMALL, **device}
    reference, candidate = ggufprobe.compare(tiny.F16, tiny.Q8_0, **flags).models
    assert any("After the timing a device ran out of memory" in note for note in reference.notes)
    assert (reference.settings.gpu_layers, reference.speed[1].device_share) == (3, 1)
    assert candidate.quality.kld


def test_a_trace_on_a_device_accounts_for_the_weights(mixture, device):
    entry = bench(mixture, trace=True, **QUICK, **device).models[0]
    assert entry.trace.replayed
    assert {work.name for work in entry.trace.operations} >= {"MUL_MAT", "MUL_MAT_ID"}
    weights = sum(work.bytes_per_token for work in entry.trace.weights)
    assert weights == pytest.approx(entry.speed[1].bytes_per_token, rel=0.02)


def test_an_absent_server_and_an_unknown_device_are_named(dense, device, cli):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert f"no RPC server at {address}" in cli("bench", dense, "--rpc", address, status=2).stderr
    with pytest.raises(InputError, match=r"RPC7.*only RPC0"):
        bench(dense, rpc=device["rpc"], devices="RPC7")


def test_a_server_that_has_another_client_is_not_waited_for(device):
    script = f"from ggufprobe.engine import rpc; rpc.ANSWER_S = 0.2; rpc.lent_devices({device['rpc']!r})"
    with socket.create_connection(device["rpc"].split(":")):
        assert (
            "one client at a time"
            in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
        )


def test_a_server_that_dies_is_named(dense):
    with serving("8MB") as process:

        def end_it(event):
            if isinstance(event, Step) and event.text == "Timing tg8" and process.poll() is None:
                process.kill()
                wait_until_closed(process.address)

        record = bench(dense, rpc=process.address, devices="RPC0", progress=end_it, **QUICK)
    prefill, decode = record.models[0].speed
    assert prefill.tokens_per_s
    assert f"RPC server ({process.address}) stopped" in decode.error
    assert record.status == "partial"


def wait_until_closed(address):
    with suppress(ConnectionError):
        while True:
            with suppress(TimeoutError), socket.create_connection(address.split(":"), timeout=0.1):
                time.sleep(0.05)


def test_a_distant_servers_round_trip_is_measured(tiny, device):
    with far_away(device["rpc"], 0.005) as address:
        record = bench(tiny.F16, rpc=address, devices="RPC0", gpu_layers=99, **QUICK)
    assert record.machine.engine.devices[0].round_trip_s >= 0.005
    assert 0 < record.models[0].speed[1].network_share <= 1


def test_the_server_listens_on_loopback_only_and_refuses_a_port_in_use(cli):
    with serving("8MB") as process:
        (worker,) = psutil.Process(process.pid).children(recursive=True)[-1:]
        listening = [each.laddr for each in worker.net_connections() if each.status == psutil.CONN_LISTEN]
        assert [f"{each.ip}:{each.port}" for each in listening] == [process.address]
        assert "Take another with --port" in cli("serve", "--port", listening[0].port, status=2).stderr
