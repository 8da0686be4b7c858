"""Which of a repository's files a name means. These are the rules of llama.cpp's `-hf`, and go by names alone."""

import re
from pathlib import PurePosixPath

from ggufprobe.header.model_file import shard_names
from ggufprobe.header.pieces import whole_name

DRAFT_PREFIXES = ("mtp-", "dflash-", "eagle3-", "dspark-")
_NOT_A_MODEL = ("mmproj", "imatrix", *DRAFT_PREFIXES)  # anywhere in the name, in these letters
_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0")


def gguf_sets(files: list[str]) -> list[str]:
    """One name for each GGUF file, split set, or file in pieces. Hidden files are passed over."""
    firsts: dict[str, str] = {}
    for file in sorted(files):
        if whole := whole_name(file):
            firsts.setdefault(f"{whole} in pieces", file)
        elif file.lower().endswith(".gguf"):
            firsts.setdefault(shard_names(file)[0], shard_names(file)[0])
    return [file for file in firsts.values() if not file.rpartition("/")[2].startswith(".")]


def has_quant(file: str, quant: str) -> bool:
    """As a whole word: F16 is not BF16, and Q6_K is not Q6_K_L."""
    return bool(re.search(rf"(?:^|[-./]){re.escape(quant)}[.-]", file, re.IGNORECASE))


def matching(quant: str | None, files: list[str]) -> list[str]:
    """The models that have the quant, of which llama.cpp takes the first."""
    models = [
        file
        for file in files
        if file.endswith(".gguf")
        and shard_names(file)[0] == file
        and not any(word in file.rpartition("/")[2] for word in _NOT_A_MODEL)
    ]
    for wanted in [quant] if quant else _DEFAULT_QUANTS:
        if found := [file for file in models if has_quant(file, wanted)]:
            return found
    return [] if quant else models


def quant_of(file: str, files: list[str]) -> str | None:
    """The shortest ending of a file's name that matches it and no other, whatever order the hub lists them in."""
    words = _last_words(file).split("-")
    endings = ("-".join(words[-count:]) for count in range(1, len(words) + 1))
    # llama.cpp takes the quant for a regular expression, so it must hold no sign of one.
    return next((end for end in endings if re.fullmatch(r"[\w-]+", end) and matching(end, files) == [file]), None)


def projectors_of(model: str, files: list[str]) -> list[str]:
    """Those in the model's folder or above it: the nearest folder first, and then the nearest number of bits."""
    above = PurePosixPath(model).parents
    found = [file for file in files if "mmproj" in file.lower() and PurePosixPath(file).parent in above]
    return sorted(found, key=lambda file: (-file.count("/"), abs(_bits(file) - _bits(model))))


def _last_words(file: str) -> str:
    """What follows the last dot of the name, without its extension and its shard's number."""
    return re.split(r"[./]", re.sub(r"(?:-[0-9]{5}-of-[0-9]{5})?\.gguf$", "", file))[-1]


def _bits(file: str) -> int:
    digits = re.search(r"[0-9]{1,9}", _last_words(file).rpartition("-")[2])
    return int(digits[0]) if digits else 0
