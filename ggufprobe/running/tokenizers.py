"""Texts as tokens, before any model is loaded. Files with one tokenizer share the work."""

import hashlib
from collections.abc import Sequence
from typing import Self

from ggufprobe.engine.vocabulary import Vocabulary, open_vocabulary
from ggufprobe.engine.worker import Worker
from ggufprobe.header.model_file import ModelFile


class Tokenizers:
    """It has a worker of its own, so that a long text does not count towards a model's memory."""

    def __init__(self) -> None:
        self._worker = Worker()
        self._hosted: bytes | None = None
        self._digests: dict[ModelFile, bytes] = {}
        self._known: dict[object, list[list[int]]] = {}

    def tokenize(self, file: ModelFile, texts: Sequence[str], special: Sequence[bool] = ()) -> list[list[int]]:
        """Each begins with the start token, if the file uses one. `special` marks texts that hold control tokens."""
        digest = self._digests[file] = self._digests.get(file) or _tokenizer_digest(file)
        key = digest, tuple(texts), tuple(special)
        if key not in self._known:
            if self._worker.ended:  # on another file
                self._worker, self._hosted = Worker(), None
            if self._hosted != digest:
                self._worker.host(open_vocabulary, file.paths[0])
                self._hosted = digest
            self._known[key] = self._worker.call(_tokenize, texts, special or [False] * len(texts))
        return self._known[key]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._worker.close()


def _tokenizer_digest(file: ModelFile) -> bytes:
    header, digest = file.shards[0], hashlib.sha256(repr(file.architecture).encode())
    for key in header.keys:
        if key.name.startswith("tokenizer.ggml."):
            digest.update(header.source.read(key.start, key.end - key.start))
    return digest.digest()


def _tokenize(vocabulary: Vocabulary, texts: Sequence[str], special: Sequence[bool]) -> list[list[int]]:
    return [vocabulary.tokenize(text, special=flag) for text, flag in zip(texts, special, strict=True)]
