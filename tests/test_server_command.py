import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from gguf_files import LLAMA, write

from ggufprobe.base.shell import quoted, quoted_path
from ggufprobe.header.model_file import read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.memory.server_command import server_command
from ggufprobe.records.settings import Settings

SHELLS = [name for name in (["pwsh"] if sys.platform == "win32" else ["bash", "zsh"]) if shutil.which(name)]
AWKWARD = ["plain.gguf", "two words", "it's", "a$b`c", "it's $5!", "a,b;c&d", "modèle (1)", "curly\u2019s", "tab\there"]


def as_read_by(shell, words):
    """The words that a program gets when the line is pasted."""
    script = f'& {{ $args -join "`n" }} {words}' if shell == "pwsh" else f"printf '%s\\n' {words}"
    if shell == "pwsh":
        script = f"[Console]::OutputEncoding = [Text.UTF8Encoding]::new(); {script}"
    return subprocess.run([shell, "-c", script], capture_output=True, encoding="utf-8", check=True).stdout.splitlines()


@pytest.mark.parametrize("shell", SHELLS)
def test_words_and_paths_survive_a_paste_and_name_no_user(shell):
    user = psutil.Process().username().rpartition("\\")[2]
    paths = [folder / name for folder in (Path.home() / "my models", Path("/media", user), Path()) for name in AWKWARD]
    line = " ".join([*map(quoted, AWKWARD), *map(quoted_path, paths)])
    read = as_read_by(shell, line)
    assert read[: len(AWKWARD)] == AWKWARD
    assert list(map(Path, read[len(AWKWARD) :])) == paths
    assert line.isprintable()
    assert Path.home().as_posix() not in line and f"/{user}/" not in line


def test_a_relative_path_is_not_taken_for_a_flag_or_a_home():
    assert [quoted_path(Path(name)) for name in ("-m.gguf", "~m.gguf")] == ["./-m.gguf", "'./~m.gguf'"]


def test_the_line_has_the_path_and_what_differs_from_the_servers_defaults(tiny, monkeypatch):
    monkeypatch.chdir(tiny.F16.parent)
    file = read_model(LocalFile(Path(tiny.F16.name)))
    settings = Settings(context=8192, threads=3, gpu_layers=0, cache_type_k="q8_0", mmap=False)
    assert server_command(file, settings, has_gpu=True) == (
        "llama-server -m tiny-F16.gguf -c 8192 -t 3 -ngl 0 -ctk q8_0 --parallel 1 --load-mode none"
    )
    assert "-ngl" not in server_command(file, settings, has_gpu=False)


def test_patterns_mean_the_same_after_llama_server_has_split_them(tiny):
    file = read_model(LocalFile(tiny.F16))
    given = [r"blk\.[0-9]{1,2}\.ffn_(up|down)", r"^(?=output)\w{1,6}\.", r"0\.attn_q"]
    settings = Settings(context=256, cpu_moe=1, override_tensor=";".join(f"{pattern}=CPU" for pattern in given))
    words = shlex.split(server_command(file, settings, has_gpu=True))
    rules = [rule.split("=", 1) for rule in words[words.index("-ot") + 1].split(",")]

    def matched(patterns):
        return {tensor.name for tensor in file.tensors if any(re.search(each, tensor.name) for each in patterns)}

    assert {buffer for _, buffer in rules} == {"CPU"}
    assert matched([pattern for pattern, _ in rules]) == matched(given)
    assert len(matched(given)) == 6
    assert words.index("-ot") < words.index("-ncmoe")


@pytest.mark.parametrize(("pooling", "ending"), [(1, "--embeddings"), (4, "--reranking"), (2**32 - 1, "--parallel 1")])
def test_the_line_serves_what_the_model_is_for(tmp_path, pooling, ending):
    file = read_model(LocalFile(write(tmp_path / "m.gguf", [*LLAMA, ("llama.pooling_type", pooling)])))
    assert server_command(file, Settings(), has_gpu=False).endswith(ending)
