"""How large a mix may be: a size, some bits a weight, another file's size, or what a machine holds."""

from typing import NamedTuple

from msgspec.structs import replace

from ggufprobe.base import options, units
from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress
from ggufprobe.engine.flags import ALL_LAYERS
from ggufprobe.engine.quantizer import STAMP_BYTES
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import read_model
from ggufprobe.header.source import LocalFile
from ggufprobe.memory.capacity import Capacity
from ggufprobe.memory.placement import place
from ggufprobe.memory.sizer import Sizer, scratch_folder
from ggufprobe.memory.standin import write_retyped
from ggufprobe.quantize.layouts import Layout, Shapes, types_for
from ggufprobe.records.settings import Settings
from ggufprobe.sources.locate import ModelName, open_models


class Wanted(NamedTuple):
    """Exactly one of the first four is given."""

    size: int | None
    bits: float | None
    like: ModelName | None
    fit: bool
    ram: int | None
    vram: int | None


def read_wanted(
    size: int | str | None,
    bits: float | None,
    like: ModelName | None,
    fit: bool,
    ram: int | str | None,
    vram: int | str | None,
) -> Wanted:
    fit = fit or ram is not None or vram is not None
    if sum([size is not None, bits is not None, like is not None, fit]) != 1:
        raise InputError("Say how large the file may be with one of --size, --bits, --like and --fit (or --vram).")
    options.within(bits, "--bits", 1, 32)
    count = options.byte_count
    return Wanted(count(size, "--size"), bits, like, fit, count(ram, "--ram"), count(vram, "--vram"))


class Room:
    """A machine's memory, for a model that sits wholly on its GPUs if it has any."""

    def __init__(self, shapes: Shapes, capacity: Capacity, settings: Settings) -> None:
        self._shapes, self._capacity = shapes, capacity
        self._asked = replace(settings, gpu_layers=ALL_LAYERS) if settings.gpu_layers is None else settings
        self.has_gpu = bool(capacity.devices)

    def placed(self, layout: Layout) -> tuple[Settings, int]:
        """By the engine's dry run: the settings, and the bytes left in the tightest pool."""
        with scratch_folder() as folder, Worker() as worker:
            path = folder / "mix.gguf"
            write_retyped(self._shapes.file, {name: kind.name for name, kind in layout.items()}, "Q4_0", path)
            sizer = Sizer(worker, read_model(LocalFile(path)), path, self._capacity)
            settings = place(sizer, self._asked)
            return settings, sizer.margin(settings)

    def limit_near(self, layout: Layout) -> int:
        """Other layouts need a little more or less, since the engine copies some tensors and leaves others in RAM."""
        return self._shapes.size(layout) + self.placed(layout)[1]


def limit_of(wanted: Wanted, shapes: Shapes, room: Room | None, progress: Progress) -> int:
    """In bytes of file. Refuses one that no mix can meet, or that calls for none."""
    file = shapes.file
    # Only the layers' tensors get an importance matrix.
    smallest = {name: types_for(each, guided=name.startswith("blk."))[0] for name, each in shapes.tensors.items()}
    if room:
        limit = room.limit_near(smallest)
    elif wanted.like is not None:
        like, *others = open_models(wanted.like, download=False, progress=progress)
        if others or like.missing_shards:
            raise InputError(f"--like takes one model, with all its shards, and {wanted.like} is not that.")
        limit = like.size
    elif wanted.bits is not None:
        header = shapes.size(shapes.own_layout) - sum(tensor.bytes for tensor in file.tensors)
        limit = header + int(wanted.bits * sum(tensor.weights for tensor in file.tensors) / 8)
    else:
        assert wanted.size
        limit = wanted.size
    require_enough(shapes, smallest, limit)
    if limit >= shapes.size(shapes.own_layout):
        raise InputError(
            f"{file.name} is {units.size(file.size)}, and there is room for {units.size(limit)}, so it needs no "
            "rounding. Run it as it is, or ask for a smaller size."
        )
    return limit


def require_enough(shapes: Shapes, smallest: Layout, limit: int) -> None:
    least = shapes.size(smallest) + STAMP_BYTES
    if limit < least:
        odd = " Its rows do not suit the types below 4.5 bits." if min(k.bits for k in smallest.values()) > 4 else ""
        raise InputError(
            f"The smallest mix of {shapes.file.name} is {units.size(least)} ({least:,} bytes), and there is room for "
            f"{units.size(max(0, limit))}.{odd} Allow more, or take a smaller model."
        )
