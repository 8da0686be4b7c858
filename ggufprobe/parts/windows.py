"""Which positions of a text are scored for KL divergence."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ggufprobe.base.errors import InputError
from ggufprobe.engine.model import Model

DEFAULT_TOKENS = 3000
FEWEST_WINDOWS = 2  # an interval needs two


class Protocol(NamedTuple):
    name: str
    stride: int
    width: int  # a window's last token is only a target
    first_scored: int
    spread: bool  # evenly over the text, or from its beginning

    @property
    def scored(self) -> int:
        return self.width - 1 - self.first_scored

    def windows_for(self, tokens: int) -> int:
        return -(-tokens // self.scored)

    def windows_in(self, text_tokens: int) -> int:
        return max(0, (text_tokens - self.width) // self.stride + 1)


PROTOCOLS = {
    # Position 0 is left out: it has seen only the start token, so every window would repeat it.
    "windows": Protocol("windows", stride=128, width=129, first_scored=1, spread=True),
    "llama-perplexity": Protocol("llama-perplexity", stride=512, width=512, first_scored=256, spread=False),
}


class Tokenized(NamedTuple):
    tokens: NDArray[np.int32]
    bos: int | None


def tokenize_text(model: Model, text: str) -> Tokenized:
    return Tokenized(np.array(model.tokenize(text.removesuffix("\n")), np.int32), model.bos)


def require_length(text: Tokenized, protocol: Protocol, windows: int) -> None:
    if protocol.windows_in(len(text.tokens)) < windows:
        needed = (windows - 1) * protocol.stride + protocol.width
        remedy = "Give a longer --text" + (", or fewer --tokens" if windows > FEWEST_WINDOWS else "")
        raise InputError(
            f"The text is too short: it has {len(text.tokens):,} tokens, and {needed:,} are needed. {remedy}."
        )


def cut_windows(text: Tokenized, protocol: Protocol, count: int) -> NDArray[np.int32]:
    last = protocol.windows_in(len(text.tokens)) - 1 if protocol.spread else count - 1
    starts = np.linspace(0, last, count).round().astype(int) * protocol.stride
    windows: NDArray[np.int32] = text.tokens[starts[:, None] + np.arange(protocol.width)]
    if text.bos is not None:
        windows[:, 0] = text.bos
    return windows
