"""What `compare` asks of each file: the built-in material or the user's own, read and checked before any load."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from ggufprobe.base import options
from ggufprobe.base.errors import InputError
from ggufprobe.examples import builtin
from ggufprobe.examples.example import Example
from ggufprobe.examples.matching import Scorer, scorer_for
from ggufprobe.examples.reading import Examples, read_examples
from ggufprobe.examples.user_text import read_prompts, read_text
from ggufprobe.parts.odds import Prompt
from ggufprobe.parts.windows import FEWEST_WINDOWS, PROTOCOLS, Protocol

PARTS = ["speed", "kld", "odds", "answers", "drift"]
TOKEN_PARTS = {"kld", "odds", "drift"}  # these need equal token lists
BUILTIN_ANSWER_TOKENS = 32
EXAMPLE_ANSWER_TOKENS = 256
REASONING_TOKENS = 2048

File = str | os.PathLike[str]


class Task(NamedTuple):
    parts: set[str]
    named: set[str]  # the parts that the user asked for, by name or by giving their material
    fixed: set[str]  # the parts whose amount is the user's, and is never shrunk
    examples: list[Example]
    scorer: Scorer
    max_tokens: int
    reasoning: bool | None
    prompts: list[Prompt]
    text: str
    protocol: Protocol
    windows: int | None  # None when the user gave no number: then all of them if "kld" is fixed

    @property
    def drift_prompts(self) -> list[str]:
        return [prompt.text for prompt in self.prompts if prompt.kind != "clear"]


def read_task(
    *,
    only: options.Words,
    examples: Examples | None,
    match: str | Scorer,
    max_tokens: int | None,
    reasoning: bool | str | None,
    prompts: File | Sequence[str] | None,
    text: File | None,
    tokens: int | str | None,
    protocol: str,
    max_kld: float | None,
    min_speed: float | None,
) -> Task:
    chosen = set(options.choices(only, "--only", PARTS))
    parts = chosen or set(PARTS)
    named = set(chosen)
    for flag, value, used_by in [
        ("--examples", examples, {"answers"}),
        ("--prompts", prompts, {"odds", "drift"}),
        ("--text", text, {"kld"}),
        ("--tokens", tokens, {"kld"}),
        ("--max-kld", max_kld, {"kld"}),
        ("--min-speed", min_speed, {"speed"}),
    ]:
        if value is not None:
            if not used_by & parts:
                raise InputError(f"{flag} needs {' or '.join(sorted(used_by))}, which --only leaves out. Add it there.")
            named |= used_by & parts

    if protocol not in PROTOCOLS:
        raise InputError(f"--protocol takes {' or '.join(PROTOCOLS)}, not {protocol!r}.")
    counts = [] if str(tokens).lower() == "all" else options.numbers(tokens, "--tokens", 1, options.MAX_TOKENS)
    if len(counts) > 1:
        raise InputError(f"--tokens takes one number with no separator, or `all`, not {tokens!r}.")
    fixed = {"kld"} if tokens is not None or (text is not None and protocol == "llama-perplexity") else set()
    fixed |= ({"answers"} if examples is not None else set()) | ({"odds", "drift"} if prompts is not None else set())

    options.within(max_tokens, "--max-tokens", 1, 2**17)
    mode = options.choices(reasoning, "--reasoning", options.SWITCH)
    thinking = mode == ["on"] if mode or examples is None else None
    usual_tokens = BUILTIN_ANSWER_TOKENS if examples is None else EXAMPLE_ANSWER_TOKENS
    questions = builtin.questions() if examples is None else read_examples(examples).examples
    return Task(
        parts=parts,
        named=named,
        fixed=fixed,
        examples=questions,
        scorer=scorer_for(match, questions),
        max_tokens=max_tokens or (REASONING_TOKENS if thinking else usual_tokens),
        reasoning=thinking,
        prompts=_builtin_prompts() if prompts is None else [Prompt(line, "user") for line in read_prompts(prompts)],
        text=builtin.default_text() if text is None else read_text(text),
        protocol=PROTOCOLS[protocol],
        windows=max(FEWEST_WINDOWS, PROTOCOLS[protocol].windows_for(counts[0])) if counts else None,
    )


def _builtin_prompts() -> list[Prompt]:
    """Interleaved, so that a shortened list keeps both kinds."""
    pairs = zip(builtin.CLEAR_PROMPTS, builtin.OPEN_PROMPTS, strict=True)
    return [prompt for clear, open_ended in pairs for prompt in (Prompt(clear, "clear"), Prompt(open_ended, "open"))]
