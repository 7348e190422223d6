"""Looks for options that write or execute, however they are spelt."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent_box.policies.shell.words import Word

# After another option, `--` may be that option's value, and end nothing.
_NO_VALUE = frozenset({"--stat", "--oneline", "--cached", "--staged", "--name-only", "--name-status", "--follow"})


@dataclass(frozen=True)
class WithoutOptions:
    """A check that passes any arguments, unless they hold or could expand to one of the listed options."""

    short: str = ""
    long: str = ""
    valued: str = ""  # short options that take the rest of their word as a value

    def __call__(self, arguments: Sequence[Word]) -> bool:
        """Says whether the arguments are free of the listed options."""
        ended = False
        after_option = False
        for word in arguments:
            if word.exact and self._is_listed(word.text):
                return False
            if not (word.exact or ended) and word.could_be_option and not self._is_fixed(word):
                return False
            if word.text == "--" and not after_option:
                ended = True
            after_option = word.could_be_option and word.text not in _NO_VALUE
        return True

    def _is_fixed(self, word: Word) -> bool:
        """Says whether a word is a harmless option in which only the value expands, as in `--glob="$x"`."""
        return not word.splits and word.head.startswith("--") and "=" in word.head and not self._is_listed(word.head)

    def _is_listed(self, text: str) -> bool:
        if text.startswith("--"):
            name = text[2:].partition("=")[0]
            return bool(name) and any(each.startswith(name) for each in self.long.split())
        if text.startswith("-"):
            for letter in text[1:]:
                if letter in self.short or letter in self.valued:
                    return letter in self.short
        return False
