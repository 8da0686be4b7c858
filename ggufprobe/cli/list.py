from typing import Any

import click

from ggufprobe.cli import output


@click.command("list", short_help="Which GGUF files are on this machine?")
@click.argument("folders", nargs=-1, metavar="[FOLDER]...", type=click.Path(readable=False))
@click.option("--stores/--no-stores", default=True, help="Look in other programs' stores too.  [default: stores]")
@output.output_options
def command(folders: tuple[str, ...], **options: Any) -> None:
    """List the GGUF files of Ollama, LM Studio, llama.cpp and Hugging Face, and those under each FOLDER.

    The other commands accept each name as it is shown.

    \b
    Examples:
      ggufprobe list
      ggufprobe list models/ --no-stores
    """
    from ggufprobe.jobs.list import list_models

    output.run(list_models, *folders, **options)
