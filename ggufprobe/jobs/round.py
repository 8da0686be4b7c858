"""`round`: what formats do to some values."""

import difflib
import functools
import math
import random
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from ggufprobe.base import options
from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress, silent
from ggufprobe.header.model_file import ModelFile, Tensor
from ggufprobe.header.tensor_types import TensorType
from ggufprobe.records.contents import Rounding
from ggufprobe.records.record import Record
from ggufprobe.sources.locate import ModelName, open_models
from ggufprobe.weights import k_blocks
from ggufprobe.weights.decode import Floats
from ggufprobe.weights.rounding import Values, format_named, to_format, to_shared_scale
from ggufprobe.weights.tensors import reader_of

if TYPE_CHECKING:
    from ggufprobe.engine.worker import Worker

MAX_VALUES = 4096
MAX_FORMATS = 64
BLOCK_WEIGHTS = 256  # of a K format, and a multiple of every other block
# Like a real row: mostly small weights, and an outlier that sets a shared scale.
SAMPLE = [0.0213, -0.1547, 0.0038, 0.4821, -0.0652, 0.0009, -1.237, 0.2764]
DEFAULT_FORMATS = ["F16", "BF16", "FP8", "Q8_0", "Q4_0"]
FORMATS_FOR_A_TENSOR = ["Q8_0", "Q6_K", "Q4_K", "Q4_0", "Q2_K"]


def round_values(
    *values: float | str | Iterable[float | str],
    to: str | Iterable[str] = (),
    bits: int | str | Iterable[int | str] = (),
    model: ModelName | None = None,
    tensor: str | None = None,
    block: int | None = None,
    progress: Progress = silent,
) -> Record:
    """Rounds the values to each format in `to`, and to each width in `bits` with one shared scale.

    With a `model`, the values are one `block` of 256 weights (the first) of its `tensor` (a layer's first matrix).
    """
    numbers = [_number(item) for item in _items(values, MAX_VALUES, "values")]
    names, widths = _items(to, MAX_FORMATS, "formats"), list(map(_width, _items(bits, MAX_FORMATS, "widths")))
    if not names and not widths:
        names = DEFAULT_FORMATS if model is None else FORMATS_FOR_A_TENSOR
    formats = [format_named(str(name)) for name in names]
    has_k_format = any(format in k_blocks.LAYOUTS for format in formats)
    if model is not None:
        if numbers:
            raise InputError("Both values and --model were given. Give one or the other.")
        numbers, notes = _weights(model, tensor, 0 if block is None else block, has_k_format, progress)
    elif tensor is not None or block is not None:
        raise InputError("--tensor and --block choose weights from a file. Name the file with --model.")
    elif not numbers:
        numbers = _sample_block() if has_k_format else SAMPLE
        notes = ["No values were given, so these are sample weights."]
    else:
        notes = []
    if has_k_format and len(numbers) % BLOCK_WEIGHTS:
        notes.append(f"A K format's block holds {BLOCK_WEIGHTS} weights, so the last values were repeated to fill it.")
    array = np.array(numbers)
    shared = [to_shared_scale(array, width) for width in widths]
    return Record(command="round", notes=notes, rounding=_rounded(array, formats) + shared)


def _rounded(values: Values, formats: list[str]) -> list[Rounding]:
    with ExitStack() as stack:

        @functools.cache
        def worker() -> "Worker":  # only a K format pays for starting the engine
            from ggufprobe.engine.worker import Worker

            return stack.enter_context(Worker())

        def encode(rows: Floats, kind: TensorType) -> k_blocks.Bytes:
            from ggufprobe.engine import row_coding

            return worker().run(row_coding.encode, rows, kind, None)

        return [to_format(values, format, encode) for format in formats]


def _sample_block() -> list[float]:
    chance = random.Random(0)
    return SAMPLE + [round(chance.gauss(0, 0.15), 4) for _ in range(BLOCK_WEIGHTS - len(SAMPLE))]


def _weights(
    model: ModelName, name: str | None, block: int, has_k_format: bool, progress: Progress
) -> tuple[list[float], list[str]]:
    """One block of a tensor, and notes on it. Of a remote file, only that block and the header are fetched."""
    files = open_models(model, download=False, models_only=True, progress=progress)
    if len(files) != 1:
        raise InputError(f"--model takes one file, and {model} holds {len(files)}. Name one of them.")
    (file,) = files
    file.require_complete()
    tensors = {tensor.name: tensor for tensor in file.tensors if tensor.weights}
    tensor = _tensor(file, tensors, name)
    if not (reader := reader_of(file, tensors, tensor.name)):
        raise InputError(f"{tensor.name} is stored as {tensor.type_name}, which cannot be decoded. Give an F16 file.")
    options.within(block, "--block", 0, (tensor.weights - 1) // BLOCK_WEIGHTS)
    start = block * BLOCK_WEIGHTS
    weights = reader.block(start, min(BLOCK_WEIGHTS, tensor.weights - start))
    if not np.isfinite(weights).all():
        raise InputError(f"This block of {tensor.name} holds NaN or infinity. Choose another with --block.")
    notes = [
        f"These are weights {start:,} to {start + len(weights) - 1:,} of {tensor.name} in {file.name}.",
        *file.notes,
    ]
    if reader.kind.bits < 16:
        notes.append(f"They are already rounded to {tensor.type_name}. An F16 file would show the whole error.")
    if has_k_format and tensor.shape[0] % BLOCK_WEIGHTS:
        notes.append(
            f"Its rows hold {tensor.shape[0]:,} weights, which is no multiple of {BLOCK_WEIGHTS}, so the quantizer "
            "would give this tensor another type in place of a K format."
        )
    return weights.tolist(), notes


def _tensor(file: ModelFile, tensors: dict[str, Tensor], name: str | None) -> Tensor:
    remedy = "`ggufprobe inspect MODEL --tensors` lists the names for --tensor."
    if name is None:
        matrices = [tensor for tensor in tensors.values() if len(tensor.shape) > 1]
        if not matrices:
            raise InputError(f"{file.name} holds no matrix. {remedy}")
        return next((tensor for tensor in matrices if tensor.name.startswith("blk.")), matrices[0])
    if tensor := tensors.get(name) or tensors.get(f"{name}.weight"):
        return tensor
    near = [each for each in tensors if name in each][:3] or difflib.get_close_matches(name[:200], tensors)
    hint = f" Did you mean {', '.join(near)}?" if near else ""
    raise InputError(f"{file.name} has no tensor called {name[:200]}.{hint} {remedy}")


def _items(given: object, limit: int, what: str) -> list[Any]:
    items = list(islice(_flat(given), limit + 1))
    if len(items) > limit:
        raise InputError(f"The limit is {limit:,} {what}. Give fewer.")
    return items


def _flat(given: object) -> Iterator[object]:
    if isinstance(given, str):
        yield from given.replace(",", " ").split()
    elif isinstance(given, Iterable):
        for item in given:
            yield from _flat(item)
    elif given is not None:
        yield given


def _number(item: Any) -> float:
    try:
        number = float(item)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{item} is not a finite number, nor an option of `round`. Give values like 0.1, -3 or 7e4.")
    return number


def _width(item: object) -> int:
    if not re.fullmatch("[0-9]{1,9}", str(item)):
        raise InputError(f"{item} is not a number of bits. Give whole numbers, such as 8,6,4.")
    return int(str(item))
