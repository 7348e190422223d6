"""Server-sent events, split as bytes: text-level splitters also break at U+2028, which is legal inside JSON."""

from collections.abc import Iterator

from agent_box.runner.model.types import ModelError

MAX_EVENT_BYTES = 16 * 2**20


class Splitter:
    """Splits a stream into the data of its events. Names are dropped, since every dialect repeats them in the data."""

    def __init__(self, limit: int = MAX_EVENT_BYTES) -> None:
        self._limit = limit
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False

    def feed(self, piece: bytes) -> Iterator[str]:
        """Takes the next bytes, and yields the data of each event that they complete."""
        for part in piece.splitlines(keepends=True):
            rest_of_crlf = self._after_cr and part == b"\n"
            self._after_cr = part.endswith(b"\r")
            if rest_of_crlf:
                continue
            self._line += part
            if len(self._line) + len(self._data) > self._limit:
                raise ModelError(f"The model's server sent an event of over {self._limit:,} bytes, which is the limit.")
            if part.endswith((b"\n", b"\r")) and (event := self._end_line()):
                yield event

    def close(self) -> Iterator[str]:
        """Yields the last event, if the server left out the blank line after it."""
        return self.feed(b"\n\n\n")

    def _end_line(self) -> str:
        line = self._line.rstrip(b"\r\n").removeprefix(b"\xef\xbb\xbf")
        self._line.clear()
        if line.startswith(b"data:"):
            self._data += line[5:].removeprefix(b" ") + b"\n"
        if line:
            return ""
        event = self._data[:-1].decode(errors="replace")
        self._data.clear()
        return event
