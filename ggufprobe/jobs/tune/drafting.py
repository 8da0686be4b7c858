"""Whether speculative decoding with a draft model pays, and at which draft length."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ggufprobe.base import units
from ggufprobe.base.errors import EngineError, InputError
from ggufprobe.base.shell import quoted, quoted_path
from ggufprobe.examples.chat import chats_for, template_of
from ggufprobe.examples.example import Example
from ggufprobe.header.identity import drafting_obstacle
from ggufprobe.header.model_file import ModelFile
from ggufprobe.jobs.tune.confirmation import is_gain
from ggufprobe.jobs.tune.draft_speedup import draft_at
from ggufprobe.jobs.tune.draft_steps import Evidence, Loaded, gather
from ggufprobe.jobs.tune.trials import Trials, Tried
from ggufprobe.memory.placement import place
from ggufprobe.records.memory import RAM
from ggufprobe.records.settings import Settings
from ggufprobe.records.tuning import Draft, Drafting
from ggufprobe.sources.runnable import require_language_model

LENGTHS = [1, 2, 3, 4, 6, 8, 12, 16]
MOST_TOKENS = 8192  # of replies
MOST_TIMING_S = 20
BATCHED_SHARE = 0.5  # of a lone token's time, which a token costs among several replies
# A model wrote these. Drafts do well on code and badly on stories, so any first few mix the kinds.
PROMPTS = [
    "Explain how a refrigerator keeps food cold.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "Write a short story about a ferry pilot who is afraid of fog.",
    "A train covers 180 km in 2.5 hours. How long does it need for 300 km? Show the steps.",
    "Write a polite email that asks a landlord to repair the heating.",
    "What are the advantages and drawbacks of working from home?",
    "Write an SQL query for each customer's latest order, and say how it works.",
    "Give me a simple recipe for lentil soup.",
    "Describe what caused the Industrial Revolution.",
    "Plan a rainy weekend for a family with two small children.",
    "What is the difference between a process and a thread?",
    "How should a beginner train for a run of ten kilometres?",
]


class DraftRequest(NamedTuple):
    file: ModelFile
    prompts: Sequence[str]


def require_suitable(model: ModelFile, draft: ModelFile) -> None:
    require_language_model(model)
    require_language_model(draft)
    if obstacle := drafting_obstacle(model, draft):
        raise InputError(
            f"{draft.name} cannot draft for {model.name}: {obstacle}. Take a smaller model of the same family."
        )


def try_draft(
    trials: Trials, chosen: Tried, command: str, request: DraftRequest, seconds: float
) -> tuple[Drafting, list[Draft]]:
    """With the draft in the room that the chosen settings leave. `command` runs those alone."""
    name, file = request.file.name, trials.file
    try:
        settings, needed_bytes, fits = _placed(trials, chosen, request.file)
        found = Drafting(name, "", settings, needed_bytes)
        if not fits:
            return replace(found, reason=f"It needs {units.size(needed_bytes)} more, for which there is no room."), []
        examples = [Example([{"role": "user", "content": text}], None) for text in request.prompts]
        chats = chats_for(template_of(file, examples), examples, None)
        most_tokens = min(MOST_TOKENS, int(seconds / 2 / (BATCHED_SHARE * chosen.measured()["decode"])))
        models = Loaded(file.paths[0], chosen.settings), Loaded(request.file.paths[0], settings)
        lengths = [length for length in LENGTHS if length < max(2, chosen.settings.batch)]
        evidence = trials.worker.run(gather, *models, chats, lengths, most_tokens, min(MOST_TIMING_S, seconds / 3))
    except EngineError as error:
        problem = trials.explained(error).replace(str(request.file.paths[0]), name)
        return Drafting(name, f"It could not be measured. {problem.rstrip('.')}."), []
    drafts = [draft_at(length, evidence) for length in sorted(evidence.repetitions[0].rounds)]
    best = max(drafts, key=lambda each: each.speedup.value)
    pays, reason = _verdict(trials, chosen, best, evidence)
    drafting = replace(
        found,
        reason=reason,
        prompts=len(evidence.agreement),
        written_tokens=sum(map(len, evidence.agreement)),
        plain_tokens_per_s=1 / statistics.median(each.plain_s for each in evidence.repetitions),
        best_tokens=best.tokens if pays else None,
        server_command=f"{command} {_flags(request.file, settings, best.tokens, trials)}" if pays else None,
    )
    return drafting, drafts


def _placed(trials: Trials, chosen: Tried, draft: ModelFile) -> tuple[Settings, int, bool]:
    """Its settings, the bytes that it adds, and whether they fit. llama-server gives it a plain cache."""
    taken, capacity, plain = trials.sizer().needed(chosen.settings), trials.capacity, Settings()
    left = capacity._replace(
        ram=capacity.ram - capacity.in_ram(taken),
        devices={name: room - taken.get(name, 0) for name, room in capacity.devices.items()},
        process_bytes={},
    )
    own = ["gpu_layers", "cpu_moe", "override_tensor", "tensor_split", "cache_type_k", "cache_type_v", "lora"]
    sizer = trials.sizer(draft, left)
    settings = place(sizer, replace(chosen.settings, **{name: getattr(plain, name) for name in own}))
    needed = {name: sum(buffers) for name, buffers in sizer.allocate(settings).pools.items()}
    total = sum(needed.values())
    within_limit = not trials.memory_bytes or sum(taken.values()) + total <= trials.memory_bytes
    return settings, total, within_limit and left.margin({RAM: 0} | needed) >= 0


def _verdict(trials: Trials, chosen: Tried, best: Draft, evidence: Evidence) -> tuple[bool, str]:
    workload, costs, speedup = trials.workload, chosen.measured(), best.speedup
    figure = f"{speedup.value:.2f}x ({speedup.low:.2f}-{speedup.high:.2f})"
    writing = f"with drafts of {units.counted(best.tokens, 'token')}, writing is {figure} as fast"
    drafted = {"prefill": costs["prefill"] + evidence.draft_prompt_s, "decode": costs["decode"] / speedup.value}
    overall = workload.seconds(costs) / workload.seconds({phase: drafted[phase] for phase in costs})
    if not is_gain(speedup):
        verdict = "It does not pay here" if speedup.value < 1 and speedup.excludes(1) else "No gain was shown"
        return False, f"{verdict}: at best, {writing}."
    if overall <= 1:
        return False, f"It does not pay for this work: {writing}, but the draft must read the prompt too."
    return True, f"It pays: {writing}. With the prompt, which the draft reads too, that is {overall:.2f}x."


def _flags(draft: ModelFile, settings: Settings, length: int, trials: Trials) -> str:
    flags = [f"-md {quoted_path(draft.paths[0])}", "--spec-type draft-simple", f"--spec-draft-n-max {length}"]
    if trials.capacity.devices:
        flags.append(f"-ngld {settings.gpu_layers}")
    if settings.cpu_moe:
        flags.append(f"-ncmoed {settings.cpu_moe}")
    if settings.devices:
        flags.append(f"-devd {quoted(settings.devices.replace('/', ','))}")
    return " ".join(flags)
