"""Which GGUF file should I run on this machine, and why? Each name is imported when it is first used."""

import importlib
from typing import TYPE_CHECKING

__version__ = "0.1.0"

if TYPE_CHECKING:
    from ggufprobe.base.errors import EngineError as EngineError
    from ggufprobe.base.errors import InputError as InputError
    from ggufprobe.base.errors import Interrupted as Interrupted
    from ggufprobe.base.errors import NotWritten as NotWritten
    from ggufprobe.base.errors import ProbeError as ProbeError
    from ggufprobe.base.errors import ResourceError as ResourceError
    from ggufprobe.base.progress import Note as Note
    from ggufprobe.base.progress import Step as Step
    from ggufprobe.jobs.bench import bench as bench
    from ggufprobe.jobs.compare.command import compare as compare
    from ggufprobe.jobs.demo import demo as demo
    from ggufprobe.jobs.fit.command import fit as fit
    from ggufprobe.jobs.formats import formats as formats
    from ggufprobe.jobs.inspect import inspect as inspect
    from ggufprobe.jobs.list import list_models as list_models
    from ggufprobe.jobs.load import LoadedModel as LoadedModel
    from ggufprobe.jobs.load import load as load
    from ggufprobe.jobs.machine import machine as machine
    from ggufprobe.jobs.quantizing.mix import mix as mix
    from ggufprobe.jobs.quantizing.sensitivity import sensitivity as sensitivity
    from ggufprobe.jobs.report import report as report
    from ggufprobe.jobs.round import round_values as round_values
    from ggufprobe.jobs.serve import serve as serve
    from ggufprobe.jobs.tune.command import tune as tune
    from ggufprobe.records.record import Record as Record
    from ggufprobe.records.store import read_record as read_record
    from ggufprobe.render.charts import chart_svg as chart_svg
    from ggufprobe.render.output import save as save
    from ggufprobe.render.output import to_text as to_text
else:
    _EXPORTS = {
        "base.errors": ["EngineError", "InputError", "Interrupted", "NotWritten", "ProbeError", "ResourceError"],
        **{f"jobs.{name}": [name] for name in ("bench", "demo", "formats", "inspect", "machine", "serve")},
        "jobs.compare.command": ["compare"],
        "jobs.fit.command": ["fit"],
        "jobs.tune.command": ["tune"],
        "jobs.list": ["list_models"],
        **{f"jobs.quantizing.{name}": [name] for name in ("mix", "sensitivity")},
        "jobs.report": ["report"],
        "jobs.round": ["round_values"],
        "jobs.load": ["LoadedModel", "load"],
        "base.progress": ["Note", "Step"],
        "records.record": ["Record"],
        "records.store": ["read_record"],
        "render.charts": ["chart_svg"],
        "render.output": ["save", "to_text"],
    }
    _MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'ggufprobe' has no attribute {name!r}")
        return getattr(importlib.import_module(f"ggufprobe.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
