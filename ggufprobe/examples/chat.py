"""A file's prompts for the examples. Its template is a stranger's program, so it runs in a process of its own."""

from typing import NamedTuple

from ggufprobe.base.errors import EngineError, InputError
from ggufprobe.engine.worker import Worker
from ggufprobe.examples.example import Example
from ggufprobe.examples.templates import raw_prompt, render_chats
from ggufprobe.header.model_file import ModelFile

LIMIT_S = 5.0
LIMIT_S_EACH = 0.01
LIMIT_BYTES = 2**30


class Chats(NamedTuple):
    prompts: list[str]
    why_raw: str | None = None


class Template(NamedTuple):
    text: str | None
    bos: str
    eos: str


def template_of(file: ModelFile, examples: list[Example]) -> Template:
    def token(name: str) -> str:
        index = file.metadata.get(f"tokenizer.ggml.{name}_token_id")
        return (file.token(index) if isinstance(index, int) else None) or ""

    for_tools = file.text("tokenizer.chat_template.tool_use") if any(each.tools for each in examples) else None
    return Template(for_tools or file.text("tokenizer.chat_template"), token("bos"), token("eos"))


def _render(template: Template, examples: list[Example], reasoning: bool | None) -> list[str]:
    return render_chats(template.text or "", examples, bos=template.bos, eos=template.eos, reasoning=reasoning)


def chats_for(template: Template, examples: list[Example], reasoning: bool | None) -> Chats:
    why_raw = "It has no chat template"
    if template.text:
        with Worker(engine=False, limit_s=LIMIT_S + LIMIT_S_EACH * len(examples)) as worker:

            def watch() -> None:
                if worker.process.memory_info().rss > LIMIT_BYTES:
                    worker.close()

            worker.watch = watch
            try:
                return Chats(worker.run(_render, template, examples, reasoning))
            except InputError as error:
                why_raw = str(error).partition(". ")[0]
            except EngineError:
                why_raw = "Its chat template takes too much time or memory"
    return Chats([raw_prompt(example) for example in examples], why_raw)
