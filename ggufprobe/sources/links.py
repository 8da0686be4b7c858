"""A second name for a blob in a store."""

import os
from contextlib import suppress
from pathlib import Path

from ggufprobe.base.folders import writing


def make_link(link: Path, blob: Path, remedy: str) -> None:
    """Two runs may make the same link at once."""
    with writing(link, remedy):
        link.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(link) and not (link.exists() and link.samefile(blob)):
            link.unlink(missing_ok=True)
        with suppress(FileExistsError):
            if os.name == "nt":  # where a symbolic link needs special rights
                link.hardlink_to(blob)
            else:
                link.symlink_to(os.path.relpath(blob.parent.resolve() / blob.name, link.parent.resolve()))
