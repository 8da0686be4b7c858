"""A file's prompts for the examples. Its template is a stranger's program, so it runs in a process of its own."""

from collections.abc import Sequence
from typing import NamedTuple

from ggufprobe.base.errors import EngineError
from ggufprobe.engine.worker import Worker
from ggufprobe.examples.example import Example
from ggufprobe.examples.templates import ChatTemplate, Rendered, TemplateFailure, raw_prompt
from ggufprobe.header.model_file import ModelFile

LIMIT_S = 5.0
LIMIT_S_EACH = 0.05
LIMIT_BYTES = 2**30

_RAW = "asked raw, as `Question: ... Answer:`"


class Chats(NamedTuple):
    prompts: list[str]
    raw: list[bool]  # for each example: asked with no template
    thinks: bool  # the prompts let the model reason, so it needs more tokens
    tools_unseen: bool  # some example's tools are not in its prompt
    notes: list[str]


class Template(NamedTuple):
    text: str | None
    bos: str
    eos: str


def template_of(file: ModelFile, examples: Sequence[Example]) -> Template:
    def token(name: str) -> str:
        index = file.metadata.get(f"tokenizer.ggml.{name}_token_id")
        return (file.token(index) if isinstance(index, int) else None) or ""

    for_tools = file.text("tokenizer.chat_template.tool_use") if any(each.tools for each in examples) else None
    return Template(for_tools or file.text("tokenizer.chat_template"), token("bos"), token("eos"))


def chats_for(template: Template, examples: Sequence[Example], reasoning: bool | None) -> Chats:
    """`reasoning` None leaves the template's own mode."""
    if not template.text:
        return _all_raw(examples, reasoning, "It has no chat template")
    with Worker(engine=False, limit_s=LIMIT_S + LIMIT_S_EACH * len(examples)) as worker:

        def watch() -> None:
            if worker.process.memory_info().rss > LIMIT_BYTES:
                worker.close()

        worker.watch = watch
        try:
            return worker.run(render_chats, template, examples, reasoning)
        except EngineError:
            return _all_raw(examples, reasoning, "Its chat template takes too much time or memory")


def render_chats(template: Template, examples: Sequence[Example], reasoning: bool | None) -> Chats:
    """The work of `chats_for`, in this process and with no limits."""
    try:
        compiled = ChatTemplate(template.text or "", bos=template.bos, eos=template.eos, reasoning=reasoning)
    except TemplateFailure as failure:
        return _all_raw(examples, reasoning, f"Its chat template cannot be read ({failure})")
    rendered: dict[int, Rendered] = {}
    failures: list[str] = []
    for index, example in enumerate(examples):
        try:
            rendered[index] = compiled.render(example)
        except TemplateFailure as failure:
            failures.append(f"example {index + 1}: {failure}")
    if failures and not rendered:
        return _all_raw(examples, reasoning, f"Its chat template fails ({failures[0]})")
    unseen = sum(bool(examples[index].tools) and not each.shows_tools for index, each in rendered.items())
    as_text = sum(each.tool_turns_as_text for each in rendered.values())
    partial = sum(not each.is_whole for each in rendered.values())
    notes = [
        f"Its chat template {fault} {count:,} of {len(examples):,} examples{effect}."
        for count, fault, effect in [
            (len(failures), "fails on", f" ({''.join(failures[:1])}), so those were {_RAW}"),
            (unseen, "has no place for the tools of", ", so the model never saw them"),
            (as_text, "has no place for the earlier tool calls of", ", so those were written as plain text"),
            (partial, "leaves out a message of", ""),
        ]
        if count
    ]
    prompts = [rendered[index].prompt if index in rendered else raw_prompt(each) for index, each in enumerate(examples)]
    return Chats(prompts, [index not in rendered for index in range(len(examples))], compiled.thinks, unseen > 0, notes)


def _all_raw(examples: Sequence[Example], reasoning: bool | None, cause: str) -> Chats:
    prompts = [raw_prompt(example) for example in examples]
    return Chats(prompts, [True] * len(examples), bool(reasoning), False, [f"{cause}, so it was {_RAW}."])
