import click
from benchmarks import commands, gate, headers, peers, predictions, repository

click.Group(
    commands=[
        peers.command,
        commands.command,
        gate.command,
        headers.command,
        predictions.memory,
        predictions.speed,
        repository.command,
    ],
    help="Prints the tables of docs/performance.md. Run it on a machine that is doing nothing else.",
)(prog_name="scripts/benchmark")
