"""The text on which importance matrices and sensitivity are measured. KL is never scored on it."""

import itertools
import os
import random
import tomllib
from importlib import resources
from pathlib import Path
from typing import NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.engine.vocabulary import open_vocabulary
from ggufprobe.engine.worker import Worker
from ggufprobe.examples.chat import chats_for, template_of
from ggufprobe.examples.example import Example
from ggufprobe.examples.user_text import read_text
from ggufprobe.header.model_file import ModelFile

BUILT_IN = "ggufprobe's built-in calibration text"
CHUNK_TOKENS = 512  # as llama-imatrix
MOST_CHUNKS = 256
WINDOW_TOKENS = 129  # as `compare`: the last is only a target
# A model parks its attention on the first token, whose own odds nobody uses. They are also the most sensitive.
FIRST_SCORED = 1
PHRASE_CHARACTERS = 64  # two texts do not share so many by chance
MOST_SHARED = 0.05  # of the scored text: room for a licence or a heading that both hold
MOST_PHRASES = 200


class CalibrationText(NamedTuple):
    name: str
    pieces: list[str | list[str]]  # plain text, or the turns of a chat


class Calibration(NamedTuple):
    """The text in one model's tokens."""

    name: str
    pieces: list[list[int]]
    bos: int | None

    def chunks(self) -> list[list[int]]:
        """Cut as llama-imatrix cuts them. Of a very long text, an even sample."""
        start = [] if self.bos is None else [self.bos]
        tokens = [*start, *itertools.chain(*self.pieces)]
        count = len(tokens) // CHUNK_TOKENS
        kept = min(count, MOST_CHUNKS)
        firsts = (index * count // kept * CHUNK_TOKENS for index in range(kept))
        return [[*start, *tokens[first + len(start) : first + CHUNK_TOKENS]] for first in firsts]

    def windows(self) -> list[list[int]]:
        """Each piece in turn gives one, so that the first few are a fair sample."""
        start = [] if self.bos is None else [self.bos]
        length, by_piece = WINDOW_TOKENS - len(start), []
        for piece in self.pieces:
            firsts = list(range(0, len(piece) - length + 1, length))
            random.Random(0).shuffle(firsts)
            by_piece.append([[*start, *piece[first : first + length]] for first in firsts])
        return [window for turn in itertools.zip_longest(*by_piece) for window in turn if window]


def read_calibration(path: str | os.PathLike[str] | None) -> CalibrationText:
    if path is not None:
        return CalibrationText(Path(path).name, [read_text(path)])
    source = (resources.files("ggufprobe.quantize") / "data" / "calibration.toml").read_text(encoding="utf-8")
    return CalibrationText(BUILT_IN, [piece.get("turns") or piece["text"] for piece in tomllib.loads(source)["pieces"]])


def require_unseen(calibration: CalibrationText, scored: str) -> None:
    """A file that was fitted to a text looks better on it than it is."""
    known = " ".join(" ".join(each if isinstance(each, str) else " ".join(each) for each in calibration.pieces).split())
    scored = " ".join(scored.split())
    if max(_share_within(scored, known), _share_within(known, scored) * len(known) / len(scored)) > MOST_SHARED:
        raise InputError(
            f"The text that KL is scored on overlaps the calibration text ({calibration.name}), which would flatter "
            "the files made from it. Split your text in two: one part for --calibration, and the other for --text."
        )


def _share_within(text: str, other: str) -> float:
    step = max(PHRASE_CHARACTERS, len(text) // MOST_PHRASES)
    phrases = [text[at : at + PHRASE_CHARACTERS] for at in range(0, max(1, len(text) - PHRASE_CHARACTERS), step)]
    return sum(phrase in other for phrase in phrases) / len(phrases)


def tokenized(text: CalibrationText, file: ModelFile) -> Calibration:
    chats = [piece for piece in text.pieces if isinstance(piece, list)]
    examples = [Example([_turn(*each) for each in enumerate(turns[:-1])], None) for turns in chats]
    template = template_of(file, examples)
    prompts = iter(chats_for(template, examples, False).prompts if examples else [])
    pieces = [each if isinstance(each, str) else next(prompts) + each[-1] + template.eos for each in text.pieces]
    with Worker() as worker:
        calibration = Calibration(text.name, *worker.run(_tokenize, file.paths[0], pieces))
    if not calibration.chunks():
        raise InputError(
            f"{text.name} has {sum(map(len, calibration.pieces)):,} tokens, and calibration needs at least "
            f"{CHUNK_TOKENS}. Give a longer text, ideally 10,000 tokens or more, or leave --calibration out."
        )
    return calibration


def _turn(index: int, content: str) -> dict[str, str]:
    return {"role": "assistant" if index % 2 else "user", "content": content}


def _tokenize(path: Path, pieces: list[str]) -> tuple[list[list[int]], int | None]:
    """Control tokens are read as such, so that a user's text can hold chats too."""
    with open_vocabulary(path) as vocabulary:
        found = [vocabulary.tokenize(piece, bos=False, special=True) for piece in pieces]
        return [tokens[1:] if tokens[:1] == [vocabulary.bos] else tokens for tokens in found], vocabulary.bos
