"""What a file says, beside what the reference says."""

from typing import Literal

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.section import Section


class WorstToken(Section):
    kld: float
    context: str
    reference_top: str
    top: str


class Kld(Section):
    """KL divergence from the reference, in nats a token."""

    tokens: int
    mean: Estimate
    same_top: Estimate
    median: float
    p99: float
    max: float
    perplexity: float
    perplexity_ratio: Estimate
    protocol: str
    window_tokens: int
    text_tokens: int
    window_means: list[float] = []
    worst: list[WorstToken] = []


class Word(Section):
    text: str
    probability: float


class PromptOdds(Section):
    prompt: str
    kind: Literal["clear", "open", "user"]
    top: list[Word]  # this file's ten likeliest next words; the reference's are in its own entry
    kept: bool | None = None
    shift: float | None = None  # change in the probability of the reference's top word, without sign
    old_top_probability: float | None = None  # this file's odds for the reference's top word
    new_top_reference_probability: float | None = None  # the reference's odds for this file's top word
    near_tie: bool | None = None


class Odds(Section):
    prompts: int
    kept: int | None = None
    median_shift: float | None = None
    max_shift: float | None = None
    details: list[PromptOdds] = []


class Answer(Section):
    prompt: str
    expected: str | None
    text: str
    right: bool | None  # with no expected answer: whether it agrees with the reference
    cut_off: bool = False
    change: Literal["lost", "gained"] | None = None
    group: str | None = None


class Answers(Section):
    total: int
    right: int | None
    lost: int | None = None
    gained: int | None = None
    p_value: float | None = None
    cut_off: int = 0
    more_examples_needed: int | None = None
    source: Literal["built-in", "examples"] = "built-in"
    scored_against: Literal["expected", "reference"] = "expected"
    chat_template: bool = True
    details: list[Answer] = []


class Continuation(Section):
    prompt: str
    text: str
    identical: bool | None = None
    same_characters: int | None = None  # before the first difference from the reference's text


class Control(Section):
    """The file against itself, with only the batch shape changed."""

    texts: int
    identical: int
    median_same_characters: float


class Drift(Section):
    texts: int
    tokens: int
    identical: int | None = None
    median_same_characters: float | None = None
    control: Control | None = None
    beyond_control: bool | None = None
    details: list[Continuation] = []


class Quality(Section):
    """The reference's entry holds its own words and answers, and None for each difference."""

    kld: Kld | None = None
    odds: Odds | None = None
    answers: Answers | None = None
    drift: Drift | None = None
    different_model: bool = False
