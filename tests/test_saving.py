"""Nothing is lost: not an input to an output, and not a run to a stream or a terminal that went away."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import click
import pytest
from made_records import bench

import ggufprobe
from ggufprobe.base.errors import InputError
from ggufprobe.cli.overwriting import check_files
from ggufprobe.records.store import SavedRun

COMMAND = [sys.executable, "-m", "ggufprobe"]
posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX links, descriptors or signals")


@click.command()
@click.argument("models", nargs=-1)
@click.option("--extra", multiple=True)
@click.option("--save-something")
@click.option("--out")
def new_command(**_):
    """One that the check has never heard of."""


def check(*arguments):
    check_files(new_command.make_context("new", list(map(str, arguments))))


@pytest.fixture
def folder(tmp_path, monkeypatch, tiny):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "models" / "deep").mkdir(parents=True)
    shutil.copy(tiny.Q8_0, "models/deep/a.gguf")
    (tmp_path / "mine.csv").write_text("prompt\nHello\n")
    return tmp_path


@posix
@pytest.mark.parametrize("output", ["mine.csv", "models/../mine.csv", "~/mine.csv", "soft.csv", "hard.csv"])
@pytest.mark.parametrize("given", ["mine.csv", "soft.csv", "other.csv,mine.csv"])
def test_an_input_is_safe_under_any_name_and_option(folder, given, output):
    (folder / "soft.csv").symlink_to("mine.csv")
    (folder / "hard.csv").hardlink_to("mine.csv")
    with pytest.raises(InputError, match=r"--save-something .* would overwrite"):
        check("--extra", given, "--save-something", output)


def test_a_model_in_a_folder_is_safe_and_a_report_beside_it_may_be_replaced(folder):
    with pytest.raises(InputError, match="would overwrite"):
        check("models", "--out", "models/deep/a.gguf")
    check("mine.csv", "--out", "models/deep/a.gguf")
    (folder / "models" / "run.json").write_text("{}")
    check("models", "--save-something", "models/run.json")


def test_two_outputs_cannot_share_a_file(folder):
    with pytest.raises(InputError, match="are one file"):
        check("--out", "new.gguf", "--save-something", folder / "models" / ".." / "new.gguf")


def test_a_model_is_never_saved_over(folder):
    shutil.copy("models/deep/a.gguf", "model.json")
    with pytest.raises(InputError, match="GGUF file"):
        ggufprobe.save(bench(1), "model.json")


def test_the_examples_are_refused_as_a_target_before_any_work(cli, tiny, folder):
    done = cli("compare", tiny.F16, tiny.Q8_0, "--examples", "mine.csv", "--save", folder / "mine.csv", status=2)
    assert "would overwrite mine.csv" in done.stderr
    assert (folder / "mine.csv").read_text() == "prompt\nHello\n"
    assert not (folder / "data").exists()


@pytest.mark.parametrize("named_as", ["a saved run", "a folder", "a baseline"])
def test_a_record_that_report_reads_is_safe(cli, tmp_path, named_as):
    run = SavedRun(bench(50))
    run.update()
    ggufprobe.save(bench(60), tmp_path / "new.json")
    given = {"a saved run": [run.path.stem], "a folder": [run.path.parent], "a baseline": ["--baseline", run.path]}
    done = cli("report", tmp_path / "new.json", *given[named_as], "--save", run.path, status=2)
    assert "would overwrite" in done.stderr
    assert ggufprobe.read_record(run.path) == run.record


def test_one_failed_save_does_not_skip_the_others(cli, tmp_path):
    done = cli("formats", "--save", tmp_path / "none.svg", "--save", tmp_path / "page.html", status=2)
    assert "has no chart" in done.stderr
    assert "Q4_K" in done.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["page.html"]


def test_a_saved_partial_record_is_shown_without_failing(cli, tmp_path):
    record = bench(50)
    record.status = "partial"
    ggufprobe.save(record, tmp_path / "r.json")
    assert "small-Q8_0" in cli("report", tmp_path / "r.json").stdout


@pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full")
@pytest.mark.parametrize(
    ("redirection", "status"), [(">&- 2>&- <&-", 0), (">&3 2>&3", 0), ("2>/dev/full", 0), (">/dev/full 2>&1", 2)]
)
def test_a_run_is_saved_whatever_became_of_its_streams(tiny, tmp_path, redirection, status):
    reader, writer = os.pipe()
    os.close(reader)
    arguments = ["bench", tiny.Q8_0, "-p", "0", "-n", "4", "-r", "1", "-t", "1", "--save", tmp_path / "r.json"]
    done = subprocess.run(["sh", "-c", f'"$@" 3>&1 {redirection}', "sh", *COMMAND, *arguments], stdout=writer)
    os.close(writer)
    assert done.returncode == status
    for path in tmp_path / "r.json", *(tmp_path / "data" / "runs").iterdir():
        assert ggufprobe.read_record(path).status == "done"


@pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full")
def test_any_output_that_was_cut_short_is_an_error():
    done = subprocess.run(["sh", "-c", '"$@" >/dev/full', "sh", *COMMAND, "--help"], capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith("Error: Cannot write the output")) == (2, True)


@posix
def test_a_hang_up_saves_the_run_in_every_format(tiny, tmp_path):
    saves = ["--save", tmp_path / "r.html", "--save", tmp_path / "r.json"]
    with subprocess.Popen(
        [*COMMAND, "bench", tiny.Q8_0, "-p", "0", "-n", "1,4000", "-t", "1", "-r", "1", *saves],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # the tests may run under nohup
    ) as process:
        while process.poll() is None:  # again and again, as both a shell and the kernel send it
            if list(tmp_path.glob("data/runs/2*.json")):
                process.send_signal(signal.SIGHUP)
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
    assert process.returncode == 130
    assert ggufprobe.read_record(tmp_path / "r.json").status == "partial"
    assert "tiny-Q8_0" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert not list(tmp_path.rglob("*.partial"))
