"""The project's errors. Each message names the cause and the remedy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ggufprobe.records.record import Record


class ProbeError(Exception):
    """Base of every error that ggufprobe raises on purpose."""

    exit_status = 2


class InputError(ProbeError):
    """A file, name or option cannot be used."""


class ResourceError(ProbeError):
    """The machine lacks what the job needs: memory, disk space, a network or a working engine."""


class NotWritten(ResourceError):
    """A file could not be written at the end of a run. `record` holds all that the run measured."""

    def __init__(self, message: str, record: "Record") -> None:
        super().__init__(message)
        self.record = record


class EngineError(ProbeError):
    """llama.cpp refused a model, aborted or hung."""

    exit_status = 3


class Interrupted(KeyboardInterrupt):
    """Ctrl-C during a run. `record` holds the measurements that had finished."""

    def __init__(self, record: "Record") -> None:
        super().__init__()
        self.record = record
