"""One speed over another: their ratio, how far chance could move it, and how much of it is the machine's."""

import math
from typing import NamedTuple

from ggufprobe.base.estimate import Estimate
from ggufprobe.base.intervals import around
from ggufprobe.lineup.noise import ASSUMED_SPREAD, SPREAD_WITH_SHIFTS, Noise
from ggufprobe.lineup.runs import MeasuredSpeed

# Whatever takes bandwidth from a machine tends to take processor time too. Up to this factor, it is taken to.
MOST_GENERAL_SLOWDOWN = 1.2


class Pair(NamedTuple):
    speed: MeasuredSpeed
    reference: MeasuredSpeed

    @property
    def differences(self) -> int:
        return self.speed.differences(self.reference)

    @property
    def ratio(self) -> Estimate:
        margin = self.noise(self.shifts_are_seen).margin(self.speed.rate)
        return around(self.speed.rate.value / self.reference.rate.value, margin)

    @property
    def bandwidth_ratio(self) -> float | None:
        """Of the bandwidths measured beside the tests, or else of the machines'."""
        for ours, theirs in [
            (self.speed.probe_bytes_per_s, self.reference.probe_bytes_per_s),
            (self.speed.host_bytes_per_s, self.reference.host_bytes_per_s),
        ]:
            if ours and theirs:
                return ours / theirs
        return None

    @property
    def machine_allowance(self) -> float | None:
        """The ratio that an unchanged build could fall to because its machine was slower. None if that is unknown.

        Fewer threads or another device lower the bandwidth too, and those are changes that a gate must see.
        """
        if self.bandwidth_ratio is None or self.differences or self.speed.processor != self.reference.processor:
            return None
        slowdown = max(1.0, 1 / self.bandwidth_ratio)
        reading = self._time_reading()
        return 1 / max(min(slowdown, MOST_GENERAL_SLOWDOWN), reading * slowdown + 1 - reading)

    def _time_reading(self) -> float:
        """The part of the reference's time that went to reading memory."""
        speed = self.reference.speed
        if speed.phase != "decode":
            return 0.0
        return 1.0 if speed.ceiling_share is None else min(1.0, speed.ceiling_share)

    @property
    def shifts_are_seen(self) -> bool:
        """Whether bandwidth would show a change in the machine's state. Prefill can slow with no sign there."""
        return self.machine_allowance is not None and self.speed.speed.phase == "decode"

    def noise(self, shifts_are_seen: bool) -> Noise:
        """Runs in a row share their machine's state, so they count apart only if a change in it would be seen."""
        reference = self.reference
        if shifts_are_seen:
            return Noise(reference.steadied_reruns or reference.rates, len(reference.rates), ASSUMED_SPREAD)
        return Noise(reference.rates, reference.occasions, SPREAD_WITH_SHIFTS)

    @property
    def explained(self) -> float | None:
        """The part of the ratio that bandwidth accounts for, on a logarithmic scale."""
        if self.bandwidth_ratio is None or not self.ratio.excludes(1):
            return None
        return min(1.0, max(0.0, math.log(self.bandwidth_ratio) / math.log(self.ratio.value)))


def paired(speed: MeasuredSpeed, references: list[MeasuredSpeed]) -> Pair:
    """With the reference whose settings are closest, and of those the fastest."""
    return Pair(speed, min(references, key=lambda other: (speed.differences(other), -other.rate.value)))
