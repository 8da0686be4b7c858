"""A model's tokenizer, with or without its weights."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from ggufprobe.base.errors import InputError
from ggufprobe.engine import activity
from ggufprobe.engine.library import llama, refusal


class Vocabulary:
    def __init__(self, model: int) -> None:
        """Takes over the engine's handle of a model, and frees it on `close`."""
        self._engine = engine = llama()
        self._model: int | None = model
        self._vocab = engine.llama_model_get_vocab(model)
        self.vocabulary_size: int = engine.llama_vocab_n_tokens(self._vocab)
        self.bos: int | None = (
            engine.llama_vocab_bos(self._vocab) if engine.llama_vocab_get_add_bos(self._vocab) else None
        )

    def close(self) -> None:
        if self._model:
            self._engine.llama_model_free(self._model)
        self._model = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @staticmethod
    def _live(handle: int | None) -> int:
        if not handle:
            raise InputError("This model is closed. Use it inside its `with` block.")
        return handle

    def tokenize(self, text: str, *, bos: bool = True, special: bool = False) -> list[int]:
        """`bos` puts the start token first, once, if the vocabulary uses one. `special` reads control tokens."""
        self._live(self._model)
        raw = text.encode(errors="replace")
        found = np.empty(0, np.int32)
        count = -(len(raw) + 8)
        while count < 0:  # a negative count is the room that is needed
            found = np.empty(-count, np.int32)
            pointer = found.ctypes.data_as(ctypes.POINTER(ctypes.c_int32))
            with activity.step():
                count = self._engine.llama_tokenize(self._vocab, raw, len(raw), pointer, len(found), False, special)
        tokens: list[int] = found[:count].tolist()
        return [self.bos, *tokens] if bos and self.bos is not None and tokens[:1] != [self.bos] else tokens

    def text(self, tokens: Sequence[int]) -> str:
        """Pieces are joined as bytes, since a token can be part of a character."""
        self.check(tokens)
        return b"".join(self._piece(token) for token in tokens).decode(errors="replace")

    def check(self, tokens: Sequence[int]) -> None:
        """The engine aborts the process on a token that it does not have."""
        self._live(self._model)
        if not all(0 <= token < self.vocabulary_size for token in tokens):
            raise InputError(f"This model's tokens are the numbers from 0 to {self.vocabulary_size - 1}.")

    def _piece(self, token: int, room: int = 64) -> bytes:
        buffer = ctypes.create_string_buffer(room)
        length: int = self._engine.llama_token_to_piece(self._vocab, int(token), buffer, room, 0, True)
        return buffer.raw[:length] if length >= 0 else self._piece(token, -length)

    def ends_text(self, token: int) -> bool:
        return bool(self._engine.llama_vocab_is_eog(self._vocab, token))


def open_vocabulary(path: Path) -> Vocabulary:
    """Reads no weights, and touches no device."""
    engine = llama()
    params = engine.llama_model_default_params()
    params.vocab_only = True
    no_devices = (ctypes.c_void_p * 1)()
    params.devices = ctypes.cast(no_devices, dict(params._fields_)["devices"])
    with activity.step():
        model = engine.llama_model_load_from_file(os.fsencode(path), params)
    if not model:
        raise refusal("The engine cannot load this file")
    return Vocabulary(model)
