"""The layout of the Hugging Face cache, which llama.cpp and the hub's own client share."""

import re
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from ggufprobe.base.folders import atomically

REMEDY = "Free some space, or set HF_HUB_CACHE to a writable folder."


def hub_cache() -> Path:
    return Path(constants.HF_HUB_CACHE)


def is_hash(text: str | None) -> bool:
    """Commits and ETags come from a server, and become file names."""
    return bool(text and re.fullmatch(r"\w[\w-]{0,127}", text, re.ASCII))


class CachedRepo(NamedTuple):
    repo: str

    @property
    def folder(self) -> Path:
        return hub_cache() / f"models--{self.repo.replace('/', '--')}"

    def snapshot(self, commit: str) -> Path:
        return self.folder / "snapshots" / commit

    def blob(self, etag: str) -> Path:
        return self.folder / "blobs" / etag

    def lock(self, etag: str) -> Path:
        return hub_cache() / ".locks" / self.folder.name / f"{etag}.lock"

    def files(self, revision: str = "main") -> dict[str, Path]:
        """Each GGUF file's copy at that revision, or else the newest copy."""
        try:
            commit = (self.folder / "refs" / revision).read_text(errors="replace").strip()
        except OSError:
            commit = revision
        snapshots = [path for path in self.folder.glob("snapshots/*") if path.is_dir()]
        if revision != "main":
            snapshots = [path for path in snapshots if path.name == commit]
        return {
            path.relative_to(snapshot).as_posix(): path
            for snapshot in sorted(snapshots, key=lambda path: (path.name == commit, path.stat().st_mtime))
            for path in sorted(snapshot.rglob("*"))
            if path.suffix.lower() == ".gguf" and path.is_file()
        }

    def remember(self, revision: str, commit: str) -> None:
        if revision != commit:
            ref = self.folder / "refs" / revision
            with atomically(ref, REMEDY) as partial:
                ref.parent.mkdir(parents=True, exist_ok=True)
                partial.write_text(commit)
