"""The manual's examples run, on tiny models under the names that it uses."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from made_records import bench

import ggufprobe
from ggufprobe.cli.main import COMMANDS, commands

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    pattern = rf"^```{language}\n(.*?)^```"
    return [block for page in PAGES for block in re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)]


def examples_in(text):
    return [line.partition("  #")[0].strip() for line in re.findall(r"^(?:  )?(ggufprobe .*)", text, re.MULTILINE)]


def examples_of(name):
    return re.findall(r"^ +(ggufprobe .*)", commands.get_command(None, name).help, re.MULTILINE)


EXAMPLES = sorted(
    {line for block in blocks("sh") if "ssh" not in block for line in examples_in(block)}
    | {line for name in COMMANDS for line in examples_of(name)}
)


@pytest.fixture
def desk(tiny, tmp_path, monkeypatch):
    folder = tmp_path / "desk"
    for name in "models", "reruns", "smol":
        (folder / name).mkdir(parents=True)
    monkeypatch.chdir(folder)
    for name, source in {"-F16": tiny.F16, "-Q8_0": tiny.Q8_0, "-Q4_K_M": tiny.Q4_0, "": tiny.Q8_0}.items():
        shutil.copy(shutil.copy(source, f"model{name}.gguf"), "models")
    shutil.copy(tiny.Q4_0, "smol/SmolLM2-135M-Instruct-Q4_K_M.gguf")
    Path("mine.csv").write_text("prompt,expected\nWhat is 2 + 2?,4\n")
    Path("prompts.txt").write_text("Once upon a\n")
    Path("notes.txt").write_text("A text that is long enough for a few windows. " * 20)
    for name in "run", "a", "b", "new", "laptop", "server", "reruns/1", "reruns/2":
        ggufprobe.save(bench(50), f"{name}.json")


@pytest.mark.parametrize("example", EXAMPLES)
def test_a_command_example_runs(example, desk, cli):
    name, *arguments = shlex.split(example)[1:]
    if (
        name in ("demo", "serve") or "hf:" in example or "--rpc" in example
    ):  # these need the network: only their options are checked
        assert commands.get_command(None, name).make_context(name, arguments).params
    else:
        # More threads than cores can take minutes, and say nothing about the example.
        assert cli(name, *(word.replace("1-8*2", "1-2*2") for word in arguments)).stdout


def test_the_python_examples_run(desk, capsys):
    exec("\n".join(blocks("python")), {})
    assert "Run Q8_0" in capsys.readouterr().out
    assert Path("compare.html").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_every_help_has_an_example(name):
    assert examples_of(name)


def test_the_command_reference_is_current():
    made = subprocess.check_output([sys.executable, ROOT / "scripts" / "document-commands"], text=True)
    assert made == (ROOT / "docs" / "commands.md").read_text(), "Run: scripts/document-commands > docs/commands.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text("utf-8"), re.MULTILINE)
        assert anchor in ["", *(re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings)]


@pytest.mark.parametrize(
    ("typed", "offered"), [("be", "plain,bench"), ("compare --max-k", "plain,--max-kld"), ("inspect mo", "file,mo")]
)
def test_shell_completion(typed, offered):
    asked = {"COMP_WORDS": f"ggufprobe {typed}", "COMP_CWORD": str(len(typed.split()))}
    environment = {**os.environ, **asked, "_GGUFPROBE_COMPLETE": "bash_complete"}
    assert subprocess.check_output([sys.executable, "-m", "ggufprobe"], env=environment, text=True).split() == [offered]
