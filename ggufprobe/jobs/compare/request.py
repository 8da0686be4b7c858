"""Turns `compare`'s options into its task. The user's files are read and checked here, before any model loads."""

import os
from collections.abc import Mapping, Sequence
from typing import Literal

from ggufprobe.base import options
from ggufprobe.base.errors import InputError
from ggufprobe.base.result_cache import key_of
from ggufprobe.examples import builtin
from ggufprobe.examples.matching import Scorer, judge_for
from ggufprobe.examples.reading import Examples, ExampleSet, read_examples
from ggufprobe.examples.user_text import read_prompts, read_text
from ggufprobe.jobs.compare.saved_reference import SavedReference
from ggufprobe.parts.task import Material, Prompt, Task
from ggufprobe.parts.windows import WINDOWINGS

PARTS = ["speed", "kld", "odds", "answers", "drift"]
MOST_CHARACTERS_A_TOKEN = 32  # an example with more than this for each token of the context is refused unread
# The flag that gives each field of the material.
FLAGS = {
    "examples": "--examples",
    "max_tokens": "--max-tokens",
    "reasoning": "--reasoning",
    "prompts": "--prompts",
    "text_digest": "--text",
    "protocol": "--protocol",
    "depths": "-d",
}

File = str | os.PathLike[str]


def read_task(
    *,
    only: options.Words,
    quick: bool = False,
    examples: Examples | None = None,
    columns: str | Mapping[str, str] | None = None,
    system: File | None = None,
    match: str | Scorer | None = None,
    max_tokens: int | None = None,
    reasoning: bool | str | None = None,
    prompts: File | Sequence[str] | None = None,
    text: File | None = None,
    tokens: int | str | None = None,
    protocol: str | None = None,
    depths: Sequence[int] = (),
    min_speed: float | None = None,
    max_lost: int | None = None,
    context: int,
    saved: SavedReference | None = None,
    saves_reference: bool = False,
) -> Task:
    chosen = set(options.choices(only, "--only", PARTS))
    named = chosen | {"depths"} if depths else set(chosen)
    parts = set(named) if chosen else {*PARTS, "depths"}
    for flag, value, used_by in [
        ("--examples", examples, {"answers"}),
        ("--prompts", prompts, {"odds", "drift"}),
        ("--text", text, {"kld"}),
        ("--tokens", tokens, {"kld"}),
        ("--min-speed", min_speed, {"speed"}),
    ]:
        if value is not None:
            if not used_by & parts:
                raise InputError(f"{flag} needs {' or '.join(sorted(used_by))}, which --only leaves out. Add it there.")
            named |= used_by & parts
    if protocol is not None and protocol not in WINDOWINGS:
        raise InputError(f"--protocol takes {' or '.join(WINDOWINGS)}, not {protocol!r}.")
    options.within(max_tokens, "--max-tokens", 1, 2**17)
    mode = options.choices(reasoning, "--reasoning", options.SWITCH)

    found = _examples(examples, columns, system, context, as_json=match == "json")
    whole_text = builtin.default_text() if text is None else read_text(text)
    material = Material(
        examples=found.examples,
        own_examples=examples is not None,
        columns_used=found.used,
        columns_left=found.left,
        max_tokens=max_tokens,
        reasoning=mode == ["on"] if mode or examples is None else None,
        prompts=_builtin_prompts() if prompts is None else [Prompt(line, "user") for line in read_prompts(prompts)],
        text_digest=key_of(whole_text),
        protocol=protocol or "windows",
        depths=list(depths),
    )
    all_tokens = tokens is None and text is not None and protocol == "llama-perplexity"
    task = Task(
        material=material,
        text=whole_text,
        own_text=text is not None,
        tokens="all" if all_tokens else _token_count(tokens),
        match=match or (saved.match if saved else "auto"),
        parts=frozenset(parts),
        named=frozenset(named),
        quick=quick,
        saves_reference=saves_reference,
        limits_lost=max_lost is not None,
    )
    if saved:
        given = dict(
            zip(FLAGS, [examples, max_tokens, reasoning, prompts, text, protocol, depths or None], strict=True)
        )
        task = _as_saved(task, saved, [field for field, value in given.items() if value is not None])
    judge_for(task.match, task.material.examples)  # refuses a mode that does not suit the expected answers
    return task


def _examples(
    examples: Examples | None, columns: str | Mapping[str, str] | None, system: File | None, context: int, as_json: bool
) -> ExampleSet:
    if examples is not None:
        prompt = None if system is None else read_text(system).strip()
        return read_examples(
            examples, columns=columns, system=prompt, most_characters=MOST_CHARACTERS_A_TOKEN * context, as_json=as_json
        )
    if columns or system is not None:
        raise InputError(f"{'--columns' if columns else '--system'} applies to your own examples. Add --examples FILE.")
    return ExampleSet(builtin.questions(), {}, [])


def _token_count(tokens: int | str | None) -> int | Literal["all"] | None:
    if str(tokens).lower() == "all":
        return "all"
    counts = options.numbers(tokens, "--tokens", 1, options.MAX_TOKENS)
    if len(counts) > 1:
        raise InputError(f"--tokens takes one number with no separator, or `all`, not {tokens!r}.")
    return counts[0] if counts else None


def _builtin_prompts() -> list[Prompt]:
    """Interleaved, so that a shortened list keeps both kinds."""
    pairs = zip(builtin.CLEAR_PROMPTS, builtin.OPEN_PROMPTS, strict=True)
    return [prompt for clear, open_ended in pairs for prompt in (Prompt(clear, "clear"), Prompt(open_ended, "open"))]


def _as_saved(task: Task, saved: SavedReference, given: Sequence[str]) -> Task:
    """The reference cannot be asked anything new, so the task is the one that it was saved with."""
    for field in given:
        if getattr(task.material, field) != getattr(saved.material, field):
            raise InputError(
                f"The reference was saved with another {FLAGS[field]}. Leave that option out to use what it holds, "
                "or save the reference again with it."
            )
    held = {"speed", *saved.results}
    if missing := sorted(task.named - held):
        raise InputError(f"The reference was saved without {missing[0]}. Leave that out, or save the reference again.")
    return task._replace(material=saved.material, text=None, parts=task.parts & held)
