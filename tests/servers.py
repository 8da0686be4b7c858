"""Local RPC servers under a memory limit. The engine takes them for GPUs, and they really run out."""

import re
import subprocess
import sys
from contextlib import contextmanager

import pytest


@contextmanager
def serving(memory):
    """Yields the server's process, with its `address`. Skips the test on an engine that has no RPC."""
    command = [sys.executable, "-m", "ggufprobe", "serve", "--port", "0", "-t", "1", "-dev", "CPU", "--memory", memory]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        try:
            line = process.stdout.readline()
            if "has no RPC" in line:
                pytest.skip("this build of the engine has no RPC")
            assert line.startswith("Lending"), line
            process.address = re.search(r"127\.0\.0\.1:\d+", line)[0]
            yield process
        finally:
            process.kill()
