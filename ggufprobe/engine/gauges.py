"""What the devices of a loaded model hold and draw, as seen from its worker."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from ggufprobe.engine import ggml, nvml
from ggufprobe.engine.devices import devices_for, name_of
from ggufprobe.host import rapl
from ggufprobe.records.memory import RAM
from ggufprobe.records.settings import Settings

Meter = Callable[[], float | None]  # joules so far


class Held(NamedTuple):
    own_bytes: int | None  # where the driver tells processes apart
    free_bytes: int


def held_on_devices(settings: Settings) -> dict[str, Held]:
    return {
        name_of(device): Held(nvml.own_bytes(card) if (card := _card(device)) else None, ggml.device_props(device).free)
        for device in devices_for(settings)
    }


def energy_meters(settings: Settings) -> dict[str, Meter]:
    """By pool, those that can be read."""
    cards = {name_of(device): _card(device) for device in devices_for(settings)}
    meters: dict[str, Meter] = {name: functools.partial(nvml.joules, card) for name, card in cards.items() if card}
    return {pool: meter for pool, meter in {RAM: rapl.joules, **meters}.items() if meter() is not None}


def _card(device: int) -> Any:
    return nvml.card_at(ggml.device_props(device).device_id)
