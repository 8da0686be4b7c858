"""Reads the values in a GGUF header, within limits, and steps over long arrays."""

import struct
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from ggufprobe.base import units
from ggufprobe.base.errors import InputError
from ggufprobe.header.source import Source

MAX_HEADER_BYTES = 256 << 20
MAX_TEXT_BYTES = 64 << 20
MAX_ITEMS = 8_000_000  # strings stepped over; a value that is decoded counts as DECODED_COST
DECODED_COST = 16
MAX_NESTING = 8
SHORT_ARRAY = 1024

UINT32, STRING, ARRAY = 4, 8, 9
NUMBER_CODES = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q", 11: "q", 12: "d"}
TYPE_NAMES = ["u8", "i8", "u16", "i16", "u32", "i32", "f32", "bool", "string", "array", "u64", "i64", "f64"]

_WINDOW_BYTES = 256 << 10
_REMEMBERED_BYTES = 24 << 20
# Files come in families with one vocabulary, and comparing its bytes is far quicker than walking it again.
_walked: dict[tuple[str, int, bytes], bytes] = {}


class Cursor:
    """A position in a header. It holds one window of the file at a time."""

    def __init__(self, source: Source, order: str, at: int = 0) -> None:
        self.source, self.order, self.at = source, order, at
        self._window, self._base = b"", at
        self._items = 0

    def damaged(self, cause: str) -> InputError:
        return InputError(f"{self.source.name} has a damaged header: {cause}. Download it again.")

    def _cut(self) -> InputError:
        return InputError(
            f"{self.source.name} is truncated or damaged: its header goes on past the end of the file, "
            f"at {units.size(self.source.size)}. Download it again."
        )

    def expect(self, length: int) -> None:
        """Refuses a length that cannot be there, before anything is read or allocated for it."""
        if self.at + length > self.source.size:
            raise self._cut()
        if self.at + length > MAX_HEADER_BYTES:
            raise self.damaged(f"it passes the limit of {units.binary_size(MAX_HEADER_BYTES)}")

    def at_most(self, count: int, limit: int, what: str) -> int:
        if count > limit:
            raise self.damaged(f"it claims {count:,} {what}, and the limit is {limit:,}")
        return count

    def _skip(self, length: int) -> None:
        self.expect(length)
        self.at += length

    def _fill(self, length: int) -> int:
        """Brings the next bytes into the window, and returns where they start in it."""
        if self.at + length > self._base + len(self._window):
            self.expect(length)
            self._window, self._base = self.source.read(self.at, max(length, _WINDOW_BYTES)), self.at
            if len(self._window) < length:
                raise self._cut()
        return self.at - self._base

    def take(self, length: int) -> bytes:
        start = self._fill(length)
        self.at += length
        return self._window[start : start + length]

    def numbers(self, codes: str) -> tuple[Any, ...]:
        layout = self.order + codes
        return struct.unpack(layout, self.take(struct.calcsize(layout)))

    def peek(self, codes: str) -> tuple[Any, ...]:
        at, found = self.at, self.numbers(codes)
        self.at = at
        return found

    def text(self, limit: int = MAX_TEXT_BYTES) -> str:
        (length,) = self.numbers("Q")
        self.expect(length)
        return self.take(self.at_most(length, limit, "bytes in one string")).decode(errors="replace")

    def value(self, kind: int, depth: int = 0) -> Any:
        if kind == STRING:
            return self.text()
        if kind != ARRAY:
            return self.numbers(self._code(kind))[0]
        self.at_most(depth + 1, MAX_NESTING, "levels of nested arrays")
        kind, count = self.numbers("IQ")
        item_bytes = 8 if kind in (STRING, ARRAY) else struct.calcsize("<" + self._code(kind))
        self.expect(count * item_bytes)
        if count <= SHORT_ARRAY or kind == ARRAY:
            return self.values(kind, count, depth + 1)
        start = self.at
        if kind == STRING:
            self._skip_long_strings(count)
        else:
            self._skip(count * item_bytes)
        return LongArray(self.source, self.order, kind, count, start, self.at)

    def values(self, kind: int, count: int, depth: int = 0) -> list[Any]:
        self._count(count * DECODED_COST)
        if kind in (STRING, ARRAY):
            return [self.value(kind, depth) for _ in range(count)]
        return list(self.numbers(f"{count}{self._code(kind)}"))

    def _code(self, kind: int) -> str:
        if kind not in NUMBER_CODES:
            raise self.damaged(f"a value has the unknown type {kind}")
        return NUMBER_CODES[kind]

    def _count(self, items: int) -> None:
        self._items += items
        if self._items > MAX_ITEMS:
            raise self.damaged(f"its arrays pass the limit of {MAX_ITEMS:,} items")

    def _skip_long_strings(self, count: int) -> None:
        self._count(count)
        start, key = self.at, (self.order, count, self.source.read(self.at, 64))
        known = _walked.get(key)
        if known is not None and self.source.read(start, len(known)) == known:
            self._skip(len(known))
            return
        self.skip_strings(count)
        if self.at - start <= _REMEMBERED_BYTES:
            if self.at - start + sum(map(len, list(_walked.values()))) > _REMEMBERED_BYTES:
                _walked.clear()
            _walked[key] = self.source.read(start, self.at - start)

    def skip_strings(self, count: int) -> None:
        length_at = struct.Struct(self.order + "Q").unpack_from
        while count:
            at, window, done = self._fill(8), self._window, 0
            # Most of `inspect`'s time is spent here, so the end of the window is caught and not tested for.
            try:
                for done in range(count):  # noqa: B007
                    at += length_at(window, at)[0] + 8
                done = count
            except (struct.error, OverflowError):
                pass
            count -= done
            self._skip(self._base + at - self.at)


class LongArray(Sequence[Any]):
    """An array of numbers or strings that stays in the file until it is asked for."""

    def __init__(self, source: Source, order: str, kind: int, length: int, start: int, end: int) -> None:
        self.kind = kind
        self._source, self._order, self._length, self._start, self._end = source, order, length, start, end

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return f"<{self._length} of {TYPE_NAMES[self.kind]}>"

    def __iter__(self) -> Iterator[Any]:
        return iter(self._all)

    def __getitem__(self, index: Any) -> Any:
        return self._all[index]

    def part(self, start: int, count: int) -> list[Any]:
        """Some items, without decoding the others."""
        cursor = Cursor(self._source, self._order, self._start)
        if self.kind == STRING:
            cursor.skip_strings(start)
            return [cursor.text() for _ in range(count)]
        code = NUMBER_CODES[self.kind]
        return list(cursor.numbers(f"{start * struct.calcsize('<' + code)}x{count}{code}"))

    def raw(self) -> bytes:
        return self._source.read(self._start, self._end - self._start)

    @cached_property
    def _all(self) -> list[Any]:
        return self.part(0, self._length)
