import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings
from tiny_models import Type, write_model

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def own_folders(tmp_path, monkeypatch):
    """No test touches the user's cache or saved runs."""
    monkeypatch.setenv("GGUFPROBE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("GGUFPROBE_DATA", str(tmp_path / "data"))


@pytest.fixture
def cli():
    """Runs the command as a user would, and checks its exit status."""

    def run(*arguments, status=0, env=None, cwd=None):
        done = subprocess.run(
            [sys.executable, "-m", "ggufprobe", *map(str, arguments)],
            capture_output=True,
            encoding="utf-8",
            env={**os.environ, "PYTHONUTF8": "1", **(env or {})},
            cwd=cwd,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """One tiny model in three formats, and a copy of the most precise."""
    folder = tmp_path_factory.mktemp("tiny")
    files = {
        kind.name: write_model(folder / f"tiny-{kind.name}.gguf", kind) for kind in (Type.F16, Type.Q8_0, Type.Q4_0)
    }
    return SimpleNamespace(**files, copy=Path(shutil.copy(files["F16"], folder / "tiny-copy.gguf")))


@pytest.fixture(scope="session")
def calibration(tmp_path_factory):
    """A short text to calibrate on: two chunks of a tiny model's tokens."""
    path = tmp_path_factory.mktemp("calibration") / "sums.txt"
    path.write_text("".join(f"{number}*{number + 7}={number * (number + 7)};" for number in range(110)))
    return path


@pytest.fixture(scope="session")
def dense(tmp_path_factory):
    """9.8 MB, with enough layers to split between devices."""
    return write_model(tmp_path_factory.mktemp("dense") / "dense.gguf", layers=12)


@pytest.fixture(scope="session")
def mixture(tmp_path_factory):
    """14.5 MB, most of it experts."""
    return write_model(tmp_path_factory.mktemp("mixture") / "mixture.gguf", layers=4, experts=8)
