"""Right answers against size, for a run that has no KL to draw."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

from ggufprobe.records.record import Record
from ggufprobe.render.charts import canvas, divergence, tradeoffs
from ggufprobe.render.charts.canvas import Chart
from ggufprobe.render.charts.labelling import Label

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def charts(record: Record) -> Iterator[Chart]:
    if divergence.has_one_size(record) or any(tradeoffs.by_size(record)):
        return
    scored = [
        (index, entry.name, entry.file.bytes, answers.right, answers.total)
        for index, entry in enumerate(record.models[: tradeoffs.MOST_POINTS])
        if entry.file and entry.file.bytes and entry.quality and (answers := entry.quality.answers)
        if answers.scored_against == "expected" and answers.right is not None and answers.total
    ]
    if len(scored) > 1:
        scale, unit = canvas.byte_unit(max(size for _, _, size, _, _ in scored))
        chosen = record.recommendation.name if record.recommendation else None
        labels = {
            index: Label(
                size / scale,
                100 * right / total,
                f"{canvas.label(name, 30).strip()}: {right}/{total}",
                canvas.colour(index),
                is_bold=name == chosen,
            )
            for index, name, size, right, total in scored
        }
        caption = "Upper left is better. A difference of a few answers may be chance."
        draw = partial(_draw, labels, f"file size, {unit}")
        yield Chart(
            "answers-size", "Right answers against size", caption, draw, labels=[*labels.values()], place="lead"
        )


def _draw(labels: dict[int, Label], x_title: str, axes: "Axes") -> None:
    for index, label in labels.items():
        axes.plot(label.x, label.y, linestyle="", **canvas.marks(index))
    axes.set(ylim=(-5, 110), yticks=range(0, 101, 25), ylabel="right answers, %")
    tradeoffs.draw_x_axis([label.x for label in labels.values()], x_title, axes)
