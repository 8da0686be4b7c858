"""Everything that differs between Linux, macOS and Windows."""

import ctypes
import mmap
import os
import platform
import signal
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import psutil

CPUS = Path("/sys/devices/system/cpu")
WINDOWS_FIRST_FAULT = 0xC0000000
WINDOWS_FAULTS = {0xC000001D: "SIGILL", 0xC0000005: "SIGSEGV", 0xC0000409: "SIGABRT"}  # by their names elsewhere


class Resident(NamedTuple):
    total_bytes: int
    file_backed_bytes: int | None


def allowed_processors() -> list[int]:
    if sys.platform == "darwin":
        return list(range(psutil.cpu_count() or 1))
    return psutil.Process().cpu_affinity()


def physical_cores_allowed() -> int:
    """Efficiency cores are left out where the system names them, as llama.cpp does: they hold the others back."""
    allowed = allowed_processors()
    if sys.platform == "darwin" and (performance := _sysctl_number("hw.perflevel0.physicalcpu")):
        return performance
    if sys.platform == "linux":
        with suppress(OSError):
            allowed = [cpu for cpu in allowed if cpu in _cpu_list(Path("/sys/devices/cpu_core/cpus"))] or allowed
        with suppress(OSError):
            return len({(CPUS / f"cpu{cpu}/topology/thread_siblings_list").read_text() for cpu in allowed})
    return min(len(allowed), psutil.cpu_count(logical=False) or len(allowed))


def _cpu_list(path: Path) -> set[int]:
    spans = [span.split("-") for span in path.read_text().strip().split(",") if span]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}


def processor_name() -> str | None:
    if sys.platform == "darwin":
        return _sysctl("machdep.cpu.brand_string").rstrip(b"\0").decode() or None
    if sys.platform == "win32":
        import winreg

        key = r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        with suppress(OSError), winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, key) as processor:
            return str(winreg.QueryValueEx(processor, "ProcessorNameString")[0]).strip()
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return os.environ.get("PROCESSOR_IDENTIFIER") or platform.machine() or None


def cache_sizes() -> dict[str, int]:
    """Data caches by level, summed over the processors that this process may use. Empty when unknown."""
    if sys.platform == "darwin":
        names = {"L1": "hw.l1dcachesize", "L2": "hw.l2cachesize", "L3": "hw.l3cachesize"}
        return {level: size for level, name in names.items() if (size := _sysctl_number(name))}
    caches = {}
    for cpu in allowed_processors():
        for index in CPUS.glob(f"cpu{cpu}/cache/index*"):
            with suppress(OSError, ValueError):
                level, kind, shared, size = (
                    (index / name).read_text().strip() for name in ("level", "type", "shared_cpu_list", "size")
                )
                if kind != "Instruction":
                    caches[f"L{level}", shared] = int(size.removesuffix("K")) * 1024
    totals: Counter[str] = Counter()
    for (level, _), count in sorted(caches.items()):
        totals[level] += count
    return dict(totals)


def available_bytes() -> int:
    """Memory that the system would give a model."""
    memory = psutil.virtual_memory()
    if sys.platform == "darwin":
        # psutil counts only free and inactive pages there, but macOS also drops or compresses active ones. llama.cpp
        # takes all of the RAM as free. Wired pages are the part that cannot be had.
        return memory.total - memory.wired
    return memory.available


def _sysctl(name: str) -> bytes:
    value, length = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
    failed = ctypes.CDLL(None).sysctlbyname(name.encode(), value, ctypes.byref(length), None, ctypes.c_size_t(0))
    return b"" if failed else value.raw[: length.value]


def _sysctl_number(name: str) -> int:
    return int.from_bytes(_sysctl(name), sys.byteorder)


def resident(process: psutil.Process) -> Resident:
    info = process.memory_info()
    return Resident(info.rss, getattr(info, "shared", None))  # only Linux tells the file-backed part


def peak_resident_bytes(process: psutil.Process) -> int | None:
    """The kernel's own high-water mark, which no sampling can miss. `ru_maxrss` would be inherited from the parent."""
    if sys.platform == "win32":
        return process.memory_info().peak_wset
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_text(errors="replace").splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    return None


def major_faults() -> int | None:
    """Pages that this process has had to read from disk. Windows does not count them apart."""
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_majflt


def crash_quietly() -> None:
    """An engine abort would otherwise write the whole model to disk, or on Windows wait behind a dialog."""
    if sys.platform == "win32":
        import msvcrt

        msvcrt.SetErrorMode(msvcrt.SEM_FAILCRITICALERRORS | msvcrt.SEM_NOGPFAULTERRORBOX)
    else:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def interpreter() -> tuple[str, dict[str, str]]:
    """The program and the variables that start this Python as one process, whose id is the child's own."""
    if sys.platform == "win32" and sys.prefix != sys.base_prefix:
        # There, a virtual environment's python.exe only launches the real one. multiprocessing skips it in this way.
        return getattr(sys, "_base_executable", sys.executable), {"__PYVENV_LAUNCHER__": sys.executable}
    return sys.executable, {}


def child_options() -> dict[str, Any]:
    """Popen options for a child that Ctrl-C does not reach."""
    if sys.platform == "win32":
        import subprocess

        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"process_group": 0}


def extend_sparse(file: IO[bytes], length: int) -> None:
    """Lengthens a file with a hole that takes no disk space."""
    file.flush()
    if sys.platform == "win32":
        import msvcrt

        set_sparse, handle = 0x900C4, ctypes.c_void_p(msvcrt.get_osfhandle(file.fileno()))
        returned = ctypes.byref(ctypes.c_ulong())
        if not ctypes.windll.kernel32.DeviceIoControl(handle, set_sparse, None, 0, None, 0, returned, None):
            raise ctypes.WinError()
        file.seek(length - 1)  # truncate() would write the zeros out
        file.write(b"\0")
    else:
        file.truncate(length)


def takes_colour(stream: IO[str]) -> bool:
    """Whether a stream is a terminal that obeys escape codes. Windows' own console must be asked to."""
    if not stream.isatty():
        return False
    if sys.platform == "win32":
        import msvcrt

        console, mode = ctypes.c_void_p(msvcrt.get_osfhandle(stream.fileno())), ctypes.c_ulong()
        kernel, escape_codes = ctypes.windll.kernel32, 0x4  # ENABLE_VIRTUAL_TERMINAL_PROCESSING
        is_console = kernel.GetConsoleMode(console, ctypes.byref(mode))  # NUL passes for a terminal too
        return bool(is_console and kernel.SetConsoleMode(console, mode.value | escape_codes))
    return True


def library_names(stem: str) -> list[str]:
    if sys.platform == "win32":
        return [f"{stem}.dll", f"lib{stem}.dll"]
    return [f"lib{stem}.dylib", f"lib{stem}.so"]


def ending(returncode: int) -> str:
    """How a child ended: a signal's name, or its exit status."""
    if returncode >= WINDOWS_FIRST_FAULT:
        return WINDOWS_FAULTS.get(returncode, f"exception 0x{returncode:X}")
    with suppress(ValueError):
        return signal.Signals(-returncode).name
    return f"exit status {returncode}"


def native_fault(error: BaseException) -> str | None:
    """The `ending` that an error stands for. On Windows, ctypes turns a crash of the called code into an OSError."""
    if not isinstance(error, OSError):
        return None
    if str(error).startswith("exception: "):  # ctypes words the commonest faults itself, and gives them no code
        return "SIGILL" if "instruction" in str(error) else "SIGSEGV"
    code = (getattr(error, "winerror", None) or 0) % 2**32
    return ending(code) if code >= WINDOWS_FIRST_FAULT else None


def swapped_in_bytes() -> int:
    """Since the system started. Only Linux counts swap apart from ordinary reads of mapped files."""
    with suppress(OSError):
        words = Path("/proc/vmstat").read_text().split()
        return int(dict(zip(words[::2], words[1::2], strict=True)).get("pswpin", 0)) * mmap.PAGESIZE
    return 0
