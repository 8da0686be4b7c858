"""Which positions of a text are scored for KL divergence."""

from collections.abc import Sequence
from typing import NamedTuple

from ggufprobe.base.errors import InputError
from ggufprobe.base.ordering import spread_order
from ggufprobe.engine.batching import Passage

DEFAULT_TOKENS = 3000
FEWEST_WINDOWS = 2  # an interval needs two


class Windowing(NamedTuple):
    """A value of `--protocol`."""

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


WINDOWINGS = {
    # Position 0 is left out: it has seen only the start token, so every window would repeat it.
    "windows": Windowing("windows", stride=128, width=129, first_scored=1, spread=True),
    "llama-perplexity": Windowing("llama-perplexity", stride=512, width=512, first_scored=256, spread=False),
}


def require_length(text_tokens: int, windowing: Windowing, windows: int) -> None:
    if windowing.windows_in(text_tokens) < windows:
        needed = (windows - 1) * windowing.stride + windowing.width
        remedy = "Give a longer --text" + (", or fewer --tokens" if windows > FEWEST_WINDOWS else "")
        raise InputError(f"The text is too short: it has {text_tokens:,} tokens, and {needed:,} are needed. {remedy}.")


def cut_windows(text: Sequence[int], start: list[int], windowing: Windowing, span: range) -> list[Passage]:
    """`start` holds the start token, if the model uses one, which takes the place of each window's first."""
    places = spread_order(windowing.windows_in(len(text)), span) if windowing.spread else span
    firsts = (place * windowing.stride for place in places)
    return [Passage([*start, *text[at + len(start) : at + windowing.width]], windowing.first_scored) for at in firsts]
