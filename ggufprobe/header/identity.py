"""Whether two files are one model, judged from a summary that can be kept after the file is gone."""

import re
import struct
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from itertools import chain, repeat
from typing import NamedTuple

import msgspec

from ggufprobe.base import units
from ggufprobe.header.model_file import ModelFile
from ggufprobe.header.roles import layer_of
from ggufprobe.header.values import LongArray

_NORMAL, _UNUSED = 1, 5  # token types
_SPARE_NAME = re.compile(
    rb"[<\[]\W*(?:pad|unused|reserved|dummy|extra|spare|special|control|place\W*holder)\D*[0-9]+\W*[>\]]", re.IGNORECASE
)
_SPECIAL = struct.Struct("<II?")  # a token's place, its hash, and whether it is spare
_MOST_SPECIAL = 7500  # 90 kB as JSON. A renamed token past these makes two lists differ.
_MOST_EXTRA_DRAFT_TOKENS, _FIRST_COMPARED_DRAFT_TOKEN = 128, 5  # llama.cpp's
# The tokenizers and pre-tokenizers for which llama.cpp adds BOS when the file does not say.
_ADD_BOS = re.compile(
    "llama|bert|llama3|llama-v3|llama-bpe|falcon3|falcon-h1|midm-2.0|lfm2|tekken|tekken-num3|pixtral|chameleon"
)


class Identity(msgspec.Struct, frozen=True):
    """What stays the same when a model is quantized, or converted by someone else."""

    architecture: str | None
    layers: int  # without the MTP layers
    layer_weights: int  # not the whole file's: some converters also store a tied output matrix
    tokens: int | None
    token_sum: int  # of every token's hash, so that single tokens can be taken out again
    special_tokens: bytes  # `_SPECIAL` for each token that is not a piece of a word
    adds_bos: bool


class Relation(NamedTuple):
    same_model: bool  # the same shapes and tokens. A fine-tune has those too.
    same_tokens: bool  # but for the names of spare tokens
    notes: list[str]  # on the other file


def identity_of(file: ModelFile) -> Identity:
    layers = (file.count("block_count") or 0) - (file.count("nextn_predict_layers") or 0)
    weights = sum(
        tensor.weights
        for tensor in file.tensors
        if len(tensor.shape) > 1 and (layer := layer_of(tensor.name)) is not None and layer < layers
    )
    types = file.metadata.get("tokenizer.ggml.token_type")
    numbers = tuple(each for each in types if type(each) is int) if isinstance(types, list | LongArray) else ()
    token_sum, special = _summary(file.token_list_bytes() or b"", numbers)
    return Identity(file.architecture, layers, weights, file.vocabulary, token_sum, special, _adds_bos(file))


def relation(reference: Identity, other: Identity) -> Relation:
    ours, theirs = _special_tokens(reference), _special_tokens(other)
    renamed = [
        place
        for place in ours.keys() & theirs.keys()
        if ours[place].hash != theirs[place].hash and (ours[place].spare or theirs[place].spare)
    ]
    explained = sum(ours[place].hash - theirs[place].hash for place in renamed)
    same_tokens = reference.tokens == other.tokens and reference.token_sum - other.token_sum == explained
    shapes = {(each.architecture, each.layers, each.layer_weights) for each in (reference, other)}
    notes = []
    if same_tokens and renamed:
        notes.append(
            f"Its token list differs from the reference's only in the names of "
            f"{units.counted(len(renamed), 'spare token')}, and is taken to be the same."
        )
    if same_tokens and reference.adds_bos != other.adds_bos:
        does, does_not = ("It", "the reference") if other.adds_bos else ("The reference", "this file")
        notes.append(
            f"{does} puts a start token (BOS) before a text, and {does_not} does not: their add_bos_token flags "
            "differ. That alone can change what they write."
        )
    return Relation(same_tokens and len(shapes) == 1, same_tokens, notes)


def drafting_obstacle(model: ModelFile, draft: ModelFile) -> str | None:
    """Why llama.cpp would refuse `draft` for speculative decoding with `model`, if it would."""
    files = model, draft
    if len({file.text("tokenizer.ggml.model") for file in files}) > 1:
        return "their tokenizers are of different kinds"
    starts = {file.metadata.get("tokenizer.ggml.bos_token_id") if _adds_bos(file) else "none" for file in files}
    if len(starts) > 1:
        return "they begin a text with different tokens"
    ours, theirs = (list(_texts(file.token_list_bytes() or b"")) for file in files)
    if abs(len(ours) - len(theirs)) > _MOST_EXTRA_DRAFT_TOKENS:
        return f"it has {len(theirs):,} tokens, and the model {len(ours):,}"
    shared = slice(_FIRST_COMPARED_DRAFT_TOKEN, min(len(ours), len(theirs)))
    return None if ours[shared] == theirs[shared] else "their token lists differ"


class _Token(NamedTuple):
    hash: int
    spare: bool


def _special_tokens(identity: Identity) -> dict[int, _Token]:
    return {place: _Token(*rest) for place, *rest in _SPECIAL.iter_unpack(identity.special_tokens)}


@lru_cache(maxsize=2)  # the files of a run mostly have one token list
def _summary(stored: bytes, types: tuple[int, ...]) -> tuple[int, bytes]:
    total, special = 0, []
    for place, (text, kind) in enumerate(zip(_texts(stored), chain(types, repeat(_NORMAL)), strict=False)):
        hashed = int.from_bytes(blake2b(b"%d %b" % (place, text), digest_size=4).digest())
        total += hashed
        if kind != _NORMAL or (text[:1] in b"<[" and text[-1:] in b">]"):
            special.append(_SPECIAL.pack(place, hashed, kind == _UNUSED or bool(_SPARE_NAME.fullmatch(text))))
    # Spare tokens lie at the start of a list or at its end.
    if len(special) > _MOST_SPECIAL:
        del special[_MOST_SPECIAL // 2 : -_MOST_SPECIAL // 2]
    return total, b"".join(special)


def _texts(stored: bytes) -> Iterator[bytes]:
    at = 0
    while at < len(stored):
        start = at + 8
        at = start + int.from_bytes(stored[at:start], "little")
        yield stored[start:at]


def _adds_bos(file: ModelFile) -> bool:
    """As llama.cpp decides it."""
    names = [file.text("tokenizer.ggml.model") or "", file.text("tokenizer.ggml.pre") or ""]
    if "gemma4" in names:  # whatever the flag says
        return True
    stated = file.metadata.get("tokenizer.ggml.add_bos_token")
    return stated if isinstance(stated, bool) else any(map(_ADD_BOS.fullmatch, names))
