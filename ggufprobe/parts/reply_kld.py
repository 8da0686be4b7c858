"""KL divergence on the reference's own replies to the user's examples, through each file's chat template."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from ggufprobe.base.ordering import spread_order
from ggufprobe.engine.batching import Passage
from ggufprobe.parts.answers import TYPICAL_REPLY_TOKENS, unshared_tokens
from ggufprobe.parts.divergence import Divergence, ToScore, look_share
from ggufprobe.parts.part import Turn, Work
from ggufprobe.parts.setup import Setup

MOST_SCORED_TOKENS = 256  # of each reply
DECIDING_REPLIES = 128
OTHER_REPLIES = 32
LEAST_REPLIES = 16


@dataclass(frozen=True, kw_only=True)
class ReplyKld(Divergence):
    name, title, unit = "reply_kld", "KL on the replies", "replies for KL"
    batch_size = 16

    prompts: Mapping[str, list[list[int]]]  # by entry

    @classmethod
    def build(cls, setup: Setup) -> Self | None:
        task, decides = setup.task, setup.task.basis == "replies"
        if not task.material.own_examples or "answers" not in task.parts or (task.quick and not decides):
            return None
        most = setup.available("reply_kld", len(task.material.examples))
        count = min(most, OTHER_REPLIES if task.starts_small or not decides else DECIDING_REPLIES)
        least = min(count, LEAST_REPLIES)
        return cls(
            count=count,
            least=least,
            most=most,
            decides=decides,
            protocol="replies",
            window_tokens=MOST_SCORED_TOKENS,
            look_share=look_share(least, most, quick=task.starts_small) if decides else 1,
            limited_by="prompts" if most == len(task.material.examples) else "saved_reference",
            prompts={entry.name: setup.questions(entry).tokens for entry in setup.entries},
        )

    def items(self, turn: Turn, span: range) -> list[ToScore]:
        prompts, replies = self.prompts[turn.name], turn.reference["answers"]
        if len(replies) < len(prompts):
            return []
        return [
            ToScore(
                Passage(prompts[index] + replies[index].tokens[:MOST_SCORED_TOKENS], len(prompts[index]) - 1),
                None if turn.is_reference else turn.reference["reply_kld"][place].sample,
            )
            for place, index in zip(span, spread_order(len(prompts), span), strict=True)
        ]

    def work(self, count: int) -> Work:
        prompts = next(iter(self.prompts.values()))
        return Work(fed=count * unshared_tokens(prompts), scored=count * TYPICAL_REPLY_TOKENS)
