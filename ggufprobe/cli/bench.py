import os
from typing import Any

import click

from ggufprobe.cli import flags
from ggufprobe.cli.output import output_options, run


@click.command("bench")
@click.argument("models", nargs=-1, metavar="MODEL...", type=click.Path(readable=False))
@flags.listed("-m", "--model", metavar="MODEL", help="Models, as llama-bench takes them: a.gguf,b.gguf.")
@flags.listed("-p", "--prompt", "--n-prompt", "prompt", help="Prompt tokens; 0 drops the test.  [default: 512]")
@flags.listed("-n", "--generate", "--n-gen", "generate", help="Decoded tokens; 0 drops the test.  [default: 128]")
@flags.listed("-pg", "prompt_and_generate", metavar="P,N", help="Also time a prompt and its reply as one test.")
@flags.listed("-d", "--depth", "--n-depth", "depth", help="Tokens already in the cache.  [default: 0]")
@click.option("-r", "--repetitions", type=int, help="Repeat each test exactly so often.  [default: adaptive]")
@click.option("--time", type=float, metavar="SECONDS", help="Sample for up to this long, or until within 2%.")
@flags.parallel
@click.option("--trace", is_flag=True, help="Show where a decoded token's time goes.")
@click.option("--bandwidth", metavar="SIZE", help="The GPU's bytes a second (RAM's without one), such as 900GB.")
@flags.details
@flags.force
@flags.engine_flags("just enough")
@output_options
def command(models: tuple[str, ...], model: tuple[str, ...], **options: Any) -> None:
    """How fast, in how much memory, and what limits it.

    Any value may be a list (1,2,4), a repeated flag or a range (1-8, 0-4096+1024, 1-16*2). All combinations run.

    \b
    Examples:
      ggufprobe bench model-Q8_0.gguf model-Q4_K_M.gguf
      ggufprobe bench model.gguf -p 0 -d 0,1024 -t 1-8*2
    """
    from ggufprobe.base.options import words
    from ggufprobe.jobs.bench import bench

    # A comma separates models, as in llama-bench, unless it is part of a file's name.
    listed = [name for text in model for name in ([text] if os.path.lexists(text) else words(text))]
    run(bench, *models, *listed, **options)
