import click
from benchmarks import commands, devices, drafting, gate, headers, mixes, peers, predictions, repository, tuning

click.Group(
    commands=[
        peers.command,
        commands.command,
        commands.runs,
        devices.command,
        gate.command,
        headers.command,
        predictions.memory,
        predictions.speed,
        repository.command,
        tuning.command,
        drafting.command,
        mixes.command,
    ],
    help="Prints the tables of docs/performance.md. Run it on a machine that is doing nothing else.",
)(prog_name="scripts/benchmark")
