"""Every command and its Python call, on a small and a large input."""

import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import click
import gguf
import numpy as np
from benchmarks.running import FILE, GGUFPROBE, heading, probe, row, run

from ggufprobe.memory.standin import write_standin
from ggufprobe.sources.locate import open_models

ROUNDS = 3
RUNS = ["fit", "bench", "compare", "tune", "sensitivity", "mix"]
# Prints the call's seconds, imports included, and the peak memory of this process. Linux only, for VmHWM.
CALL = """
import time; start = time.perf_counter()
import ggufprobe; ggufprobe.{call}
print(time.perf_counter() - start, open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def llama_header(path: Path, layers: int, width: int, feed_forward: int, vocabulary: int = 128_256) -> Path:
    """An F16 model of Llama 3's shape, whose weights are a sparse hole."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(131_072)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(feed_forward)
    writer.add_head_count(width // 128)
    writer.add_head_count_kv(8)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list([f"<0x{n:02X}>" if n < 256 else f"token{n}" for n in range(vocabulary)])
    shapes = {"token_embd": (vocabulary, width), "output": (vocabulary, width), "output_norm": (width,)}
    each_layer = {
        **dict.fromkeys(["attn_norm", "ffn_norm"], (width,)),
        **dict.fromkeys(["attn_q", "attn_output"], (width, width)),
        **dict.fromkeys(["attn_k", "attn_v"], (1024, width)),
        **dict.fromkeys(["ffn_gate", "ffn_up"], (feed_forward, width)),
        "ffn_down": (width, feed_forward),
    }
    shapes |= {f"blk.{layer}.{name}": shape for layer in range(layers) for name, shape in each_layer.items()}
    for name, shape in shapes.items():
        kind = np.dtype("f2" if len(shape) > 1 else "f4")
        writer.add_tensor_info(f"{name}.weight", shape, kind, int(np.prod(shape)) * kind.itemsize)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    os.truncate(path, open_models(path, download=False)[0].size)
    return path


def copies_of_header(model: Path, folder: Path, count: int) -> Path:
    file = open_models(model, download=False)[0]
    for number in range(count):
        (folder / str(number)).mkdir(parents=True)
        write_standin(file, folder / str(number))
    return folder


def copies_of_record(record: Path, folder: Path, count: int) -> Path:
    folder.mkdir()
    for number in range(count):
        shutil.copy(record, folder / f"{number}.json")
    return folder


def measure(name: str, arguments: list[object], call: str, rounds: int = ROUNDS) -> None:
    seconds = statistics.median(run(GGUFPROBE, *arguments).seconds for _ in range(rounds))
    called = run(sys.executable, "-c", CALL.format(call=call)).output.split()
    row(name, f"{seconds:.2f} s", f"{float(called[0]):.2f} s", f"{int(called[1]) * 1024 / 1e6:.0f} MB")


@click.command("commands")
@click.argument("small", nargs=2, type=FILE, metavar="SMALL-F16 SMALL-Q4_K_M")
@click.argument("large", nargs=2, type=FILE, metavar="LARGE-F16 LARGE-Q4_K_M")
def command(small: tuple[Path, Path], large: tuple[Path, Path]) -> None:
    """The commands that load no model, on small and large inputs. It needs 1 GB of temporary space."""
    heading("Work", "Command", "Python", "Its peak memory")
    measure("`--help`; `import ggufprobe`", ["--help"], "__version__")
    measure("`formats`", ["formats"], "formats()")
    for count in 8, 4096:
        measure(f"`round`, {count} values", ["round", *range(count)], f"round_values(range({count}))")
    measure("`machine`", ["machine"], "machine()")
    for exact, rounded in small, large:
        call = f"inspect({str(rounded)!r}, against={str(exact)!r})"
        measure(f"`inspect --against`, {rounded.name}", ["inspect", rounded, "--against", exact], call)
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for name, *shape in ("8B", 32, 4096, 14_336), ("70B", 80, 8192, 28_672):
            model = str(llama_header(scratch / f"{name}.gguf", *shape))
            measure(f"`inspect`, {name} header", ["inspect", model], f"inspect({model!r})")
            measure(f"`fit`, {name} header", ["fit", model], f"fit({model!r})")
        for count in 50, 500:
            folder = str(copies_of_header(small[1], scratch / f"models-{count}", count))
            measure(f"`list`, {count} files", ["list", folder], f"list_models({folder!r})")
        (scratch / "run.json").write_text(probe("bench", *small).output)
        for count in 10, 100:
            folder = str(copies_of_record(scratch / "run.json", scratch / f"runs-{count}", count))
            measure(f"`report`, {count} records", ["report", folder], f"report({folder!r})")


@click.command("runs")
@click.argument("exact", type=FILE, metavar="F16")
@click.argument("rounded", type=FILE, metavar="Q4_K_M")
@click.option("--only", multiple=True, type=click.Choice(RUNS), default=RUNS)
@click.option("--time", "seconds", default=20, show_default=True, help="For `tune`, `sensitivity` and `mix`.")
def runs(exact: Path, rounded: Path, only: list[str], seconds: int) -> None:
    """The commands that run the engine, once each, with nothing reused."""
    heading("Work", "Command", "Python", "Its peak memory, without the workers")
    big, small = repr(str(exact)), repr(str(rounded))
    with tempfile.TemporaryDirectory() as scratch:
        first, second = Path(scratch, "first.gguf"), repr(str(Path(scratch, "second.gguf")))
        works = {
            "fit": ([rounded, "--speed"], f"{small}, speed=True"),
            "bench": ([rounded], small),
            "compare": ([exact, rounded, "--quick", "--fresh"], f"{big}, {small}, quick=True, fresh=True"),
            "tune": ([rounded, "--time", seconds], f"{small}, time={seconds}"),
            "sensitivity": ([exact, "--time", seconds, "--fresh"], f"{big}, time={seconds}, fresh=True"),
            "mix": (
                [exact, "--like", rounded, "--out", first, "--time", seconds, "--fresh"],
                f"{big}, like={small}, out={second}, time={seconds}, fresh=True",
            ),
        }
        for name in only:
            arguments, keywords = works[name]
            measure(f"`{name}`, {rounded.name}", [name, *arguments], f"{name}({keywords})", rounds=1)
