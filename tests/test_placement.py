from contextlib import contextmanager

import pytest
from servers import serving

from ggufprobe import InputError, fit
from ggufprobe.base.errors import EngineError
from ggufprobe.engine.devices import describe_engine
from ggufprobe.engine.dry_run import DryRun
from ggufprobe.engine.flags import combinations
from ggufprobe.engine.model import Model
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.host.facts import describe_machine
from ggufprobe.memory.advice import setting_remedies
from ggufprobe.memory.capacity import capacity_of
from ggufprobe.memory.placement import even_counts, place, step_down
from ggufprobe.memory.sizer import Sizer
from ggufprobe.records.settings import Settings

LAYERS = 12  # of `dense`
SMALL = {"context": 256, "ubatch": 32, "threads": 1}


@pytest.fixture(scope="module")
def server():
    with serving("8MB") as process:
        yield process.address


@pytest.fixture(scope="module")
def second_server():
    with serving("12MB") as process:
        yield process.address


@contextmanager
def sizing(path, rpc):
    machine = describe_machine()
    with Worker() as worker:
        machine.engine = worker.run(describe_engine, rpc)
        yield Sizer(worker, read_model(LocalFile(path)), path, capacity_of(machine))


def loads(path, settings):
    with Worker() as worker:
        try:
            worker.host(Model, path, settings)
        except EngineError:
            return False
    return True


def test_a_dense_model_gets_the_layers_that_fit_and_loads(dense, server):
    with sizing(dense, server) as sizer:
        placed = place(sizer, Settings(**SMALL, rpc=server, devices="RPC0"))
        whole = place(sizer, Settings(**SMALL, rpc=server, devices="RPC0", gpu_layers=999))
        one_more = place(sizer, Settings(**SMALL, rpc=server, devices="RPC0", gpu_layers=placed.gpu_layers + 1))
        assert sizer.margin(placed) >= 0 > sizer.margin(one_more)
    assert 0 < placed.gpu_layers < whole.gpu_layers == LAYERS + 1
    assert loads(dense, placed)
    assert not loads(dense, whole)


def test_a_mixture_leaves_experts_in_ram_before_layers(mixture, server):
    with sizing(mixture, server) as sizer:
        placed = place(sizer, Settings(**SMALL, rpc=server, devices="RPC0"))
        fixed = place(sizer, Settings(**SMALL, rpc=server, devices="RPC0", cpu_moe=1))
    assert (placed.gpu_layers, placed.cpu_moe) == (5, 3)
    assert (fixed.gpu_layers, fixed.cpu_moe) == (2, 1)
    assert loads(mixture, placed)


@pytest.mark.parametrize("model", ["dense", "mixture"])
def test_a_model_larger_than_either_device_is_split_across_both(model, server, second_server, request):
    path, both = request.getfixturevalue(model), f"{server},{second_server}"
    with sizing(path, both) as sizer:
        placed = place(sizer, Settings(**SMALL, rpc=both, devices="RPC0/RPC1"))
        needed = sizer.needed(placed)
        assert sizer.margin(placed) >= 0
    assert placed.gpu_layers == sizer.layers + 1 == sum(map(int, placed.tensor_split.split("/")))
    assert 0 < needed["RPC0"] < needed["RPC1"]
    assert loads(path, placed)


def test_each_step_down_asks_less_of_the_device_until_it_is_not_used(mixture, server):
    with sizing(mixture, server) as sizer:
        settings, asked_of_it = place(sizer, Settings(**SMALL, rpc=server, devices="RPC0", gpu_layers=999)), []
        while settings:
            asked_of_it.append(sizer.needed(settings).get("RPC0", 0))
            last, settings = settings, step_down(sizer, settings)
    assert len(asked_of_it) > 4
    assert asked_of_it == sorted(asked_of_it, reverse=True)
    assert last.devices == "none"


def test_a_step_down_keeps_the_flags_that_were_given(mixture, server, second_server):
    both = f"{server},{second_server}"
    asked = Settings(**SMALL, rpc=both, devices="RPC0/RPC1", cpu_moe=1, tensor_split="1/2")
    with sizing(mixture, both) as sizer:
        placed = place(sizer, asked)
        smaller = step_down(sizer, placed, asked)
    assert (smaller.cpu_moe, smaller.tensor_split) == (1, "1/2")
    assert 0 < smaller.gpu_layers < placed.gpu_layers


def test_vram_goes_to_the_devices_that_are_used(dense, server, second_server):
    (entry,) = fit(dense, vram="16MB", rpc=f"{server},{second_server}", devices="RPC1", **SMALL).models
    assert (entry.placement, entry.memory.pools[1].available_bytes) == ("all on the GPU", 14_000_000)


def test_a_remedy_that_leaves_the_device_says_so(dense, server):
    with sizing(dense, server) as sizer:
        sizer.capacity = sizer.capacity._replace(process_bytes={"RPC0": 10**9})  # as on a GPU that is full
        remedies = setting_remedies(sizer, Settings(**SMALL, rpc=server, devices="RPC0", gpu_layers=99))
        assert [remedy.change for remedy in remedies] == ["another offload: -dev none"]


def test_the_ram_that_a_gpus_kernels_take_is_needed_only_by_what_runs_there(dense, server):
    choices = [Settings(**SMALL, rpc=server, devices=devices, gpu_layers=2) for devices in ("RPC0", "none")]
    with sizing(dense, server) as sizer:
        before = [sizer.needed(each)["RAM"] for each in choices]
        sizer.capacity = sizer.capacity._replace(
            process_bytes={"RPC0": 1}, kernel_ram_bytes=sizer.allocate(choices[0]).kernel_bytes + 10**8
        )
        assert [sizer.needed(each)["RAM"] for each in choices] == [before[0] + 10**8, before[1]]


@pytest.mark.parametrize(
    "flags", [{"gpu_layers": 3}, {"gpu_layers": 5, "cpu_moe": 2}, {"gpu_layers": 0, "override_tensor": "attn_q=DEVICE"}]
)
def test_the_c_interface_tells_each_devices_share_too(mixture, tiny, server, flags):
    rules = flags.get("override_tensor", "").replace("DEVICE", f"RPC0[{server}]") or None
    settings = Settings(**{**SMALL, **flags, "override_tensor": rules}, rpc=server, devices="RPC0")
    for path in mixture, tiny.Q4_0:
        found = []
        with Worker() as worker:
            for by_c_interface in False, True:
                worker.host(DryRun, path, by_c_interface=by_c_interface)
                found.append(worker.call(DryRun.allocate, settings))
        usual, by_c = found
        assert sorted(by_c.tensors) == sorted(usual.tensors)
        assert by_c.pools["RPC0"].weights > 0
        for name, buffers in usual.pools.items():
            assert by_c.pools[name] == pytest.approx(buffers, abs=0.01 * 2**20)


def test_layers_of_unequal_size_are_shared_by_bytes():
    assert even_counts([1, 1, 1, 1, 4, 4], [5, 9]) == [4, 2]
    assert even_counts([1] * 8, [10, 30]) == [2, 6]


def test_device_flags_as_llama_bench_and_llama_server_take_them():
    tried = combinations({"rpc": "localhost:1, 127.0.0.1:2", "devices": "RPC0/RPC1,none", "tensor_split": "3,1"})
    assert {(each.rpc, each.tensor_split) for each in tried} == {("127.0.0.1:1,127.0.0.1:2", "3/1")}
    assert [each.devices for each in tried] == ["RPC0/RPC1", "none"]
    assert [each.tensor_split for each in combinations({"tensor_split": "3;1,0.5/.5"})] == ["3/1", "0.5/.5"]


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ({"rpc": "127.0.0.1"}, "--rpc"),
        ({"rpc": "127.0.0.1:70000"}, "--rpc"),
        ({"tensor_split": "0/0"}, "-ts"),
        ({"tensor_split": "1/nan"}, "-ts"),
        ({"devices": "RPC0/RPC0"}, "-dev"),
        ({"split_mode": "all"}, "-sm"),
        ({"lora": "absent.gguf"}, "--lora"),
    ],
)
def test_bad_device_flags(flags, named):
    with pytest.raises(InputError, match=named):
        combinations(flags)
