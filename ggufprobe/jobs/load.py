"""`ggufprobe.load`: a model in the caller's own process, for scripts that need tokens and logits."""

from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np

from ggufprobe.base import options
from ggufprobe.base.errors import InputError
from ggufprobe.base.progress import Progress, silent
from ggufprobe.engine import batching
from ggufprobe.engine.devices import describe_engine
from ggufprobe.engine.flags import EngineFlags, combinations
from ggufprobe.engine.model import Logits, Model
from ggufprobe.engine.worker import Worker
from ggufprobe.examples.chat import chats_for, template_of
from ggufprobe.examples.conversations import read_messages, read_tools
from ggufprobe.examples.example import Example
from ggufprobe.header.model_file import ModelFile
from ggufprobe.host.facts import describe_machine
from ggufprobe.memory.capacity import capacity_of
from ggufprobe.memory.placement import place
from ggufprobe.memory.sizer import Sizer
from ggufprobe.parts import odds
from ggufprobe.records.quality import Word
from ggufprobe.records.speed import Phase, Speed
from ggufprobe.sources.locate import ModelName
from ggufprobe.sources.runnable import find_runnable
from ggufprobe.speed import estimates, slices

REPLY_TOKENS, REPLY_TOKENS_WITH_REASONING = 256, 2048


class LoadedModel:
    """Every call starts from an empty cache. Close it, or use it in a `with` block."""

    def __init__(self, model: Model, file: ModelFile) -> None:
        self._model, self._file = model, file
        self.settings, self.vocabulary_size = model.settings, model.vocabulary_size

    def __enter__(self) -> "LoadedModel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._model.close()

    def tokenize(self, text: str, *, bos: bool = True, special: bool = False) -> list[int]:
        """`bos` puts the start token first if the model uses one. `special` reads control tokens in the text."""
        return self._with_tokenizer().tokenize(text, bos=bos, special=special)

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self._with_tokenizer().text(tokens)

    def logits(self, prompt: str | Sequence[int]) -> Logits:
        """One row for each token: row `i` scores the token that follows token `i`."""
        tokens = self._tokens(prompt)
        found, done = np.empty((len(tokens), self.vocabulary_size), np.float32), 0
        with batching.shaped(self._model, len(tokens), 1, len(tokens)):
            for block in self._model.evaluate(tokens, 0, np.arange(len(tokens)), True):
                found[done : done + len(block)] = block
                done += len(block)
        return found

    def top_k(self, prompt: str | Sequence[int], k: int = 10) -> list[Word]:
        """The likeliest next words, with their odds over the full vocabulary."""
        options.within(k, "k", 1, self.vocabulary_size)
        return odds.rank(self._with_tokenizer(), [odds.ToRank(self._tokens(prompt))], shown=k)[0].words

    def generate(self, prompt: str | Sequence[int], max_tokens: int = 64) -> str:
        """The greedy continuation of a raw prompt."""
        options.within(max_tokens, "max_tokens", 1, self.settings.context or 1)
        return self.detokenize(batching.generate(self._model, [self._tokens(prompt)], max_tokens)[0].tokens)

    def chat(
        self,
        messages: str | Sequence[dict[str, Any]],
        max_tokens: int | None = None,
        *,
        tools: Sequence[dict[str, Any]] | None = None,
        reasoning: bool | None = None,
    ) -> str:
        """The greedy reply to one question, or to messages with a `role` and `content`, through the file's template.

        It is as the model wrote it, with any reasoning. `reasoning` turns a thinking model's on or off.
        """
        options.within(max_tokens, "max_tokens", 1, self.settings.context or 1)
        turns = [{"role": "user", "content": messages}] if isinstance(messages, str) else list(messages)
        examples = [Example(read_messages(turns), None, read_tools(list(tools)) if tools else None)]
        template = template_of(self._file, examples)
        if not template.text:
            raise InputError(f"{self._file.name} has no chat template. Write the prompt yourself, for `generate`.")
        chats = chats_for(template, examples, reasoning)
        if chats.raw[0] or chats.tools_unseen:
            fault = "fails on this chat" if chats.raw[0] else "leaves tools out"
            raise InputError(
                f"The chat template of {self._file.name} {fault}. "
                "Give only plain turns of the user and the assistant, or write the prompt yourself, for `generate`."
            )
        tokens = self._tokens(self.tokenize(chats.prompts[0], special=True))
        room = max(1, (self.settings.context or 1) - len(tokens))
        limit = max_tokens or min(room, REPLY_TOKENS_WITH_REASONING if chats.thinks else REPLY_TOKENS)
        return self.detokenize(batching.generate(self._model, [tokens], limit)[0].tokens)

    def time_prefill(self, tokens: int = 512, *, depth: int = 0, repetitions: int = 3) -> Speed:
        return self._timed("prefill", tokens, depth, repetitions)

    def time_decode(self, tokens: int = 128, *, depth: int = 0, repetitions: int = 1) -> Speed:
        return self._timed("decode", tokens, depth, repetitions)

    def _timed(self, phase: Phase, tokens: int, depth: int, repetitions: int) -> Speed:
        room = (self.settings.context or 0) // self.settings.parallel
        options.within(depth, "depth", 0, room - 1)
        options.within(tokens, "tokens (the context less the depth)", 1, room - depth)
        options.within(repetitions, "repetitions", 1, 10_000)
        self._model.open()
        slices.warm_up(self._model)
        parts = slices.cut(phase, tokens, depth, [self.settings]) * repetitions
        samples = [slices.time_slice(self._model, part, round) for round, part in enumerate(parts)]
        speed = estimates.speed_of(phase, samples)
        return Speed(phase, tokens, depth, self.settings.threads, speed, samples=samples, repetitions=repetitions)

    def _with_tokenizer(self) -> Model:
        if self._file.token(0) is None:  # the engine would abort the process
            raise InputError("This model has no token list, so it takes and gives token numbers only.")
        return self._model

    def _tokens(self, prompt: str | Sequence[int]) -> list[int]:
        tokens = self.tokenize(prompt) if isinstance(prompt, str) else [int(token) for token in prompt]
        self._model.check(tokens)
        options.within(
            len(tokens), "The prompt's length in tokens (raise `context` for more)", 1, self.settings.context or 1
        )
        return tokens


def load(model: ModelName, *, progress: Progress = silent, **flags: Unpack[EngineFlags]) -> LoadedModel:
    """A dry run in a worker comes first, so that a file on which the engine aborts does not end the caller."""
    files, settings = find_runnable(model, progress).models, combinations(flags)
    if len(files) * len(settings) > 1:
        raise InputError("load takes one model and one value for each option. Use bench or compare for several.")
    file, machine = files[0], describe_machine()
    with Worker() as worker:
        machine.engine = worker.run(describe_engine, settings[0].rpc)
        sizer = Sizer(worker, file, file.paths[0], capacity_of(machine))
        resolved = place(sizer, settings[0])
        sizer.allocate(resolved)
    return LoadedModel(Model(file.paths[0], resolved), file)
