"""Files that were cut into plain byte ranges for upload. Unlike shards, such pieces are not GGUF files."""

import re
import shlex

from ggufprobe.header.signatures import NotAModel

_PIECE = re.compile(
    r"(?P<whole>.+\.gguf)"
    r"(?:\.part(?P<number>[0-9]{1,2})of(?P<count>[0-9]{1,2})"
    r"|(?P<mark>[.-](?:split|part)[-_]?|\.(?=0))(?:[0-9]{1,3}|[a-z]{1,2}))",
    re.IGNORECASE | re.DOTALL,
)


def whole_name(name: str) -> str | None:
    """The name of the file that a piece was cut from. None for a name that is no piece's."""
    found = _PIECE.fullmatch(name)
    return found["whole"] if found else None


def refuse_piece(name: str) -> None:
    if not (found := _PIECE.fullmatch(name)):
        return
    whole, count = found["whole"], found["count"]
    if count:
        digits = len(found["number"]) if found["number"].startswith("0") else 1
        pieces = shlex.join(f"{whole}.part{number:0{digits}}of{count}" for number in range(1, int(count) + 1))
    else:
        pieces = shlex.quote(whole + found["mark"]) + "*"
    raise NotAModel(
        f"{name} is one piece of a file that was cut up, and llama.cpp cannot load pieces. Get them all, "
        f"and join them in order: `cat {pieces} > {shlex.quote(whole)}` (on Windows, with `copy /b`)."
    )
