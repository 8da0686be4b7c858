"""Which name asks for a model card, and where its chart may be written."""

import hashlib
import itertools
import os
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

MOST_BYTES = 2**23  # a larger file is no card or chart of ours, and is not read


def is_card(path: Path) -> bool:
    return path.name.lower().endswith("card.md")


def chart_path(card: Path) -> Path:
    """Beside the card: a name that is free, or that of the chart which was written for it and not changed since."""
    card = Path(os.path.realpath(card)) if os.path.islink(card) else card  # noqa: PTH114 (raises on a long name)
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    paths = (card.with_name(f"{card.stem}-chart{ending}.svg") for ending in endings)
    return next(path for path in paths if not os.path.lexists(path) or _belongs_to(path, card))


def link_to(chart: Path) -> str:
    return quote(os.fsencode(chart.name))


def stamped(svg: bytes) -> bytes:
    """With a last line by which it can be known again."""
    return svg + f"\n<!-- ggufprobe {hashlib.sha256(svg).hexdigest()[:16]} -->".encode()


def _belongs_to(chart: Path, card: Path) -> bool:
    """A chart that the card no longer links to may be in use elsewhere, as after a rename to README.md."""
    content = _content(chart)
    is_unchanged = not chart.is_symlink() and content == stamped(content.rpartition(b"\n")[0])
    return is_unchanged and f"({link_to(chart)})".encode() in _content(card)


def _content(path: Path) -> bytes:
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= MOST_BYTES:
            return path.read_bytes()
    return b""
