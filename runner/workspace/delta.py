"""Describes one version of a file as ranges of an earlier one, plus what is new.

It searches with `bytes.find` and compares whole blocks, since a rolling hash is far too slow in Python.
"""

import struct
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Literal, NamedTuple

BASE = bytes(32)  # the source of a range that comes from the earlier version
_EXTENT = struct.Struct("<32sQQ")
EXTENT_BYTES = _EXTENT.size

_BLOCK_BYTES = 1024**2
_SHORT_PROBE = 64
_LONG_PROBE = 2048
_FREE_MATCHES = 16
_BYTES_PER_MATCH = 8192
_REACH = 16  # how far from its old place a match is sought, for each byte that had none


class Content(NamedTuple):
    """Bytes that can be read at any place, by offset and length."""

    size: int
    read: Callable[[int, int], bytes]

    @classmethod
    def of(cls, data: bytes) -> "Content":
        """Wraps bytes that are in memory."""
        return cls(len(data), lambda offset, length: data[offset : offset + length])

    def blocks(self, start: int, end: int, size: int = _BLOCK_BYTES) -> Iterator[bytes]:
        """Yields a range in blocks of at most `size` bytes."""
        return (self.read(offset, min(size, end - offset)) for offset in range(start, end, size))


class Match(NamedTuple):
    """A run of bytes that two versions share, and where it starts in each."""

    new: int
    old: int
    length: int


class Extent(NamedTuple):
    """A range of `BASE`, or of the piece of new bytes whose digest is `source`."""

    source: bytes
    start: int
    length: int


class Delta(NamedTuple):
    """A blob as extents of another, and of pieces."""

    base: str
    extents: Sequence[Extent]

    @classmethod
    def parse(cls, row: bytes) -> "Delta":
        """Reverses `row`."""
        return cls(row[:32].hex(), list(map(Extent._make, _EXTENT.iter_unpack(row[32:]))))

    def row(self) -> bytes:
        """Returns the delta as it is stored: the base's digest, then the extents."""
        return bytes.fromhex(self.base) + b"".join(_EXTENT.pack(*extent) for extent in self.extents)

    @property
    def size(self) -> int:
        """The bytes that it takes in the store."""
        return 32 + sum(EXTENT_BYTES + (length if source != BASE else 0) for source, _, length in self.extents)


class Layout:
    """A version as the extents that make it up."""

    def __init__(self, extents: Sequence[Extent]) -> None:
        self.extents = extents
        self._starts = [0, *accumulate(extent.length for extent in extents)]
        self.size = self._starts[-1]

    def within(self, offset: int, length: int) -> Iterator[Extent]:
        """Yields the extents of one range of the version."""
        end = min(offset + length, self.size)
        index = bisect_right(self._starts, offset) - 1
        while offset < end:
            extent = self.extents[index]
            taken = min(end, self._starts[index + 1]) - offset
            yield Extent(extent.source, extent.start + offset - self._starts[index], taken)
            offset += taken
            index += 1


def flatten(chain: Sequence[Sequence[Extent]]) -> Sequence[Extent]:
    """Joins a chain of deltas, the newest first, into one delta from the base of the last.

    It joins halves, since going through a long chain link by link would be quadratic.
    """
    if len(chain) == 1:
        return chain[0]
    middle = len(chain) // 2
    older = Layout(flatten(chain[middle:]))
    extents: list[Extent] = []
    for extent in flatten(chain[:middle]):
        extents += older.within(extent.start, extent.length) if extent.source == BASE else (extent,)
    return extents


def matches(new: Content, old: Content) -> Iterator[Match]:
    """Yields the runs of `new` that `old` has too, in order, with no overlap."""
    match = Match(0, 0, _agreement(new, old, 0, 0, min(new.size, old.size)))
    tail = _agreement(new, old, new.size, old.size, min(new.size - match.length, old.size), backwards=True)
    if tail < _SHORT_PROBE:
        tail = 0
    found = 0
    while True:
        if match.length:
            yield match
        found += 1
        position = match.new + match.length
        # Many short matches are slow to find, and in repetitive text they lead away from the long ones.
        probe = _SHORT_PROBE if found <= _FREE_MATCHES + position // _BYTES_PER_MATCH else _LONG_PROBE
        following = _next_match(new, old, position, new.size - tail, match.old + match.length, probe)
        if following is None:
            break
        match = following
    if tail:
        yield Match(new.size - tail, old.size - tail, tail)


def _next_match(new: Content, old: Content, start: int, end: int, near: int, probe: int) -> Match | None:
    """Finds a match in a range of `new`, whose start stood at `near` in `old`.

    Each probe lies twice as far on as the last, and a match is then extended back over what was skipped.
    """
    skip = _SHORT_PROBE
    while start + probe <= end:
        position = min(start + skip, end - probe)
        needle = new.read(position, probe)
        place = near + position - start
        if old.read(place, probe) != needle:
            reach = _REACH * (position - start + probe)
            place = _find(old, needle, near, near + reach)
            if place < 0:
                place = _find(old, needle, near - reach, near + probe)
        if place >= 0:
            before = _agreement(new, old, position, place, min(position - start, place), backwards=True)
            after = _agreement(new, old, position, place, min(end - position, old.size - place))
            return Match(position - before, place - before, before + after)
        if position == end - probe:
            break
        skip *= 2
    return None


def _find(content: Content, needle: bytes, start: int, end: int) -> int:
    """Returns the first place of `needle` in a range, or -1."""
    for offset in range(max(start, 0), min(end, content.size), _BLOCK_BYTES):
        if (place := content.read(offset, min(_BLOCK_BYTES + len(needle), end - offset)).find(needle)) >= 0:
            return offset + place
    return -1


def _agreement(new: Content, old: Content, at_new: int, at_old: int, most: int, *, backwards: bool = False) -> int:
    """Counts the equal bytes that follow a place in each version, or that lead up to it."""
    agreed = 0
    size = 1024
    while agreed < most:
        size = min(size * 2, _BLOCK_BYTES, most - agreed)
        offset = -agreed - size if backwards else agreed
        ours = new.read(at_new + offset, size)
        theirs = old.read(at_old + offset, size)
        if ours != theirs:
            # The highest bit that differs lies in the first byte that does.
            order: Literal["little", "big"] = "little" if backwards else "big"
            difference = int.from_bytes(ours, order) ^ int.from_bytes(theirs, order)
            return agreed + size - (difference.bit_length() + 7) // 8
        agreed += size
    return agreed
