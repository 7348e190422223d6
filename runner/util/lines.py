"""Makes lines of a stream of bytes, in bounded memory."""


class LineSplitter:
    """Splits a stream into lines, and skips blank ones. Of one that is too long, it keeps only enough to tell."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._line = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        """Returns the lines that `data` completes. No data means the end of the stream, which completes the last."""
        *ends, start = (data or b"\n").split(b"\n")
        lines = []
        for end in ends:
            self._keep(end)
            if len(self._line) > self._max_bytes or self._line.strip():
                lines.append(bytes(self._line))
            self._line.clear()
        self._keep(start)
        return lines

    def _keep(self, part: bytes) -> None:
        self._line += part[: self._max_bytes + 1 - len(self._line)]
