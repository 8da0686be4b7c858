"""The settings that `tune` tried, and a draft's speed-up at each length."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ggufprobe.records.record import Record
from ggufprobe.records.tuning import Draft
from ggufprobe.render.charts import canvas
from ggufprobe.render.charts.canvas import Chart
from ggufprobe.render.views.tune import labelled_trials

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_SETTINGS = 24
ROLES = ["recommended", "llama.cpp's defaults", "others tried"]


def settings(record: Record) -> Iterator[Chart]:
    chosen = record.recommendation and record.recommendation.name
    bars = [
        (label, trial.relative_speed, 0 if entry.name == chosen else 1 if trial.is_default else 2)
        for place, (label, entry, trial) in enumerate(labelled_trials(record))
        if trial.relative_speed and (place < MOST_SETTINGS or trial.is_default)
    ]
    if len(bars) > 1:
        caption = "Each setting's speed on the whole work, beside the search's best."
        yield Chart("settings", "Speed by setting", caption, partial(_draw_settings, bars), 0.9 + 0.3 * len(bars))


def drafts(record: Record) -> Iterator[Chart]:
    if record.drafts:
        caption = "Speculative decoding pays above the dashed line."
        yield Chart("drafts", "Speed-up by draft length", caption, partial(_draw_drafts, record.drafts))


def _draw_settings(bars: Sequence[tuple[str, float, int]], axes: "Axes") -> None:
    for row, (label, speed, role) in enumerate(bars):
        axes.barh(row, speed, 0.25, color=[canvas.colour(0), canvas.colour(1), canvas.FAINT][role], label=ROLES[role])
        # Above the bar, since a row of flags is too long for the axis.
        axes.annotate(canvas.label(label, 56), (0, row), (3, 6), textcoords="offset points", fontsize=9)
        axes.annotate(f"{speed:.2f}x", (speed, row), (4, 0), textcoords="offset points", va="center", fontsize=9)
    axes.set(yticks=[], ylim=(len(bars) - 0.6, -0.8), xlim=(0, 1.15 * bars[0][1]), xlabel="relative speed")


def _draw_drafts(drafts: Sequence[Draft], axes: "Axes") -> None:
    lengths, speedups = [each.tokens for each in drafts], [each.speedup for each in drafts]
    axes.errorbar(lengths, [each.value for each in speedups], canvas.errors(speedups), **canvas.marks(0))
    axes.axhline(1, color=canvas.INK, linestyle="--", linewidth=1.2)
    axes.set(
        xticks=lengths, ylim=(0, 1.1 * axes.get_ylim()[1]), xlabel="tokens drafted a round", ylabel="speed of writing"
    )
