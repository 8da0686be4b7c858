"""Finds the files that a command line writes and reads, whatever the command, so that none is both.

An option names an output if it is called `--out` or starts with `--save`. Any other value may name an input.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import click

from ggufprobe.base.errors import ProbeError
from ggufprobe.base.folders import expanded
from ggufprobe.base.overwriting import is_gguf, refuse_overwriting
from ggufprobe.render.card_files import chart_path, is_card


class RecordName(click.Path):
    """An argument that stands for records: a file, a folder of them, or a saved run's name."""

    def __init__(self) -> None:
        super().__init__(readable=False)


def check_files(context: click.Context) -> None:
    given = [
        (parameter, text) for parameter in context.command.params for text in _texts(context.params.get(parameter.name))
    ]
    outputs = [(option, expanded(text)) for parameter, text in given if (option := _output_option(parameter))]
    outputs += [
        ("--save's chart", chart_path(path)) for option, path in outputs if option == "--save" and is_card(path)
    ]
    names = [(parameter, name) for parameter, text in given if not _output_option(parameter) for name in _names(text)]
    refuse_overwriting(outputs, _inputs(names, [path for _, path in outputs]))


def _output_option(parameter: click.Parameter) -> str | None:
    return next((name for name in parameter.opts if name == "--out" or name.startswith("--save")), None)


def _texts(value: object) -> list[str]:
    values = value if isinstance(value, tuple | list) else [value]
    return [os.fspath(each) for each in values if isinstance(each, str | os.PathLike)]


def _names(text: str) -> list[str]:
    """A value may be one name, or a list of them."""
    return list(dict.fromkeys([text, *filter(None, map(str.strip, text.split(",")))]))


def _inputs(names: list[tuple[click.Parameter, str]], outputs: list[Path]) -> Iterator[Path]:
    """The files that the names stand for. Of a name that is bad, the job will say why."""
    from ggufprobe.records.store import record_files

    # Finding a model's files can take a search of a folder, or a question to the hub.
    models_at_risk = any(map(is_gguf, outputs))
    for parameter, name in names:
        yield expanded(name)
        with suppress(ProbeError):
            if isinstance(parameter.type, RecordName):
                yield from record_files(name)
            elif models_at_risk:
                yield from _model_files(name)


def _model_files(name: str) -> Iterator[Path]:
    from ggufprobe.header.model_file import shard_names
    from ggufprobe.sources.locate import open_models
    from ggufprobe.sources.search import gguf_files

    if os.path.isdir(expanded(name)):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        yield from (path.with_name(shard) for path in gguf_files(expanded(name)) for shard in shard_names(path.name))
    else:
        yield from (path for model in open_models(name, download=False) for path in model.paths)
