"""A model as its files describe it: one file, or all the shards of a split one."""

import re
import struct
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from ggufprobe.base import units
from ggufprobe.base.errors import InputError
from ggufprobe.header.kinds import COMPANIONS, REMEDIES, kind_of, only_for_ollama
from ggufprobe.header.pieces import refuse_piece
from ggufprobe.header.reader import Header, Tensor, read_header
from ggufprobe.header.source import Source
from ggufprobe.header.tensor_types import LABELS
from ggufprobe.header.values import STRING, LongArray
from ggufprobe.records.contents import KIND_NAMES, Kind

__all__ = ["ModelFile", "Tensor", "read_model", "shard_names"]

MAX_SHARDS = 2048
_SHARD = re.compile(r"(.*)-([0-9]{5})-of-([0-9]{5})(\.gguf)", re.IGNORECASE | re.DOTALL)
_TOKENS = "tokenizer.ggml.tokens"


@dataclass(eq=False)
class ModelFile:
    name: str
    shards: list[Header] = field(repr=False)  # those that were found, in order
    missing_shards: list[str] = field(default_factory=list)
    source_name: str = ""  # the path, hf: or ollama: name that opens it again; a URL lacks its credentials and query
    adapters: list[Path] = field(default_factory=list)  # that Ollama would apply to it
    projector: "ModelFile | None" = None  # that would be loaded with it; one on the hub is never downloaded
    projector_error: str | None = None  # why one that may be its projector could not be read
    hub: str | None = None  # the argument of llama.cpp's -hf that gives exactly this file
    hub_repo: str | None = None  # for --hf-repo, with
    hub_file: str | None = None  # --hf-file. All three are None if llama.cpp cannot fetch this file.
    notes: list[str] = field(default_factory=list)  # what the record must say of how it was found

    @property
    def paths(self) -> list[Path]:
        return [shard.source.path for shard in self.shards if shard.source.path]

    @property
    def path(self) -> Path | None:
        return self.shards[0].source.path

    @property
    def metadata(self) -> dict[str, Any]:
        return self.shards[0].metadata

    @cached_property
    def tensors(self) -> list[Tensor]:
        later = [t._replace(shard=index) for index, shard in enumerate(self.shards) if index for t in shard.tensors]
        return self.shards[0].tensors + later

    def data(self, tensor: Tensor, start: int, length: int) -> bytes:
        """Part of a tensor, as it is stored."""
        shard = self.shards[tensor.shard]
        return shard.source.read(shard.data_start + tensor.offset + start, length)

    @property
    def size(self) -> int:
        """The size that the headers describe."""
        return sum(shard.described_bytes for shard in self.shards)

    @property
    def missing_bytes(self) -> int:
        """Of the shards that were found."""
        return sum(shard.missing_bytes for shard in self.shards)

    @property
    def complete(self) -> bool:
        return not self.missing_shards and not self.missing_bytes

    @property
    def architecture(self) -> str | None:
        return self.text("general.architecture")

    @property
    def label(self) -> str | None:
        """The recipe that the header names."""
        number = self.metadata.get("general.file_type")
        return LABELS.get(number) if type(number) is int else None

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.metadata, self.tensors, all_shards=not self.missing_shards)

    @cached_property
    def weights(self) -> int:
        return sum(tensor.weights for tensor in self.tensors)

    @cached_property
    def tensor_bytes(self) -> int:
        return sum(tensor.bytes for tensor in self.tensors)

    @property
    def bits_per_weight(self) -> float:
        """0 for a file with no weights."""
        return 8 * self.tensor_bytes / self.weights if self.weights else 0.0

    @property
    def vocabulary(self) -> int | None:
        tokens = self._tokens
        return self.count("vocab_size") if tokens is None else len(tokens)

    @cached_property
    def most_positions(self) -> int:
        """A model that looks its positions up in a table aborts past its end. Others only read worse there."""
        return next((tensor.shape[-1] for tensor in self.tensors if tensor.name == "position_embd.weight"), 2**31)

    def text(self, key: str) -> str | None:
        value = self.metadata.get(key)
        return value if isinstance(value, str) and value else None

    def setting(self, key: str, default: Any = None) -> Any:
        return self.metadata.get(f"{self.architecture}.{key}", default)

    def count(self, key: str) -> int | None:
        """A setting that should be a whole number. Of one that is given for each layer, the largest."""
        value = self.setting(key)
        numbers = value if isinstance(value, list) else [value]
        return max((number for number in numbers if type(number) is int and 0 <= number < 2**63), default=None)

    @property
    def _tokens(self) -> list[Any] | LongArray | None:
        tokens = self.metadata.get(_TOKENS)
        return tokens if isinstance(tokens, list | LongArray) else None

    def token(self, index: int) -> str | None:
        tokens = self._tokens
        if tokens is None or not 0 <= index < len(tokens):
            return None
        return str(tokens.part(index, 1)[0] if isinstance(tokens, LongArray) else tokens[index])

    def token_list_bytes(self) -> bytes | None:
        """Each token's length and then its text, as a little-endian file stores them."""
        tokens = self._tokens
        if tokens is None:
            return None
        if isinstance(tokens, LongArray) and tokens.kind == STRING and self.shards[0].order == "<":
            return tokens.raw()
        return b"".join(struct.pack("<Q", len(raw)) + raw for raw in (str(token).encode() for token in tokens))

    def what_is_missing(self) -> str | None:
        """The cause and the remedy, for a file that is not complete."""
        if self.missing_shards:
            count, named = len(self.missing_shards), ", ".join(self.missing_shards[:3])
            more = f" and {count - 3} more" if count > 3 else ""
            total, here = self.metadata.get("split.tensors.count"), len(self.tensors)
            tensors = f", with {total - here:,} of its {total:,} tensors" if type(total) is int and total > here else ""
            return (
                f"{self.name} is incomplete: it lacks {count} of {count + len(self.shards)} shards{tensors} "
                f"({named}{more}). Put every shard in one folder, under its original name."
            )
        if self.missing_bytes:
            cut = [shard.source.name for shard in self.shards if shard.missing_bytes]
            where = f" from {', '.join(cut[:3])}" if len(self.shards) > 1 else ""
            return (
                f"{self.name} is truncated: {units.size(self.missing_bytes)} of its {units.size(self.size)} "
                f"are missing{where}. Finish the download, or start it again."
            )
        return None

    def require_complete(self) -> None:
        if problem := self.what_is_missing():
            raise InputError(problem)

    def why_llama_cpp_refuses(self) -> str | None:
        """The cause and the remedy, for a model that only Ollama can load."""
        cause = None if self.kind in COMPANIONS else only_for_ollama(self.architecture, self.tensors)
        return cause and (
            f"{self.name} is one of Ollama's own exports, which stock llama.cpp cannot load: {cause}. "
            "Use a copy from Hugging Face, named as hf:OWNER/REPO:QUANT."
        )

    def require_sizeable(self) -> None:
        """A dry run needs every header of a model of any kind, but no weights."""
        if self.missing_shards:
            self.require_complete()
        if self.kind in COMPANIONS:
            raise self._refusal_by_kind()
        if problem := self.why_llama_cpp_refuses():
            raise InputError(problem)

    def require_runnable(self) -> None:
        """Timing and scoring need the whole of a model that predicts the next token."""
        if self.kind != "model":
            raise self._refusal_by_kind()
        self.require_complete()
        self.require_sizeable()

    def _refusal_by_kind(self) -> InputError:
        return InputError(f"{self.name} is {KIND_NAMES[self.kind]}. {REMEDIES[self.kind]}")


def shard_names(name: str) -> list[str]:
    """The names of all the shards in the set that a name belongs to. A name that is no shard's stands alone."""
    found = _SHARD.fullmatch(name)
    if not found or not 1 <= int(found[2]) <= int(found[3]) <= MAX_SHARDS:
        return [name]
    return [f"{found[1]}-{number:05}-of-{found[3]}{found[4]}" for number in range(1, int(found[3]) + 1)]


def _shard_count(header: Header) -> int:
    count = header.metadata.get("split.count")
    if type(count) is int and count > MAX_SHARDS:
        raise InputError(f"{header.source.name} claims {count:,} shards; the limit is {MAX_SHARDS:,}. Merge them.")
    return max(1, count) if type(count) is int else 1  # a merged file says 0


def _unless_a_piece(source: Source) -> Header:
    """A piece's name alone does not decide: the other pieces may have been appended to the first."""
    try:
        header = read_header(source)
    except InputError:
        refuse_piece(source.name)
        raise
    if header.missing_bytes:
        refuse_piece(source.name)
    return header


def read_model(source: Source, name: str | None = None) -> ModelFile:
    """Reads the header of a file, and those of its siblings if it is a shard."""
    given = _unless_a_piece(source)
    count, names = _shard_count(given), shard_names(source.name)
    if count == 1:
        return ModelFile(name or source.name, [given])
    if len(names) != count:  # renamed, so that llama.cpp could not find the others either
        others = [n + 1 for n in range(count) if n != given.metadata.get("split.no")][: count - 1]
        return ModelFile(name or source.name, [given], [f"*-{n:05}-of-{count:05}.gguf" for n in others])
    shards, missing = [], []
    for number, shard_name in enumerate(names):
        sibling = source if shard_name == source.name else source.sibling(shard_name)
        if sibling is None or not sibling.size:
            missing.append(shard_name)
            continue
        header = given if sibling is source else read_header(sibling)
        if _shard_count(header) != count or header.metadata.get("split.no", number) != number:
            raise InputError(f"{shard_name} is not the shard that its name says. Download the set again.")
        shards.append(header)
    return ModelFile(name or names[0], shards, missing)
