"""What a file says, beside what the reference says."""

from typing import Literal

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.section import Section

KldLimit = Literal["time", "tokens", "text", "prompts", "saved_reference"]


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
    window_means: list[float] = []  # in the order of scoring; for replies, one for each
    looks: int = 1  # how often the interval was consulted, which it allows for
    worst: list[WorstToken] = []
    limited_by: KldLimit | None = None  # what kept more from being scored, had more been wanted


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
    right: bool | None  # None when unclear. With no expected answer: whether it agrees with the reference.
    cut_off: bool = False
    change: Literal["lost", "gained"] | None = None
    group: str | None = None
    loops: bool = False
    possibly_lost: bool = False  # an unclear reply, on either side, may hide a loss here


class LabelCounts(Section):
    expected: int
    given: int
    right: int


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
    unclear: int = 0
    possibly_lost: int = 0
    loops: int = 0  # of the replies that were cut off
    unasked: int = 0  # examples that an interrupted run did not reach
    loss_bound: float | None = None  # one-sided 95%, as a share of the examples, with the possibly lost as lost
    commonest: str | None = None  # the expected answer that occurs most often
    commonest_count: int | None = None
    labels: dict[str, LabelCounts] = {}
    max_tokens: int | None = None
    tools_unseen: bool = False
    first_prompt: str | None = None  # as the model got it
    columns_used: dict[str, str] = {}  # the user's name -> what it was taken for
    columns_left: list[str] = []
    details: list[Answer] = []

    @property
    def net_loss(self) -> int | None:
        return None if self.lost is None or self.gained is None else self.lost - self.gained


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


class AtDepth(Section):
    """With so many tokens in the context."""

    depth: int
    kld: Kld | None  # of the tokens just before that depth
    asked: int  # facts that were planted earlier in the text
    recalled: int


class Quality(Section):
    """The reference's entry holds its own words and answers, and None for each difference."""

    kld: Kld | None = None
    odds: Odds | None = None
    answers: Answers | None = None
    drift: Drift | None = None
    different_model: bool = False
    reply_kld: Kld | None = None  # on the reference's own replies to the user's examples
    depths: list[AtDepth] | None = None
    reused: bool = False  # some of it comes from an earlier run
    saved_reference: bool = False  # all of it comes from a saved reference, whose weights need not be here
