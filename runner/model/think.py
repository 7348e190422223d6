"""Separates `<think>…</think>` from a reply's text, for servers that have no reasoning parser."""

from collections.abc import Iterator
from typing import Literal

from agent_box.runner.model.types import ReasoningChunk, TextChunk

_OPEN = "<think>"
_CLOSE = "</think>"


class ThinkSplitter:
    """Splits streamed text into reasoning and text, wherever the pieces are cut."""

    def __init__(self) -> None:
        self._state: Literal["start", "thinking", "gap", "text"] = "start"
        self._held = ""  # may turn out to be part of a tag
        self._taken: list[str] = []

    @property
    def taken(self) -> str:
        """All that came before the text, exactly as it came."""
        return "".join(self._taken)

    def feed(self, piece: str) -> Iterator[TextChunk | ReasoningChunk]:
        """Takes the next piece, and yields the chunks that are now certain."""
        self._held += piece
        if self._state == "start":
            if self._held.lstrip().startswith(_OPEN):
                self._take(self._held.index(_OPEN) + len(_OPEN))
                self._state = "thinking"
            elif not _OPEN.startswith(self._held.lstrip()):
                self._state = "text"
        if self._state == "thinking":
            yield from self._thoughts()
        if self._state == "gap":
            self._take(len(self._held) - len(self._held.lstrip()))
            self._state = "text" if self._held else "gap"
        if self._state == "text":
            yield from self.flush()

    def flush(self) -> Iterator[TextChunk | ReasoningChunk]:
        """Yields whatever is still held back."""
        if self._held and self._state == "thinking":
            yield ReasoningChunk(self._take(len(self._held)))
        elif self._held:
            text = self._held
            self._held = ""
            yield TextChunk(text)

    def _thoughts(self) -> Iterator[ReasoningChunk]:
        end = self._held.find(_CLOSE)
        closed = end >= 0
        if not closed:
            partial = max(size for size in range(len(_CLOSE)) if self._held.endswith(_CLOSE[:size]))
            end = len(self._held) - partial
        if end:
            yield ReasoningChunk(self._take(end))
        if closed:
            self._take(len(_CLOSE))
            self._state = "gap"

    def _take(self, count: int) -> str:
        taken = self._held[:count]
        self._held = self._held[count:]
        self._taken.append(taken)
        return taken
