"""The ways to name a repository on the Hugging Face hub, or a file in one."""

import re
from typing import NamedTuple

from huggingface_hub import constants

from ggufprobe.base.errors import InputError
from ggufprobe.sources.web import parsed_url

MAIN = "main"
_HOSTS = ("huggingface.co", "www.huggingface.co", "hf.co")
_REPO = r"(?P<repo>\w[\w.-]*/\w[\w.-]*)"
_REVISION = r"(?P<revision>refs/(?:pr|convert|heads|tags)/\w[\w.-]*|\w[\w.-]*)"
_QUANT = r":(?P<quant>[^/:]+)"
_NAME = re.compile(rf"hf:(?://)?{_REPO}(?:@{_REVISION})?(?:{_QUANT}|/(?P<file>.+)|/)?", re.ASCII)
_LINK = re.compile(rf"/{_REPO}(?:/(?P<view>resolve|blob|tree)/{_REVISION}(?:/(?P<file>.+))?|{_QUANT})?", re.ASCII)


class HubName(NamedTuple):
    repo: str
    revision: str = MAIN
    file: str | None = None
    quant: str | None = None
    folder: str = ""  # of a link to one, with a slash at its end
    typed: str | None = None  # None for a link

    @property
    def base(self) -> str:
        """The hf: name of the repository at this revision."""
        return f"hf:{self.repo}" if self.revision == MAIN else f"hf:{self.repo}@{self.revision}"

    @property
    def asked(self) -> str:
        return f"{self.base}:{self.quant}" if self.quant else self.base


def hub_name(text: str) -> HubName | None:
    """None for a URL that is not a hub model's."""
    name = _typed(text) if text.startswith("hf:") else _linked(text)
    if name and name.file and not is_plain(name.file):
        raise InputError(f"{name.file} is not a file's path in a repository. Write hf:OWNER/REPO/FILE.")
    return name


def is_plain(file: str) -> bool:
    """Whether a path in a repository is safe as a path in the cache."""
    parts = file.split("/")
    return not re.search(r"[\\:\x00-\x1f]", file) and all(p.strip(".") and len(p.encode()) < 200 for p in parts)


def _typed(text: str) -> HubName:
    found = _NAME.fullmatch(re.sub("%2[fF]", "/", text))
    if not found:
        raise InputError(f"{text} is not a hub name. Write hf:OWNER/REPO, hf:OWNER/REPO:QUANT or hf:OWNER/REPO/FILE.")
    return HubName(found["repo"], found["revision"] or MAIN, found["file"], found["quant"], typed=text)


def _linked(text: str) -> HubName | None:
    url, hub = parsed_url(text), parsed_url(constants.ENDPOINT)
    on_hub = url.host in _HOSTS or (url.scheme, url.netloc) == (hub.scheme, hub.netloc)
    found = _LINK.fullmatch(url.path.rstrip("/")) if on_hub else None
    if not found or found["repo"].lower().endswith(".gguf"):
        return None
    name = HubName(found["repo"], found["revision"] or MAIN, quant=found["quant"])
    if found["view"] == "tree" and found["file"]:
        return name._replace(folder=found["file"] + "/")
    return name._replace(file=found["file"] or url.params.get("show_file_info"))
