"""Separates `<think>…</think>` from a reply's text, for servers that have no reasoning parser.

Some chat templates open the tag themselves, so that the reply has only `</think>`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from agent_box.runner.model.markdown import in_code
from agent_box.runner.model.types import ReasoningChunk, TextChunk

_OPEN = "<think>"
_CLOSE = "</think>"
_MAX_MENTIONS = 100  # that are looked at, since each look reads the whole text


@dataclass
class ThinkHabit:
    """What one model's replies have shown so far."""

    unopened: bool = False  # whether the last one closed its thoughts without opening them


class ThinkSplitter:
    """Splits streamed text into reasoning and text, wherever the pieces are cut.

    Words before a lone closing tag go out as text, and are claimed as reasoning when it comes. Once that is the
    model's habit, they are held back until it is clear what they are.
    """

    def __init__(self, habit: ThinkHabit) -> None:
        self._habit = habit
        self._state: Literal["start", "thinking", "unsure", "gap", "text"] = "start"
        self._held = ""  # may turn out to be part of a tag
        self._unsure: list[str] = []  # may turn out to be reasoning
        self._taken: list[str] = []
        self._came_apart = False
        self._mentions = 0

    @property
    def taken(self) -> str:
        """All that came before the text, exactly as it came."""
        return "".join(self._taken)

    def reasoning_came_apart(self) -> None:
        """Notes that the server sends this reply's reasoning in a field of its own, so that the text is text."""
        self._came_apart = True

    def feed(self, piece: str) -> Iterator[TextChunk | ReasoningChunk]:
        """Takes the next piece, and yields the chunks that are now certain."""
        self._held += piece
        if self._state == "start":
            self._start()
        if self._state == "unsure":
            yield from self._words(ended=False)
        if self._state == "thinking":
            yield from self._thoughts()
        if self._state == "gap":
            self._take(len(self._held) - len(self._held.lstrip()))
            self._state = "text" if self._held else "gap"
        if self._state == "text":
            yield from self.flush()

    def flush(self) -> Iterator[TextChunk | ReasoningChunk]:
        """Yields whatever is still held back."""
        if self._state == "unsure":
            yield from self._words(ended=True)
        if self._state == "unsure" and self._habit.unopened:
            self._habit.unopened = False
            self._held = "".join(self._unsure) + self._held
        if self._held and self._state == "thinking":
            yield ReasoningChunk(self._take(len(self._held)))
        elif self._held:
            yield TextChunk(self._cut(len(self._held)))

    def _start(self) -> None:
        opening = self._held.lstrip()
        if tag := next((tag for tag in (_OPEN, _CLOSE) if opening.startswith(tag)), None):
            self._take(self._held.index(tag) + len(tag))
            self._state = "thinking" if tag == _OPEN else "gap"
        elif not (_OPEN.startswith(opening) or _CLOSE.startswith(opening)):
            self._state = "text" if self._came_apart else "unsure"

    def _words(self, ended: bool) -> Iterator[TextChunk | ReasoningChunk]:
        """Passes on the words up to a lone closing tag, and deals with the tag if it is there."""
        while True:
            yield from self._pass(self._before_tag())
            following = self._held[len(_CLOSE) : len(_CLOSE) + 1]
            if not self._held.startswith(_CLOSE) or not (following or ended):
                return
            if self._mentions < _MAX_MENTIONS and not _is_mention("".join(self._unsure), following):
                break
            self._mentions += 1
            yield from self._pass(len(_CLOSE))
        thoughts = "".join(self._unsure)
        yield ReasoningChunk(thoughts) if self._habit.unopened else ReasoningChunk("", claims_text=True)
        self._habit.unopened = True
        self._taken.append(thoughts)
        self._take(len(_CLOSE))
        self._state = "gap"

    def _pass(self, count: int) -> Iterator[TextChunk]:
        if count:
            self._unsure.append(self._cut(count))
            if not self._habit.unopened:
                yield TextChunk(self._unsure[-1])

    def _thoughts(self) -> Iterator[ReasoningChunk]:
        if end := self._before_tag():
            yield ReasoningChunk(self._take(end))
        if self._held.startswith(_CLOSE):
            self._take(len(_CLOSE))
            self._state = "gap"

    def _before_tag(self) -> int:
        """Counts the held characters that come before the closing tag, or before what may be its start."""
        if "<" not in self._held:
            return len(self._held)
        if (end := self._held.find(_CLOSE)) >= 0:
            return end
        return len(self._held) - max(size for size in range(len(_CLOSE)) if self._held.endswith(_CLOSE[:size]))

    def _take(self, count: int) -> str:
        self._taken.append(self._cut(count))
        return self._taken[-1]

    def _cut(self, count: int) -> str:
        start = self._held[:count]
        self._held = self._held[count:]
        return start


def _is_mention(before: str, following: str) -> bool:
    """Says whether a closing tag is only spoken of: in code, after its opening tag, or as a word of a sentence."""
    as_word = before.endswith(tuple(" \t\"'(")) and following in " \t\"'.,:;?!)"
    return in_code(before, len(before)) or as_word or _OPEN in before
