"""Which of `mix`'s two files is kept, and the record that says so."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from ggufprobe.base import units
from ggufprobe.base.estimate import Estimate
from ggufprobe.base.ratios import ratio_of_means
from ggufprobe.base.shell import quoted, quoted_path
from ggufprobe.engine.quantizer import Order
from ggufprobe.header.model_file import ModelFile
from ggufprobe.jobs.quantizing.choosing import Choices
from ggufprobe.jobs.quantizing.limits import Room
from ggufprobe.memory.server_command import server_command
from ggufprobe.quantize.forecast import WITHIN
from ggufprobe.quantize.imatrix import Imatrix
from ggufprobe.quantize.layouts import is_rounded
from ggufprobe.records.mixing import Mix
from ggufprobe.records.quality import Kld
from ggufprobe.records.record import Entry, Recommendation, Record


class Outcome:
    def __init__(self, compared: Record, choices: Choices, out: Path) -> None:
        """The entries of `compared` are the reference, any stock recipe, and the mix."""
        self._compared, self._choices, self._out = compared, choices, out
        self._mixed = compared.models[-1]
        self._stock = compared.models[1] if choices.stock else None
        self._recipe = choices.stock.order.recipe if choices.stock else None
        self._advice = recommend(self._mixed, self._stock, self._recipe, out.name)
        self.kept = next((at for at, entry in enumerate(compared.models) if entry.name == self._advice.name), None)
        self._choice = choices.stock if choices.stock and self.kept == 1 else choices.mixed

    def recorded(
        self, measured: Record, source: ModelFile, imatrix: Imatrix, written: ModelFile | None, room: Room | None
    ) -> Record:
        compared, (limit, mixed, stock) = self._compared, self._choices
        command = None if written is None else self._server_command(written, room)
        made = [
            replace(entry, verdict=None, server_command=command if entry.name == self._advice.name else None)
            for entry in compared.models[1:]
        ]
        summary = Mix(
            limit_bytes=limit,
            mixed=self._mixed.name,
            stock=self._stock.name if self._stock else None,
            stock_recipe=self._recipe,
            written=self._advice.name,
            file_name=self._out.name,
            layout={name: kind.name for name, kind in mixed.layout.items()},
            foretold_kld_ratio=mixed.kld / stock.kld if stock and stock.kld else None,
            kld_ratio=kld_ratio(self._mixed, self._stock),
            quantize_command=quantize_command(source, self._choice.order, imatrix, self._out),
        )
        return replace(
            measured,
            machine=compared.machine,
            models=[replace(compared.models[0], verdict=None), *made],
            comparisons=compared.comparisons,
            material=compared.material,
            builtin_text=compared.builtin_text,
            recommendation=self._advice,
            mix=summary,
            notes=[*self._notes(source), *compared.notes],
        )

    def _server_command(self, written: ModelFile, room: Room | None) -> str:
        if room:
            return server_command(written, room.placed(self._choice.layout)[0], has_gpu=room.has_gpu)
        assert self.kept is not None
        settings, machine = self._compared.models[self.kept].settings, self._compared.machine
        assert settings and machine and machine.engine
        return server_command(written, settings, has_gpu=bool(machine.engine.devices))

    def _notes(self, source: ModelFile) -> Iterator[str]:
        if self._choices.mixed.size < (1 - WITHIN) * self._choices.limit:
            yield f"No choice of types comes within 1% of {units.size(self._choices.limit)}, so the mix is smaller."
        if is_rounded(source):
            yield "The files were rounded a second time. From an F16 or BF16 reference they would be a little better."


def _kld(entry: Entry | None) -> Kld | None:
    return entry.quality.kld if entry and entry.quality and not entry.error else None


def kld_ratio(mixed: Entry, stock: Entry | None) -> Estimate | None:
    new, old = _kld(mixed), _kld(stock)
    return ratio_of_means(new.window_means, old.window_means) if new and old else None


def recommend(mixed: Entry, stock: Entry | None, recipe: str | None, out: str) -> Recommendation:
    """The mix is kept only where the paired difference shows that its KL is lower."""
    ratio = kld_ratio(mixed, stock)
    if stock is None and _kld(mixed):
        return Recommendation(mixed.name, f"Wrote the mix to {out}. No stock recipe is this small.")
    if stock is None or not _kld(stock):
        return Recommendation(None, "Nothing was written, since the files could not be scored.")
    if ratio is None or ratio.low is None or ratio.high is None:
        return Recommendation(stock.name, f"The mix could not be shown to be better, so {out} is stock {recipe}.")
    figure = f"{units.figure(ratio.value, 2)} ({ratio.low:.2f} to {ratio.high:.2f}) times"
    if ratio.high < 1:
        reason = f"Wrote the mix to {out}. Its KL is {figure} that of {recipe}, the best stock recipe that fits."
        return Recommendation(mixed.name, reason)
    more = " More --tokens could show a gain." if ratio.value < 1 else ""
    reason = f"The mix is not measurably better: its KL is {figure} that of {recipe}. So {out} is stock {recipe}.{more}"
    return Recommendation(stock.name, reason)


def quantize_command(source: ModelFile, order: Order, imatrix: Imatrix, out: Path) -> str:
    words = ["llama-quantize", "--imatrix", quoted_path(imatrix.path)]
    if is_rounded(source):
        words.append("--allow-requantize")
    for pattern, kind in order.overrides:
        words += ["--tensor-type", quoted(f"{pattern}={kind.name.lower()}")]
    return " ".join([*words, quoted_path(source.paths[0]), quoted_path(out), order.recipe])
