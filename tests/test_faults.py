import contextlib
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest
from tiny_models import write_model

import ggufprobe
from ggufprobe import ResourceError, compare
from ggufprobe.engine import worker
from ggufprobe.engine.library import VERSION
from ggufprobe.examples import chat
from ggufprobe.running.workers import Workers

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="uses POSIX signals and limits")
PHASES = ["Sizing", "Loading [^,]*$", "Timing pp", "Timing tg", "Odds", "Answers", "Drift", "KL"]
COMMAND = [sys.executable, "-m", "ggufprobe"]
GIVE_UP_S = 60


def sabotaged(monkeypatch, files, victim, phase, signal_name):
    """Runs `compare`, and signals one file's worker as a phase begins."""
    runs = []
    monkeypatch.setattr(Workers, "__enter__", lambda workers: runs.append(workers) or workers)
    monkeypatch.setattr(worker, "IDLE_LIMIT_S", 1)

    def strike(event):
        if runs and re.match(phase, event.text):
            runs.pop().of(files[victim].name).process.send_signal(getattr(signal, signal_name))

    return compare(*files, time=0.01, threads=1, progress=strike)


@pytest.mark.parametrize(
    ("phase", "signal_name", "cause"),
    [
        *((phase, "SIGKILL", "killed") for phase in PHASES),
        *((phase, "SIGABRT", "SIGABRT") for phase in ("Sizing", "KL")),
        *((phase, "SIGSTOP", "hung") for phase in ("Timing tg", "Answers")),
    ],
)
def test_a_failed_worker_costs_its_own_file_only(tiny, monkeypatch, phase, signal_name, cause):
    record = sabotaged(monkeypatch, [tiny.F16, tiny.Q4_0, tiny.Q8_0], 1, phase, signal_name)
    _, failed, other = record.models
    assert record.status == "partial"
    assert cause in failed.error
    assert cause in ggufprobe.to_text(record)
    assert other.error is None
    assert all([other.quality.kld, other.quality.odds, other.quality.answers, other.quality.drift])
    assert all(row.tokens_per_s for row in other.speed)
    assert not psutil.Process().children()


@pytest.mark.parametrize("phase", ["Sizing", "Timing tg", "KL"])
def test_without_the_reference_the_others_keep_what_needs_none(tiny, monkeypatch, phase):
    record = sabotaged(monkeypatch, [tiny.F16, tiny.Q8_0], 0, phase, "SIGKILL")
    other = record.models[1]
    assert other.memory.peak_rss_bytes and other.speed[1].tokens_per_s and other.quality.answers.right is not None
    assert (other.error, other.quality.kld, record.recommendation.name) == (None, None, None)
    assert "killed" in ggufprobe.to_text(record, "html")


def test_non_finite_logits_fail_that_file_with_status_3(tiny, tmp_path, cli):
    damaged = write_model(tmp_path / "damaged.gguf", poison=float("nan"))
    done = cli("compare", tiny.F16, damaged, tiny.Q8_0, "--only", "kld", "--json", status=3)
    _, failed, other = json.loads(done.stdout)["models"]
    assert "non-finite" in failed["error"]
    assert other["quality"]["kld"]


def first_on_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


def wait_until(condition):
    deadline = time.monotonic() + GIVE_UP_S
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.parametrize(("signal_name", "status"), [("SIGINT", 130), ("SIGTERM", 130), ("SIGKILL", -9)])
def test_an_interrupted_run_keeps_what_it_finished_and_leaves_nothing(tiny, tmp_path, signal_name, status):
    (tmp_path / "text.txt").write_text("A text that takes minutes to score. " * 100_000)
    (tmp_path / "tmp").mkdir()
    arguments = ["compare", tiny.F16, tiny.Q8_0, "--text", tmp_path / "text.txt", "--tokens", "all", "--time", "1"]
    environment = {**os.environ, "TMPDIR": str(tmp_path / "tmp")}
    # A shell's background job ignores SIGINT, and its children would inherit that.
    listen = functools.partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with psutil.Popen([*COMMAND, *arguments], env=environment, stdout=subprocess.DEVNULL, preexec_fn=listen) as parent:
        try:
            wait_until(lambda: len(list(tmp_path.glob("cache/results/*"))) > 1)  # the reference's checksum comes first
            workers = parent.children()
        finally:
            parent.send_signal(getattr(signal, signal_name))
        assert parent.wait(GIVE_UP_S) == status
    assert len(workers) >= 2
    wait_until(lambda: not any(map(running, workers)))
    record = ggufprobe.read_record(next(tmp_path.glob("data/runs/2*.json")))
    assert record.status == "partial"
    assert record.models[1].speed[1].tokens_per_s
    assert not list((tmp_path / "tmp").iterdir())
    assert signal_name == "SIGKILL" or not list(tmp_path.glob("cache/**/*.partial"))


def with_file_size_limit(*arguments):
    """A write past the limit fails, as on a full disk."""
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    return subprocess.run([*COMMAND, *arguments], preexec_fn=limit, capture_output=True, text=True)


def test_a_cache_on_a_full_disk_costs_only_reuse(tiny, tmp_path):
    assert with_file_size_limit("compare", tiny.F16, tiny.Q8_0, "--only", "kld").stdout.startswith("Run Q8_0")
    assert not list((tmp_path / "cache").rglob("*.partial"))


def test_a_disk_that_fills_gives_one_error_and_nothing_to_trust(tiny, tmp_path):
    done = with_file_size_limit("compare", tiny.F16, "--formats", "Q8_0", "--only", "kld")
    assert done.returncode == 2
    assert "Free some space" in done.stderr
    assert not list((tmp_path / "cache").rglob("*gguf*"))


def test_too_little_disk_is_found_before_a_format_is_made(tiny, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(ResourceError, match=r"The files need .* 1.00 kB is free"):
        compare(tiny.F16, formats="Q8_0")


def test_folders_that_cannot_be_written_cost_only_what_must_be_kept(tiny, tmp_path, cli):
    for name in "cache", "data":
        (tmp_path / name).write_text("a file in the folder's place")
    done = cli("compare", tiny.F16, tiny.Q8_0, "--only", "kld")
    assert done.stdout.startswith("Run Q8_0")
    assert "not being saved" in done.stderr
    assert "GGUFPROBE_CACHE" in cli("compare", tiny.F16, "--formats", "Q8_0", status=2).stderr


def test_two_runs_share_the_cache(tiny, tmp_path):
    command = [*COMMAND, "compare", tiny.F16, "--formats", "Q8_0,Q4_K_M", "--only", "kld", "--json", "-t", "1"]
    runs = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    first, second = (
        [each["quality"]["kld"] for each in json.loads(run.communicate()[0])["models"][1:]] for run in runs
    )
    assert first == second
    assert len(list((tmp_path / "cache").rglob("*gguf*"))) == 2


@pytest.mark.parametrize(
    ("engine", "cause"),
    [
        ("raise ImportError('No module named llama_cpp')", "does not load"),
        ("__version__ = '0.2.0'", "0.2.0 is installed"),
        ("import signal; signal.raise_signal(signal.SIGILL)", "another processor"),
    ],
    ids=["missing", "other version", "other processor"],
)
def test_a_broken_engine_says_how_to_mend_it_and_the_rest_works(tiny, tmp_path, cli, engine, cause):
    (tmp_path / "llama_cpp.py").write_text(engine)
    broken = {"PYTHONPATH": first_on_path(tmp_path)}
    for command in ["bench"], ["fit"], ["compare", tiny.Q8_0]:
        message = cli(*command, tiny.F16, env=broken, status=2).stderr
        assert cause in message and "pip install" in message
    cli("inspect", tiny.F16, "--save", tmp_path / "r.json", env=broken)
    assert "llama" in cli("report", tmp_path / "r.json", env=broken).stdout


def test_a_python_error_in_a_worker_shows_its_traceback_and_blames_no_file(tiny, tmp_path):
    (tmp_path / "llama_cpp.py").write_text(f"__version__ = {VERSION!r}\ndef llama_log_set(*_): return 1 / 0")
    environment = {**os.environ, "PYTHONPATH": first_on_path(tmp_path)}
    done = subprocess.run([*COMMAND, "bench", tiny.F16], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (70, "")
    assert all(words in done.stderr for words in ["bug in ggufprobe", "in llama_log_set", "ZeroDivisionError"])


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ 9 ** (9 ** 9) }}",
        "{% if %}",
        "{{ messages.__class__.__mro__[1].__subclasses__() }}",
    ],
    ids=["endless", "huge", "broken", "escaping"],
)
def test_a_bad_template_cannot_stall_the_run(tiny, tmp_path, monkeypatch, template):
    monkeypatch.setattr(chat, "LIMIT_S", 1)
    entry = compare(tiny.F16, write_model(tmp_path / "m.gguf", template=template), only="answers").models[1]
    assert entry.quality.answers.chat_template is False
    assert "asked raw" in entry.notes[0]
