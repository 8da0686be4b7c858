"""What the charts of KL divergence share: which KL decides, its limit, and its axis."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ggufprobe.base.estimate import Estimate
from ggufprobe.records.record import Record
from ggufprobe.render.charts import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LEAST_SHOWN = 1e-6  # a KL under this is drawn as 0


def limit_of(record: Record) -> float | None:
    if not record.budget:
        return None
    return record.budget.max_kld if record.budget.passing_kld is None else record.budget.passing_kld


def has_one_size(record: Record) -> bool:
    """True of a run that varies only settings, such as the cache's type."""
    return len({entry.file.bytes for entry in record.models if entry.file}) <= 1


def draw_axis(axes: "Axes", klds: Sequence[Estimate], limit: float | None, title: str) -> None:
    """Divergences span powers of ten. The reference's is 0, which a plain logarithmic axis lacks."""
    heights = [height for kld in klds for height in (kld.value, kld.high)] + [limit]
    shown = [height for height in heights if height is not None and LEAST_SHOWN < height < math.inf] or [0.001]
    linear = 10.0 ** math.floor(math.log10(min(shown)))
    axes.set_yscale("symlog", linthresh=linear, linscale=0.5)
    has_zero = any(height is not None and height <= LEAST_SHOWN for height in heights)
    axes.set_ylim(-0.4 * linear if has_zero else linear, max(2.5 * max(shown), 10 * linear))
    canvas.plain_ticks(axes.yaxis)
    axes.set_ylabel(title)
    if limit is not None:
        axes.axhline(limit, color=canvas.INK, linestyle=":", linewidth=1, label=f"limit, {limit:g}")
