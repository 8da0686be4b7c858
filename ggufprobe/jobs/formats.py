"""`formats`: what each number format and tensor type stores."""

from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress, silent
from ggufprobe.header.tensor_types import RECIPES, main_type
from ggufprobe.records.record import Record
from ggufprobe.weights.formats import all_formats, canonical


def formats(name: str | None = None, *, progress: Progress = silent) -> Record:
    """Every format, or those that `name` stands for: a format, a family such as FP8 or IQ2, or a recipe."""
    record = Record(command="formats", formats=all_formats())
    if name is None:
        return record
    every, wanted = record.formats, canonical(name)
    family = f"{name.strip().upper()}_"
    record.formats = [each for each in every if canonical(each.name) == wanted or each.name.startswith(family)]
    if not record.formats and wanted in RECIPES and (main := main_type(wanted)):
        record.formats = [each for each in every if each.name == main.name]
        record.notes.append(
            f"{wanted} is a recipe, not a type: its main type is {main.name}, and some tensors get others. "
            "`ggufprobe inspect` shows the mix in a file."
        )
    if not record.formats:
        names = ", ".join(dict.fromkeys(each.name for each in every))
        raise InputError(f"There is no format called {name!r}. Choose from {names}.")
    return record
