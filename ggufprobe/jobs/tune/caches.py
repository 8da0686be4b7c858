"""Quantized caches. They change answers, so one is offered only with `compare`'s KL at the depth of -c."""

from collections.abc import Sequence

from msgspec.structs import replace

from ggufprobe.base.progress import Note, Progress, Step
from ggufprobe.base.result_cache import ResultCache
from ggufprobe.header.model_file import ModelFile
from ggufprobe.jobs.compare.comparison import Request, run_comparison
from ggufprobe.jobs.compare.entries import named_entries
from ggufprobe.jobs.compare.request import read_task
from ggufprobe.parts.verdicts import budget_for
from ggufprobe.records.record import Entry
from ggufprobe.records.settings import Settings
from ggufprobe.sources.locate import Found

USUAL_FORMATS = ["q8_0", "q4_0"]


def with_cache(settings: Settings, format: str) -> Settings:
    flash_attn = "auto" if settings.flash_attn == "off" else settings.flash_attn
    return replace(settings, cache_type_k=format, cache_type_v=format, flash_attn=flash_attn)


def judge_caches(
    file: ModelFile, asked: Settings, formats: Sequence[str], seconds: float, progress: Progress
) -> dict[str, Entry]:
    """Each format's quality and verdict, against a plain cache at one user's share of the context."""
    assert asked.context
    context = asked.context // asked.parallel
    plain = replace(with_cache(asked, "f16"), context=context, parallel=1)
    task = read_task(only="kld", quick=True, context=context)
    budget = budget_for(task.basis, None, None, None, None, None)
    reference, entries = named_entries(Found([file], []), [plain], list(formats), None, least=2)

    def relay(event: Step | Note) -> None:
        if isinstance(event, Step):  # its notes speak of workloads that `tune` does not have
            progress(event)

    request = Request(task, budget, entries, reference, None, None, seconds, False, [])
    record = run_comparison(request, ResultCache(fresh=False), relay, keep=False)
    return dict(zip(formats, record.models[1:], strict=True))
