from typing import Any

import click

from ggufprobe.cli import flags
from ggufprobe.cli.output import output_options, run
from ggufprobe.cli.quantizing import FILE, imatrix_options

limit_options = flags.stacked(
    click.option("--max-kld", type=float, help="The most mean KL that passes.  [default: 0.05]"),
    click.option("--max-lost", type=int, help="The largest net loss of your expected answers.  [default: 0]"),
    click.option(
        "--margin", type=float, metavar="POINTS", help="The true loss that examples must rule out.  [default: 10]"
    ),
    click.option("--min-speed", type=float, metavar="TOKENS/S", help="The slowest decode that passes."),
    click.option("--memory", metavar="SIZE", help="The most memory that a file may need, such as 8GB."),
    click.option("--check", is_flag=True, help="Exit 1 unless every candidate passes."),
)

compare_options = flags.stacked(
    flags.listed("--formats", metavar="LIST", help="Make these candidates from the reference: Q8_0,Q4_K_M,..."),
    imatrix_options("An importance matrix for --formats, or auto to collect one."),
    click.option("--out", type=click.Path(readable=False), metavar="FOLDER", help="Where to put the --formats files."),
    flags.listed("--cache-formats", metavar="LIST", help="Also try the reference with these caches: q8_0,q4_0."),
    flags.listed("--only", metavar="LIST", help="Some of speed, kld, odds, answers, drift."),
    click.option("--quick", is_flag=True, help="Measure only what decides, and stop each file once it is decided."),
    click.option("--time", type=float, default=600, metavar="SECONDS", show_default=True, help="The time budget."),
    click.option("--examples", type=FILE, help="Your own prompts, with or without answers: CSV, JSON, text, ..."),
    click.option("--columns", metavar="ROLE=NAME,...", help="Which column is which: prompt=Text,expected=Label."),
    click.option("--system", type=FILE, help="A system prompt for all the examples."),
    click.option(
        "--match", metavar="MODE", help="auto, exact, contains, icontains, starts-with, number, regex or json."
    ),
    click.option(
        "--max-tokens", type=int, help="The longest answer.  [default: 256; 2048 with reasoning; built-in 32]"
    ),
    click.option("--reasoning", metavar="on|off", help="A thinking model's mode.  [default: its own; built-in off]"),
    click.option("--prompts", type=FILE, help="Your own prompts for odds and drift, one a line."),
    click.option("--text", type=FILE, help="Your own text for KL divergence."),
    click.option("--tokens", metavar="N|all", help="Tokens to score for KL divergence.  [default: 3000]"),
    click.option("--protocol", metavar="NAME", help="windows, or llama-perplexity's positions."),
    flags.listed("-d", "--depth", help="Also score KL and recall this deep.  [default: -c, if cache types differ]"),
    limit_options,
    click.option("--fresh", is_flag=True, help="Measure anew what an earlier run left in the cache."),
    click.option("--save-reference", type=FILE, help="Write the reference's results, to give in its place later."),
    flags.details,
    flags.force,
    flags.engine_flags("4096"),
    output_options,
)


@click.command("compare")
@flags.models
@click.option("--reference", type=click.Path(readable=False), metavar="FILE", help="Measure against this file.")
@compare_options
def command(models: tuple[str, ...], **options: Any) -> None:
    """What each smaller file gains and loses, and which to run.

    The reference is the most precise file of the first MODEL's model, or a file that --save-reference wrote.

    \b
    Examples:
      ggufprobe compare model-F16.gguf model-Q8_0.gguf model-Q4_K_M.gguf
      ggufprobe compare model-F16.gguf --formats Q8_0,Q4_K_M --examples mine.csv
    """
    from ggufprobe.jobs.compare.command import compare

    run(compare, *models, **options)
