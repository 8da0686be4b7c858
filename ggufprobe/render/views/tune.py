"""`tune`: the command to run, what it gains, and what else was tried."""

from collections.abc import Iterator

from ggufprobe.base import units
from ggufprobe.base.units import UNKNOWN
from ggufprobe.records.record import Entry, Record
from ggufprobe.records.tuning import Trial, Tuning, changed_flags
from ggufprobe.render.document import Block, Command, Heading, Items, Paragraph
from ggufprobe.render.views import cells

SHOWN_SETTINGS = 12


def view(record: Record, details: bool) -> list[Block]:
    if not record.tuning:
        return list(cells.remarks(record))
    return [
        *_choice(record, record.tuning),
        *_tried(record, details),
        *_caches(record),
        *_drafts(record, record.tuning),
        *cells.remarks(record),
        cells.footer(record),
    ]


def labelled_trials(record: Record) -> list[tuple[str, Entry, Trial]]:
    """Each setting by what tells it from the defaults, the fastest first."""
    defaults = next((each.settings for each in record.models if each.trial and each.trial.is_default), None)
    found = [
        (changed_flags(entry.settings, defaults) or "defaults", entry, entry.trial)
        for entry in record.models
        if entry.trial and entry.settings and defaults
    ]
    return sorted(found, key=lambda each: (each[2].relative_speed is not None, each[2].relative_speed), reverse=True)


def _choice(record: Record, tuning: Tuning) -> Iterator[Block]:
    if not (chosen := record.recommendation):
        return
    yield Paragraph(chosen.reason, "lead")
    shown = [each for each in labelled_trials(record) if each[1].name in (chosen.name, chosen.runner_up)]
    yield from (Command(e.server_command) for _, e, _ in shown if e.name == chosen.name and e.server_command)
    users = f"each of {tuning.users} users" if tuning.users > 1 else "one user"
    writing = f" and writing {tuning.written_tokens:,}" if tuning.written_tokens else ""
    yield Heading(f"Reading {tuning.prompt_tokens:,} tokens{writing}, for {users}")
    rows = [
        [
            label,
            units.duration(trial.total_s),
            units.duration(trial.first_token_s),
            _speed(entry, "prefill"),
            units.figure(trial.user_tokens_per_s) if tuning.users > 1 else _speed(entry, "decode"),
            units.figure(trial.tokens_per_s) if tuning.users > 1 else UNKNOWN,
            _needs(entry),
        ]
        for label, entry, trial in shown
    ]
    writes = "each writes/s" if tuning.users > 1 else "writes/s"
    yield from cells.table(["", "takes", "first token", "reads/s", writes, "throughput/s", "needs"], rows)


def _tried(record: Record, details: bool) -> Iterator[Block]:
    trials = labelled_trials(record)
    timed = [each for each in trials if each[2].outcome == "timed" and each[1].speed]
    rows = [
        [label, _times(trial.relative_speed), _speed(entry, "prefill"), _speed(entry, "decode"), _needs(entry)]
        for label, entry, trial in (timed if details else timed[:SHOWN_SETTINGS])
    ]
    ruled_out = [[f"{label}: {trial.reason.rstrip('.')}."] for label, _, trial in trials if trial.reason]
    if len(rows) > 1 or ruled_out:
        yield Heading("Settings tried", "speed")
    if len(rows) > 1:
        yield from cells.table(["", "speed", "reads/s", "writes/s", "needs"], rows)
        more = f" --details shows all {len(timed)}." if len(timed) > len(rows) else ""
        about = "Speed is for the whole work, beside the search's best, from short parts of it, timed in turns."
        yield Paragraph(f"{about} The phase that a setting cannot change was not timed.{more}", "aside")
    if ruled_out:
        yield Items(ruled_out)


def _caches(record: Record) -> Iterator[Block]:
    for _, entry, trial in labelled_trials(record):
        if not entry.verdict or not entry.settings:
            continue
        yield Heading(f"A {entry.settings.cache_type_k} cache, which changes answers")
        depths = [each for each in (entry.quality and entry.quality.depths) or [] if each.kld]
        facts = [f"With it the model needs {_needs(entry)}."]
        if trial.cache_speedup:
            facts.append(f"It is {cells.with_range(trial.cache_speedup, unit='x')} as fast as a plain cache.")
        for at in depths[-1:]:
            assert at.kld
            facts.append(f"At {at.depth:,} tokens deep its KL is {cells.with_range(at.kld.mean, 2)}.")
        why = "" if entry.verdict.outcome == "pass" else f" ({entry.verdict.reason.rstrip('.')})"
        yield Paragraph(" ".join([*facts, f"Verdict: {entry.verdict.outcome}{why}."]))
        recommended = record.recommendation and record.recommendation.name == entry.name
        if depths and entry.verdict.outcome != "fail" and entry.server_command and not recommended:
            yield Command(entry.server_command)


def _drafts(record: Record, tuning: Tuning) -> Iterator[Block]:
    if not (drafting := tuning.drafting):
        return
    yield Heading(f"{drafting.name} as a draft", "drafts")
    yield Paragraph(drafting.reason, "lead")
    if drafting.server_command:
        yield Command(drafting.server_command)
    rows = [
        [
            str(each.tokens),
            units.percent(each.accepted_share),
            units.figure(each.tokens_per_round),
            units.duration(each.draft_s),
            units.duration(each.verify_s),
            cells.with_range(each.speedup, unit="x"),
        ]
        for each in record.drafts
    ]
    yield from cells.table(["drafted", "accepted", "tokens a round", "drafting", "verifying", "speed-up"], rows, "r")
    if drafting.prompts and drafting.written_tokens:
        yield Paragraph(
            f"The draft adds {units.size(drafting.needed_bytes)}. Measured on {drafting.written_tokens:,} tokens of "
            f"greedy replies to {units.counted(drafting.prompts, 'prompt')}, which the model alone writes at "
            f"{units.figure(drafting.plain_tokens_per_s)} tokens/s. With sampling, fewer tokens are accepted.",
            "aside",
        )


def _speed(entry: Entry, phase: str) -> str:
    return units.figure(next((r.tokens_per_s.value for r in entry.speed if r.phase == phase and r.tokens_per_s), None))


def _times(ratio: float | None) -> str:
    return UNKNOWN if ratio is None else f"{ratio:.2f}x"


def _needs(entry: Entry) -> str:
    return units.size(entry.memory.needed_bytes if entry.memory else None)
