"""Makes .venv, and has its Python install the engine and ggufprobe there. Every shell's scripts begin with this.

It keeps to what an old Python can run, so that one gets as far as the message.
"""

import os
import subprocess
import sys
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parent
VENV = SCRIPTS.parent / ".venv"
PROGRAMS = VENV / ("Scripts" if os.name == "nt" else "bin")
PYTHON = PROGRAMS / ("python.exe" if os.name == "nt" else "python")
OLDEST_PYTHON = (3, 11)


def refuse(message):
    print(message, file=sys.stderr)
    sys.exit(2)


def main():
    if not (PYTHON.exists() and any(PROGRAMS.glob("pip*"))):
        if sys.version_info < OLDEST_PYTHON:
            refuse("ggufprobe needs Python 3.11 or later. Set PYTHON to one, such as PYTHON=python3.12.")
        orphaned = PYTHON.is_symlink() and not PYTHON.exists()  # the Python that made it is gone
        command = [sys.executable, "-m", "venv", str(VENV), *(["--clear"] if orphaned else [])]
        if subprocess.call(command, stdout=sys.stderr):
            refuse("Cannot make .venv. On Debian and Ubuntu, install the package python3-venv first.")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(SCRIPTS), str(SCRIPTS.parent)])}
    sys.exit(subprocess.call([str(PYTHON), "-P", "-m", "installer"], env=environment))


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
