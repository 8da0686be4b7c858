"""A checksum of every byte of a model. The fingerprint only samples, and misses a few changed rows or experts."""

import zlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ggufprobe.base.result_cache import ResultCache, key_of
from ggufprobe.header.source import LocalFile
from ggufprobe.host.facts import usable_cores
from ggufprobe.running.reuse import stamps

PIECE_BYTES = 2**22
MOST_THREADS = 16


def checksum(paths: Sequence[Path], cache: ResultCache) -> str:
    """The files are read again only after they have changed."""
    key = key_of("checksum", stamps(paths))
    if known := cache.get(key, str):
        return known
    pieces = [(file, at) for file in map(LocalFile, paths) for at in range(0, file.size, PIECE_BYTES)]
    with ThreadPoolExecutor(min(usable_cores(), MOST_THREADS)) as threads:
        # CRC-32, since a cryptographic hash would take longer than the load does.
        sums = list(threads.map(lambda piece: zlib.crc32(piece[0].read(piece[1], PIECE_BYTES)), pieces))
    cache.put(key, found := key_of(sums)[:16])
    return found
