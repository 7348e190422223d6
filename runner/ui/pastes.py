"""Long pastes, which a short mark stands for while a message is being written."""

import re

_MOST_LINES = 8
_MOST_CHARACTERS = 800
_MARK = re.compile(r"\[paste \d+: [\d,]+ \w+\]")


class Pastes:
    """The long pastes of one conversation."""

    def __init__(self) -> None:
        self._texts: dict[str, str] = {}

    def folded(self, pasted: str) -> str:
        """Returns what to put in the input line for a paste."""
        text = re.sub(r"\r\n?", "\n", pasted)
        lines = len(text.splitlines())
        if lines <= _MOST_LINES and len(text) <= _MOST_CHARACTERS:
            return text
        size = f"{lines:,} lines" if lines > 1 else f"{len(text):,} characters"
        mark = f"[paste {len(self._texts) + 1}: {size}]"
        self._texts[mark] = text
        return mark

    def unfolded(self, message: str) -> str:
        """Returns a message with the text of each mark in it."""
        return _MARK.sub(lambda mark: self._texts.get(mark[0], mark[0]), message)
