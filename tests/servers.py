"""Local RPC servers under a memory limit. The engine takes them for GPUs, and they really run out."""

import queue
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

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


@contextmanager
def far_away(address, delay_s):
    """Yields the address of a relay that holds back whatever is sent to the server."""

    def accept():
        with suppress(OSError):
            while True:
                client, server = listener.accept()[0], socket.create_connection(address.split(":"))
                _relay(client, server, delay_s)
                _relay(server, client, 0)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def _relay(source, target, delay_s):
    target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    underway = queue.SimpleQueue()

    def receive():
        with suppress(OSError):
            while data := source.recv(2**20):
                underway.put((time.monotonic() + delay_s, data))
        underway.put(None)

    def deliver():
        with suppress(OSError), target:
            for due, data in iter(underway.get, None):
                time.sleep(max(0, due - time.monotonic()))
                target.sendall(data)
            target.shutdown(socket.SHUT_RDWR)

    for work in receive, deliver:
        threading.Thread(target=work, daemon=True).start()
