"""The set-up's decisions, on a made-up machine whose pip only leaves the files that a build would."""

import os
import re
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest
from installer import engine, steps, toolkits
from installer.__main__ import escape_link

from ggufprobe.engine.library import VERSION

ROOT = Path(__file__).parent.parent


class Machine:
    def __init__(self, folder, monkeypatch):
        self.folder, self.gpus, self.programs, self.processor = folder, [], {}, "one"
        self.cannot_build, self.prebuilt, self.caches = None, None, []
        for name in "CMAKE_ARGS", "CUDACXX":
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setattr(sys, "platform", "linux")
        monkeypatch.setattr(engine, "gpu_vendors", lambda: self.gpus)
        monkeypatch.setattr(engine, "_processor", lambda: self.processor)
        monkeypatch.setattr(engine, "_packages", lambda: folder / "packages")
        monkeypatch.setattr(engine, "_pip_cache", lambda: folder / "pip")
        monkeypatch.setattr(toolkits, "_program", lambda name, *_: name if name in self.programs else None)
        monkeypatch.setattr(toolkits, "_output", lambda name, *_: self.programs.get(name, ""))
        monkeypatch.setattr(steps, "pip", self.pip)

    def pip(self, title, arguments, log, environment):
        options = environment["CMAKE_ARGS"]
        self.builds.append(options)
        self.caches += [word for word in arguments if word.startswith("--cache-dir")]
        if self.cannot_build and self.cannot_build in options:
            raise steps.SetupError("no luck")
        self.has(self.prebuilt or [name.lower() for name in re.findall(r"GGML_(\w+)=ON", options)])

    def has(self, backends, version=VERSION):
        packages = self.folder / "packages"
        shutil.rmtree(packages, ignore_errors=True)
        (packages / "llama_cpp/lib").mkdir(parents=True)
        for name in backends:
            (packages / f"llama_cpp/lib/libggml-{name}.so.1").touch()
        info = packages / f"llama_cpp_python-{version}.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: llama_cpp_python\nVersion: {version}\n")
        os.utime(packages, ns=(len(self.caches),) * 2)  # importlib lists a folder again only when its time changes

    def set_up(self):
        self.builds = []
        engine.install(VERSION, self.folder)
        return self.builds


@pytest.fixture
def machine(tmp_path, monkeypatch):
    return Machine(tmp_path, monkeypatch)


RPC, CUDA = "-DGGML_RPC=ON", "-DGGML_RPC=ON -DGGML_CUDA=ON"


@pytest.mark.parametrize(
    ("gpus", "programs", "options", "said"),
    [
        ([], {"nvcc": "", "glslc": ""}, RPC, "No GPU was found"),
        (["Intel", "NVIDIA"], {"nvcc": "release 12.8", "nvidia-smi": "CUDA Version: 12.4", "glslc": ""}, CUDA, "CUDA"),
        (["NVIDIA"], {}, RPC, "CUDA Toolkit (nvcc) is not installed"),
        (["NVIDIA"], {"nvcc": "release 13.0", "nvidia-smi": "CUDA Version: 12.4"}, RPC, "too old"),
        (["NVIDIA"], {"glslc": ""}, f"{RPC} -DGGML_VULKAN=ON", "VULKAN"),
        (["AMD"], {"hipconfig": "", "nvcc": ""}, f"{RPC} -DGGML_HIP=ON", "HIP"),
        (["Intel"], {"nvcc": ""}, RPC, "Vulkan SDK"),
    ],
)
def test_it_builds_once_for_the_gpu_or_says_why_not(machine, capsys, gpus, programs, options, said):
    machine.gpus, machine.programs = gpus, programs
    assert machine.set_up() == [options]
    assert said in capsys.readouterr().err
    assert machine.set_up() == []
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("backends", "version", "builds"),
    [
        (["cpu", "rpc"], VERSION, []),
        (["cpu"], VERSION, [RPC]),
        (["cpu", "metal"], VERSION, [RPC]),
        (["cpu", "rpc"], "0.1", [RPC]),
        (["cpu", "cuda"], VERSION, []),
    ],
    ids=["will do", "no RPC", "no RPC on a Mac", "other version", "a GPU would be lost"],
)
def test_an_engine_that_was_there_before_is_kept_if_it_will_do(machine, backends, version, builds):
    machine.has(backends, version)
    assert machine.set_up() == builds


def test_each_kind_of_build_has_a_wheel_cache_of_its_own(machine):
    machine.set_up()
    machine.processor = "another"
    assert machine.set_up() == [RPC]
    machine.gpus, machine.programs = ["NVIDIA"], {"nvcc": ""}
    assert machine.set_up() == [CUDA]
    machine.processor, machine.gpus = "one", []
    machine.set_up()
    assert len(set(machine.caches)) == 3
    assert machine.caches[0] == machine.caches[3]


def test_the_users_options_win_and_are_remembered(machine, monkeypatch):
    machine.gpus, machine.programs = ["NVIDIA"], {"nvcc": ""}
    machine.set_up()
    monkeypatch.setenv("CMAKE_ARGS", "-DGGML_CUDA=OFF")
    assert machine.set_up() == [f"{RPC} -DGGML_CUDA=OFF"]
    monkeypatch.delenv("CMAKE_ARGS")
    assert machine.set_up() == []


def test_a_failed_gpu_build_falls_back_and_is_not_repeated(machine, capsys):
    machine.gpus, machine.programs, machine.cannot_build = ["NVIDIA"], {"nvcc": ""}, "CUDA"
    assert machine.set_up() == [CUDA, RPC]
    assert "no luck" in capsys.readouterr().err
    assert machine.set_up() == []


def test_a_failed_build_is_tried_again_and_a_prebuilt_wheel_is_not(machine):
    machine.cannot_build = "RPC"
    with pytest.raises(steps.SetupError, match=r"C\+\+ compiler"):
        machine.set_up()
    machine.cannot_build, machine.prebuilt = None, ["cpu"]
    assert machine.set_up() == [RPC]
    assert machine.set_up() == []


def test_a_slow_step_shows_how_far_it_is_and_a_failed_one_its_first_error(tmp_path, monkeypatch, capsys):
    log = "  [1/200] cc -Werror=x a.c\n  [50/200] cc b.c\n  b.c:1: error: no such thing\n" + "  noise\n" * 20
    seen = tmp_path / "seen"
    build = f"import os, time\nprint({log!r}, flush=True)\nwhile not os.path.exists({str(seen)!r}): time.sleep(0.01)"
    how_far = steps.how_far
    monkeypatch.setattr(steps, "how_far", lambda text: text and (seen.touch() or how_far(text)))
    monkeypatch.setattr(steps, "PIP", [sys.executable, "-c", f"{build}\nos._exit(1)"])
    monkeypatch.setattr(steps, "PIPED_EVERY_S", 0.02)
    with pytest.raises(steps.SetupError, match=r"failed:\n  b.c:1: error: no such thing"):
        steps.pip("Building", [], tmp_path / "log")
    assert "25% compiled" in capsys.readouterr().err
    assert how_far("[  9%] Building\n[ 10%] Built") == ", 10% compiled"


def test_the_link_to_a_checkout_reads_the_same_in_any_code_page(tmp_path, monkeypatch):
    root, link = tmp_path / "Zoë's 张", tmp_path / "_ggufprobe.pth"
    link.write_text(str(root), "utf-8")
    escape_link(tmp_path, root)
    assert link.read_bytes().isascii()
    monkeypatch.setattr(sys, "path", [])
    site.addsitedir(str(tmp_path))
    assert str(root) in sys.path


def test_the_installer_needs_only_the_standard_library():
    path = os.pathsep.join([str(ROOT / "scripts"), str(ROOT)])
    subprocess.run(
        [sys.executable, "-S", "-c", "import installer.__main__"], env={**os.environ, "PYTHONPATH": path}, check=True
    )
