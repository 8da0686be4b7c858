"""What `tune` tried, and what it found."""

from typing import Literal

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.section import Section
from ggufprobe.records.settings import Settings

Goal = Literal["chat", "prompts", "serving"]


class Trial(Section):
    """How one setting fared. Times are for the whole workload."""

    outcome: Literal["timed", "no room", "failed"]
    reason: str | None = None  # why it was not timed
    is_default: bool = False
    relative_speed: float | None = None  # to the search's winner, from rounds that were timed side by side
    total_s: float | None = None
    first_token_s: float | None = None  # of the last user, when all ask at once
    user_tokens_per_s: float | None = None  # at which each user's reply is written
    tokens_per_s: float | None = None  # written for all users over the total time; read, where nothing is written
    cache_speedup: Estimate | None = None  # of a quantized cache, over the same settings with a plain one


class Draft(Section):
    """Speculative decoding at one draft length."""

    tokens: int
    accepted_share: float  # of the drafted tokens
    speedup: Estimate  # of writing
    tokens_per_round: float | None = None
    draft_s: float | None = None  # of a round
    verify_s: float | None = None


class Drafting(Section):
    """The draft model, and whether it pays."""

    name: str
    reason: str
    settings: Settings | None = None
    needed_bytes: int | None = None  # on top of the model's own
    prompts: int | None = None
    written_tokens: int | None = None
    plain_tokens_per_s: float | None = None
    best_tokens: int | None = None  # the draft length to use; None if none pays
    server_command: str | None = None


class Tuning(Section):
    goal: Goal
    prompt_tokens: int  # for each user
    written_tokens: int
    users: int
    speedup: Estimate | None = None  # of the search's winner over the defaults, in fresh rounds
    keep_defaults: bool = False
    drafting: Drafting | None = None


def changed_flags(settings: Settings, defaults: Settings) -> str:
    """What tells a setting from the defaults, as llama.cpp's tools take it."""
    changed = [name for name in Settings.__struct_fields__ if getattr(settings, name) != getattr(defaults, name)]
    return " ".join(map(settings.flag, changed))
