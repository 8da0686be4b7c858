"""What differs between systems, with psutil and the system's files made up."""

import ctypes
import io
import sys
from types import SimpleNamespace

import psutil
import pytest

from ggufprobe.host import cgroups, facts, gpus, system

GIB = 2**30


def test_a_mac_offers_all_the_memory_that_it_can_free(monkeypatch):
    busy = SimpleNamespace(total=16 * GIB, available=4 * GIB, wired=2 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: busy)
    monkeypatch.setattr(cgroups, "memory_limits", list)
    for platform, expected in {"darwin": 14 * GIB, "linux": 4 * GIB, "win32": 4 * GIB}.items():
        monkeypatch.setattr(sys, "platform", platform)
        assert facts.available_bytes() == expected


def test_a_mac_computes_on_its_performance_cores(monkeypatch):
    answers = {"hw.perflevel0.physicalcpu": (6).to_bytes(4, sys.byteorder), "machdep.cpu.brand_string": b"Apple M2\0"}
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(system, "_sysctl", lambda name: answers.get(name, b""))
    assert (system.physical_cores_allowed(), system.processor_name(), system.cache_sizes()) == (6, "Apple M2", {})


def test_a_card_counts_only_if_this_process_has_its_device(tmp_path, monkeypatch):
    for card, vendor in {"renderD128": "0x1002", "renderD129": "0x8086", "renderD130": "0x1af4"}.items():
        (tmp_path / "sys" / card / "device").mkdir(parents=True)
        (tmp_path / "sys" / card / "device/vendor").write_text(f"{vendor}\n")
    for device in "renderD128", "renderD130", "nvidiactl":
        (tmp_path / device).touch()
    monkeypatch.setattr(gpus, "CARDS", tmp_path / "sys")
    monkeypatch.setattr(gpus, "OPEN_CARDS", tmp_path)
    monkeypatch.setattr(gpus, "NVIDIA_ON_LINUX", [tmp_path / "nvidiactl"])
    monkeypatch.setattr(sys, "platform", "linux")
    assert gpus.gpu_vendors() == ["AMD", "NVIDIA"]


@pytest.mark.parametrize(("status", "ending"), [(0xC000001D, "SIGILL"), (0xC0000409, "SIGABRT"), (3, "exit status 3")])
def test_a_windows_exit_status_is_named_as_elsewhere(status, ending):
    assert system.ending(status) == ending


def test_an_ordinary_oserror_is_no_crash(tmp_path):
    with pytest.raises(OSError) as raised:
        (tmp_path / "absent").read_bytes()
    assert system.native_fault(raised.value) is None


def test_only_a_terminal_takes_colour():
    assert not system.takes_colour(io.StringIO())


@pytest.mark.parametrize("willing", [True, False], ids=["Windows 10", "legacy console"])
def test_a_windows_console_gets_colour_only_once_it_obeys_escape_codes(monkeypatch, willing):
    asked = []

    def get_mode(_, mode):
        mode._obj.value = 3
        return 1

    kernel = SimpleNamespace(GetConsoleMode=get_mode, SetConsoleMode=lambda _, mode: asked.append(mode) or willing)
    monkeypatch.setattr(ctypes, "windll", SimpleNamespace(kernel32=kernel), raising=False)
    monkeypatch.setitem(sys.modules, "msvcrt", SimpleNamespace(get_osfhandle=int))
    monkeypatch.setattr(sys, "platform", "win32")
    assert system.takes_colour(SimpleNamespace(isatty=lambda: True, fileno=lambda: 1)) is willing
    assert asked == [7]
