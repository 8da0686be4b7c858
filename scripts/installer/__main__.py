"""Installs whatever is missing or out of date, and is silent when nothing is."""

import json
import os
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

from installer import engine
from installer.steps import SetupError, pip, say

ROOT = Path(__file__).resolve().parents[2]
VENV = Path(sys.prefix)


def install() -> None:
    project, installed = (ROOT / "pyproject.toml").read_bytes(), VENV / "installed.toml"
    requirements = tomllib.loads(project.decode())["project"]["dependencies"]
    (version,) = (line.partition("==")[2] for line in requirements if line.startswith(engine.PACKAGE))
    if engine.install(version, VENV) or not installed.exists() or installed.read_bytes() != project:
        installed.unlink(missing_ok=True)
        pip("Installing ggufprobe and its libraries", ["--editable", f"{ROOT}[dev]"], VENV / "libraries.log")
        escape_link(Path(sysconfig.get_path("purelib")), ROOT)
        installed.write_bytes(project)
        say(try_engine())


def escape_link(packages: Path, root: Path) -> None:
    """The link to the checkout is written in UTF-8, and on Windows Python 3.11 reads it in the system's code page."""
    if not str(root).isascii():
        for link in packages.glob("*ggufprobe*.pth"):
            link.write_text(f"import sys; sys.path.append({str(root)!a})\n")


def try_engine() -> str:
    """What the engine really finds, which a successful build does not tell."""
    command = [sys.executable, "-P", "-m", "ggufprobe", "machine", "-t", "1", "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode:
        return "ggufprobe is installed, but `ggufprobe machine` fails."
    record = json.loads(done.stdout)
    if not (found := record["machine"].get("engine")):
        return " ".join(record["notes"])
    devices = [f"{device['name']} ({device['description']})" for device in found.get("devices", [])]
    sentences = [f"The engine loads, and runs on {', '.join(devices) or 'the CPU'}."]
    backends = engine.installed_backends()
    if not devices and backends & engine.GPU_BACKENDS:
        sentences.append("It was built for a GPU, and finds none: check the GPU's driver.")
    if "rpc" not in backends:
        sentences.append("This build has no RPC, so --rpc and `ggufprobe serve` will not work.")
    return " ".join(sentences)


if __name__ == "__main__":
    os.environ.pop("PYTHONPATH", None)  # the installer's own, which must not reach what it builds and tries
    try:
        install()
    except SetupError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
