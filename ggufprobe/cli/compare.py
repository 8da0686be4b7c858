from typing import Any

import click

from ggufprobe.cli import flags
from ggufprobe.cli.output import output_options, run

FILE = click.Path(dir_okay=False, readable=False)

compare_options = flags.stacked(
    flags.listed("--formats", metavar="LIST", help="Make these candidates from the reference: Q8_0,Q4_K_M,..."),
    click.option("--imatrix", type=FILE, help="An importance matrix for --formats."),
    flags.listed("--cache-formats", metavar="LIST", help="Also try the reference with these caches: q8_0,q4_0."),
    flags.listed("--only", metavar="LIST", help="Some of speed, kld, odds, answers, drift."),
    click.option("--time", type=float, default=600, metavar="SECONDS", show_default=True, help="The time budget."),
    click.option("--examples", type=FILE, help="Your own prompts and expected answers: CSV, TSV, JSON or JSON Lines."),
    click.option("--match", default="auto", metavar="MODE", help="auto, exact, contains, number, regex or json."),
    click.option(
        "--max-tokens", type=int, help="The longest answer.  [default: 256; 2048 with reasoning; built-in 32]"
    ),
    click.option("--reasoning", metavar="on|off", help="A thinking model's mode.  [default: its own; built-in off]"),
    click.option("--prompts", type=FILE, help="Your own prompts for odds and drift, one a line."),
    click.option("--text", type=FILE, help="Your own text for KL divergence."),
    click.option("--tokens", metavar="N|all", help="Tokens to score for KL divergence.  [default: 3000]"),
    click.option("--protocol", default="windows", metavar="NAME", help="windows, or llama-perplexity's positions."),
    click.option("--max-kld", type=float, help="The most mean KL that passes.  [default: 0.05, or none with examples]"),
    click.option("--max-lost", type=int, help="The largest net loss of your examples that passes.  [default: 0]"),
    click.option("--min-speed", type=float, metavar="TOKENS/S", help="The slowest decode that passes."),
    click.option("--memory", metavar="SIZE", help="The most memory that a file may need, such as 8GB."),
    click.option("--check", is_flag=True, help="Exit 1 unless every candidate passes."),
    flags.details,
    flags.force,
    flags.engine_flags("4096"),
    output_options,
)


@click.command("compare")
@flags.models
@compare_options
def command(models: tuple[str, ...], **options: Any) -> None:
    """What each smaller file gains and loses, and which to run.

    The first MODEL is the reference. Of a folder alone, the most precise file that fits is.

    \b
    Examples:
      ggufprobe compare model-F16.gguf model-Q8_0.gguf model-Q4_K_M.gguf
      ggufprobe compare model-F16.gguf --formats Q8_0,Q4_K_M --examples mine.csv
    """
    from ggufprobe.jobs.compare.command import compare

    run(compare, *models, **options)
