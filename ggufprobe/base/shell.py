"""Words of a command line that mean the same in a POSIX shell and in PowerShell.

A few characters have no spelling that both read alike. A word that holds one is written for this system's shell.
"""

import os
import re
import sys
from pathlib import Path

import psutil

_BARE = re.compile(r"[A-Za-z0-9_./+][A-Za-z0-9_./+:=-]*")
_SINGLE_QUOTES = "'\u2018\u2019\u201a\u201b"  # PowerShell reads the curly ones as quotes too
_SPECIAL_IN_DOUBLE_QUOTES = '$`"\u201c\u201d\u201e'
_SPECIAL_IN_POSIX = "\\!"


def quoted(text: str) -> str:
    if _BARE.fullmatch(text):
        return text
    if text.isprintable() and not set(text) & set(_SINGLE_QUOTES):
        return f"'{text}'"
    return f'"{_in_double_quotes(text)}"'


def quoted_path(path: Path) -> str:
    """Leaves the home folder and the user's name for the shell to fill in, so that a record can be shared."""
    text, expanding = _spellings(path)
    return quoted(text) if expanding == _in_double_quotes(text) else f'"{expanding}"'


def quoted_paths(paths: list[Path]) -> str:
    """One word that holds the paths as a row of CSV."""
    if len(paths) == 1 and "," not in str(paths[0]):
        return quoted_path(paths[0])
    mark = _escaped('"')
    cells = (f"{mark}{_spellings(path)[1]}{mark}" if "," in str(path) else _spellings(path)[1] for path in paths)
    return f'"{",".join(cells)}"'


def _spellings(path: Path) -> tuple[str, str]:
    """A path as plain text, and as it is written between double quotes."""
    text = re.sub(r"^(?=[-~])", "./", path.as_posix())
    home = Path.home()
    homes = [each for each in (home, home.resolve()) if each.name and path.is_relative_to(each)]
    *folders, name = (path.relative_to(homes[0]).as_posix() if homes else text).split("/")
    user, call = _user()
    parts = [*(call if folder == user else _in_double_quotes(folder) for folder in folders), _in_double_quotes(name)]
    return text, "/".join(["$HOME", *parts] if homes else parts)


def _user() -> tuple[str | None, str]:
    """The user's name, and what makes a shell write it."""
    if sys.platform == "win32":
        return os.environ.get("USERNAME"), "${env:USERNAME}"
    return psutil.Process().username(), "$(whoami)"


def _in_double_quotes(text: str) -> str:
    return "".join(map(_escaped, text))


def _escaped(character: str) -> str:
    if sys.platform == "win32":
        if not character.isprintable():
            return f"$([char]{ord(character)})"
        return f"`{character}" if character in _SPECIAL_IN_DOUBLE_QUOTES else character
    # The double quotes are closed and opened again around these, since `!` has no escape inside them.
    if character in _SPECIAL_IN_DOUBLE_QUOTES + _SPECIAL_IN_POSIX:
        return f"\"'{character}'\""
    if not character.isprintable():
        return "\"$'" + "".join(f"\\{byte:03o}" for byte in os.fsencode(character)) + "'\""
    return character
