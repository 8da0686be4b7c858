"""Every measurement of quality. A part may draw on the reference's results of those before it."""

from typing import Any

from ggufprobe.parts.answers import Answering
from ggufprobe.parts.depths import Depths
from ggufprobe.parts.drift import TextDrift
from ggufprobe.parts.kld import TextKld
from ggufprobe.parts.odds import NextWordOdds
from ggufprobe.parts.part import Part
from ggufprobe.parts.reply_kld import ReplyKld

PART_TYPES: list[type[Part[Any, Any]]] = [TextKld, Answering, ReplyKld, Depths, NextWordOdds, TextDrift]
