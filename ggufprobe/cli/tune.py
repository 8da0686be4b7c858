from typing import Any

import click

from ggufprobe.cli import flags
from ggufprobe.cli.output import output_options, run


@click.command("tune")
@click.argument("model", type=click.Path(readable=False))
@click.option("--for", "goal", default="chat", metavar="WORK", help="chat, prompts or serving.  [default: chat]")
@click.option("-p", "--prompt", metavar="N", help="Tokens that each user sends.  [default: 1024; prompts: 2048]")
@click.option("-n", "--generate", metavar="N", help="Tokens of each reply.  [default: 256; prompts: 0]")
@flags.listed("-np", "--parallel", help="Users at once, with --for serving.  [default: 4]")
@click.option(
    "--time", type=float, default=300, metavar="SECONDS", help="Take about this long at most.  [default: 300]"
)
@click.option("--memory", metavar="SIZE", help="The most that it may need, in RAM and on devices together.")
@flags.listed("--cache-formats", metavar="TYPE", help="Judge these quantized caches, even if they are slower.")
@click.option("--draft", metavar="MODEL", type=click.Path(readable=False), help="Try speculative decoding with it.")
@click.option("--prompts", metavar="FILE", type=click.Path(), help="Your own requests for --draft, one a line.")
@flags.engine_flags("4096, or what the work needs")
@flags.details
@output_options
def command(model: str, **options: Any) -> None:
    """The fastest settings for a file, and its llama-server command.

    An engine flag that you give stays fixed, and a list (-t 4,8) is searched. The others are searched from their
    defaults.

    \b
    Examples:
      ggufprobe tune model.gguf --for prompts -c 2048 --time 20
    """
    from ggufprobe.jobs.tune.command import tune

    run(tune, model, **options)
