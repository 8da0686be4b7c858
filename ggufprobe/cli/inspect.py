import sys
from typing import Any

import click

from ggufprobe.cli import output


@click.command("inspect", short_help="What is in this file, tensor by tensor?")
@click.argument("models", nargs=-1, metavar="MODEL...", type=click.Path(readable=False))
@click.option(
    "--tensors",
    is_flag=False,
    flag_value="*",
    metavar="[PATTERN]",
    help="List the tensors, or those whose name holds PATTERN (* and ? are wildcards).",
)
@click.option(
    "--sort",
    type=click.Choice(["file", "name", "type", "bits", "weights", "bytes"], case_sensitive=False),
    help="Order of the tensor list; figures go largest first.  [default: file]",
)
@click.option("--metadata", is_flag=True, help="List the header's keys and values.")
@click.option(
    "--against",
    metavar="REF",
    type=click.Path(readable=False),
    help="Measure what rounding did, against a more exact file of the model.",
)
@click.option("--details", is_flag=True, help="Show each of several files in full, and shorten nothing.")
@output.output_options
def command(models: tuple[str, ...], tensors: str | None, **options: Any) -> None:
    """Show what a GGUF file holds, and why it is the size that it is.

    MODEL is a path, a folder, ollama:NAME[:TAG], hf:OWNER/REPO[:QUANT], hf:OWNER/REPO/FILE or a URL.
    Of a remote file only the header is read, unless --against needs the weights.

    \b
    Examples:
      ggufprobe inspect model-Q4_K_M.gguf
      ggufprobe inspect hf:Qwen/Qwen2.5-3B-Instruct-GGUF:Q4_K_M
      ggufprobe inspect model.gguf --tensors ffn_down --sort bytes
      ggufprobe inspect model-Q4_K_M.gguf --against model-F16.gguf
    """
    from ggufprobe.jobs.inspect import inspect

    # In `--tensors model.gguf`, the word after the option is a model.
    if tensors and (not models or tensors.lower().endswith(".gguf") or "/" in tensors or ":" in tensors):
        models, tensors = (models, tensors) if tensors == "*" else ((tensors, *models), "*")
    record = output.run(inspect, *models, tensors=tensors, may_be_partial=True, **options)
    if all(entry.error for entry in record.models):
        output.tell("Error: none of the files could be read. Each one's row says why.")
        sys.exit(2)
