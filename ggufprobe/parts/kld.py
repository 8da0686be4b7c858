"""KL divergence on windows of a text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from ggufprobe.base.errors import InputError
from ggufprobe.parts.divergence import Divergence, ToScore, look_share
from ggufprobe.parts.part import Turn, Work
from ggufprobe.parts.setup import Setup
from ggufprobe.parts.windows import DEFAULT_TOKENS, FEWEST_WINDOWS, WINDOWINGS, cut_windows, require_length
from ggufprobe.records.quality import KldLimit

LEAST_WINDOWS = 4
QUICK_WINDOWS = 8


@dataclass(frozen=True, kw_only=True)
class TextKld(Divergence):
    name, title, unit = "kld", "KL divergence", "KL windows"
    batch_size = 8

    text: Sequence[int]
    start: list[int]

    @classmethod
    def build(cls, setup: Setup) -> Self | None:
        task, windowing = setup.task, WINDOWINGS[setup.task.material.protocol]
        decides = task.basis != "replies"
        if not task.wants("kld", decides=decides):
            return None
        setup.require_positions(windowing.stride, "a window for KL", "Leave kld out with --only")
        asked = max(FEWEST_WINDOWS, windowing.windows_for(task.tokens)) if isinstance(task.tokens, int) else None
        start, text = setup.reference_tokens(["", (task.text or "").removesuffix("\n")]) or ([], [])
        if task.text is not None:
            require_length(len(text), windowing, asked or FEWEST_WINDOWS)
        most = setup.available("kld", windowing.windows_in(len(text)))
        limited_by: KldLimit = "tokens" if asked and asked < most else "saved_reference" if setup.saved else "text"
        if asked and asked > most:
            raise InputError(
                f"The saved reference holds {most * windowing.scored:,} tokens. Ask for no more, or save it again "
                f"with --tokens {task.tokens}."
            )
        if task.tokens is not None:
            count = least = most = asked or most
        else:
            count = min(most, QUICK_WINDOWS if task.starts_small else windowing.windows_for(DEFAULT_TOKENS))
            least = min(count, LEAST_WINDOWS)
        return cls(
            count=count,
            least=least,
            most=most,
            decides=decides,
            protocol=windowing.name,
            window_tokens=windowing.stride,
            look_share=look_share(least, most, quick=task.starts_small),
            limited_by=limited_by,
            text=text,
            start=start,
        )

    def items(self, turn: Turn, span: range) -> list[ToScore]:
        if turn.is_reference:
            windows = cut_windows(self.text, self.start, WINDOWINGS[self.protocol], span)
            return [ToScore(window, text_tokens=len(self.text)) for window in windows]
        return [ToScore(each.passage, each.sample) for each in turn.reference["kld"][span.start : span.stop]]

    def work(self, count: int) -> Work:
        windowing = WINDOWINGS[self.protocol]
        return Work(fed=count * (windowing.stride - windowing.scored), scored=count * windowing.scored)

    def scaled(self, share: float) -> Self:
        return replace(self, count=min(self.count, max(self.least, round(self.count * share / 4) * 4)))
