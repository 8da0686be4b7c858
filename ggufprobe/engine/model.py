"""A loaded model in this process. Measurements are written against it; a worker only hosts it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray

from ggufprobe.engine import activity
from ggufprobe.engine.library import llama, refusal
from ggufprobe.engine.loading import open_context, open_model
from ggufprobe.engine.threads import ThreadPool
from ggufprobe.engine.vocabulary import Vocabulary
from ggufprobe.records.settings import Settings

Logits = NDArray[np.float32]


class Model(Vocabulary):
    def __init__(self, path: Path, settings: Settings) -> None:
        self.settings = settings
        self.random = np.random.default_rng(0)  # for timing on tokens that differ each time, and alike in each file
        self._context: int | None = None
        self._shape: object = None
        self.warm_shapes: set[object] = set()  # of the steps that this context has run, as timing tells them apart
        super().__init__(open_model(path, settings))
        engine = self._engine
        self.recurrent: bool = engine.llama_model_is_recurrent(self._model) or engine.llama_model_is_hybrid(self._model)
        self._threads = ThreadPool(settings.threads or 1, settings.threads_for("prefill") or 1)
        self._batch = _Batch(settings.batch)
        try:
            self.open()
        except BaseException:
            self.close()
            raise

    def open(self, context: int | None = None, sequences: int | None = None, **special: Any) -> None:
        """Leaves an empty context of this shape. By default it is the one that the settings describe."""
        if self._context and self._shape == (context, sequences, special):
            self.clear()
            return
        self.release()
        self._shape = context, sequences, special
        settings = msgspec.structs.replace(
            self.settings, context=context or self.settings.context, parallel=sequences or self.settings.parallel
        )
        self._context = open_context(self._live(self._model), settings, **special)
        self._threads.attach(self._context)
        self._memory = self._engine.llama_get_memory(self._context)
        self.context_tokens: int = self._engine.llama_n_ctx_seq(self._context)
        self._step_tokens = min(self._engine.llama_n_batch(self._context), self.settings.batch)
        self._step_outputs: int = special.get("n_outputs_max", settings.parallel)

    def release(self) -> None:
        """Frees the context, with its cache and logits, and keeps the weights."""
        if self._context:
            self._engine.llama_free(self._context)
        self.warm_shapes.clear()
        self._context = None

    def close(self) -> None:
        self.release()
        self._threads.close()
        super().close()

    def rest(self) -> None:
        """Ends a turn: stops the idle threads from spinning."""
        self._threads.rest()

    def cached_tokens(self) -> int | None:
        """The first sequence's length by the engine's own count; None for a model that keeps no state."""
        self._live(self._context)
        return self._engine.llama_memory_seq_pos_max(self._memory, 0) + 1 if self._memory else None

    def clear(self) -> None:
        self._live(self._context)
        self._engine.llama_memory_clear(self._memory, False)

    def rewind(self, length: int) -> bool:
        """Cuts every sequence to `length` tokens. A recurrent state cannot be cut."""
        return not self.recurrent and bool(self._engine.llama_memory_seq_rm(self._memory, -1, length, -1))

    def forget(self, sequence: int) -> None:
        self._engine.llama_memory_seq_rm(self._memory, sequence, -1, -1)

    def share(self, source: int, target: int) -> None:
        """Lets sequence `target` go on from what `source` holds."""
        self._engine.llama_memory_seq_cp(self._memory, source, target, -1, -1)

    def evaluate(
        self, tokens: ArrayLike, sequences: ArrayLike, positions: ArrayLike, outputs: ArrayLike
    ) -> Iterator[Logits]:
        """Feeds tokens, and yields the logits of those marked in `outputs`, a block of rows at a time.

        A block is the engine's own buffer: it may be changed in place, and the next step overwrites it.
        """
        context = self._live(self._context)
        columns = np.broadcast_arrays(tokens, sequences, positions, outputs)
        outputs_before = np.concatenate([[0], np.cumsum(columns[3])])
        start = 0
        while start < len(columns[0]):
            fits_outputs = int(outputs_before.searchsorted(outputs_before[start] + self._step_outputs, "right")) - 1
            end = min(start + self._step_tokens, fits_outputs)
            batch = self._batch.filled(*(column[start:end] for column in columns))
            with activity.step():
                status = self._engine.llama_decode(context, batch)
                self._engine.llama_synchronize(context)  # GPU work is asynchronous
            if status != 0:
                raise refusal("The cache is full" if status == 1 else "The engine cannot evaluate this model")
            if rows := int(outputs_before[end] - outputs_before[start]):
                logits = self._engine.llama_get_logits(context)
                if not logits:
                    raise refusal("The model gives no next-token logits")
                yield np.ctypeslib.as_array(logits, (rows, self.vocabulary_size))
            start = end

    def feed(self, tokens: ArrayLike, sequences: ArrayLike, positions: ArrayLike, outputs: ArrayLike = False) -> None:
        """`evaluate`, for when the logits are not read."""
        for _ in self.evaluate(tokens, sequences, positions, outputs):
            pass


class _Batch:
    """A `llama_batch` over numpy arrays, so that filling it needs no loop."""

    def __init__(self, room: int) -> None:
        sequences = np.zeros(room, np.int32)
        self._arrays: dict[str, NDArray[Any]] = {
            "token": np.zeros(room, np.int32),
            "pos": np.zeros(room, np.int32),
            "n_seq_id": np.ones(room, np.int32),
            "seq_id": sequences.ctypes.data + 4 * np.arange(room, dtype=np.uintp),  # pointers into `sequences`
            "logits": np.zeros(room, np.int8),
        }
        self._columns = [self._arrays["token"], sequences, self._arrays["pos"], self._arrays["logits"]]
        self._struct = llama().llama_batch()
        types = dict(self._struct._fields_)
        for field, array in self._arrays.items():
            setattr(self._struct, field, array.ctypes.data_as(types[field]))

    def filled(self, *columns: NDArray[Any]) -> Any:
        self._struct.n_tokens = count = len(columns[0])
        for array, column in zip(self._columns, columns, strict=True):
            array[:count] = column
        return self._struct
