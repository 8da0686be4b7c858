"""A loaded model whose context settings can change, so that one load serves many of them."""

import ctypes

import msgspec

from ggufprobe.engine import activity
from ggufprobe.engine.library import refusal
from ggufprobe.engine.loading import MODEL_SETTINGS
from ggufprobe.engine.model import Model
from ggufprobe.engine.threads import ThreadPool
from ggufprobe.records.settings import Settings

SavedSequence = ctypes.Array[ctypes.c_uint8]


def same_load(first: Settings, second: Settings) -> bool:
    """`batch` counts too, since a model's arrays for a batch are made once."""
    return all(getattr(first, name) == getattr(second, name) for name in [*MODEL_SETTINGS, "batch"])


class AdjustableModel(Model):
    def adjust(self, settings: Settings) -> None:
        """Takes settings of the same load. The context and what it holds stay, if only the threads differ."""
        threads = {"threads": settings.threads, "threads_batch": settings.threads_batch}
        if settings == self.settings:
            return
        if settings != msgspec.structs.replace(self.settings, **threads):
            self.release()
            if settings.gpu_layers:  # a GPU builds its graphs anew for each context
                self.warm_shapes.clear()
        counts = settings.threads or 1, settings.threads_for("prefill") or 1
        old, self._threads, self.settings = self._threads, ThreadPool(*counts), settings
        if self._context:
            self._engine.llama_set_n_threads(self._context, *counts)
            self._threads.attach(self._context)
        else:
            self.open()
        old.close()

    def save_sequence(self) -> SavedSequence:
        """What the first sequence holds. It suits any placement with the same cache types and flash attention."""
        context = self._live(self._context)
        saved: SavedSequence = (ctypes.c_uint8 * self._engine.llama_state_seq_get_size(context, 0))()
        with activity.step():
            written = self._engine.llama_state_seq_get_data(context, saved, len(saved), 0)
        if not written:
            raise refusal("The engine cannot save its cache")
        return saved

    def restore_sequences(self, saved: SavedSequence) -> None:
        """Leaves every sequence holding what was saved."""
        self.clear()
        for sequence in range(self.settings.parallel):
            with activity.step():
                read = self._engine.llama_state_seq_set_data(self._context, saved, len(saved), sequence)
            if not read:
                raise refusal("The engine cannot restore its cache")
