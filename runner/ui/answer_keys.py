"""Tells an answer to a question from typing that was meant for the input line."""

import asyncio
import re
from collections.abc import Callable, Collection

from agent_box.runner.ui.keyboard import Key
from agent_box.runner.util.safe_text import stripped

WORDS = {"y": "yes", "s": "session", "a": "always", "v": "view"}
_SETTLE_SECONDS = 0.35  # after a key, in which another shows that it began a word
_ENTER = ("enter", "c-j")
_GONE = ("closed", "c-d")
_REFUSAL = re.compile(r"\Ano?(?:[,.:]?|[,.:]? (.*))\Z", re.IGNORECASE)


class NoAnswer(Exception):
    """What was typed is something else."""

    def __init__(self, keys: list[Key]) -> None:
        self.keys = [Key("enter") if key.name in _ENTER else key for key in keys]


async def read_answer(keys: asyncio.Queue[Key], letters: Collection[str], echo: Callable[[str], None]) -> str:
    """Returns one of the `letters`, or `n` with a space and the reason. Raises `NoAnswer`.

    A letter answers by itself, or spelt out as its word. Enter alone never does.
    """
    while (first := await keys.get()).name in _ENTER:
        pass
    letter = first.text.lower() if first.name == "text" else ""
    if first.name in _GONE:
        return "n "
    if letter == "n":
        return await _refusal(keys, first.text, echo)
    if letter not in letters:
        raise NoAnswer([first])
    typed = [first]
    while WORDS[letter].startswith(word := "".join(key.text for key in typed).lower()):
        try:
            key = await asyncio.wait_for(keys.get(), _SETTLE_SECONDS)
        except TimeoutError:
            key = Key("enter")
        if key.name in _ENTER and word in (letter, WORDS[letter]):
            echo(WORDS[letter])
            return letter
        if key.name in _ENTER:
            break
        typed.append(key)
    raise NoAnswer(typed)


async def _refusal(keys: asyncio.Queue[Key], line: str, echo: Callable[[str], None]) -> str:
    """Reads the rest of a line that starts with `n`.

    After a pause, all of that is the reason. Without one, another word, such as `now`, is no answer.
    """
    echo(line)
    is_settled = False
    try:
        key = await asyncio.wait_for(keys.get(), _SETTLE_SECONDS)
    except TimeoutError:
        is_settled = True
        echo(" ")
        key = await keys.get()
    while key.name not in (*_ENTER, *_GONE):
        if key.name == "escape":
            raise NoAnswer([key])
        if key.name == "backspace":
            line = line[:-1]
            echo("\b \b")
        elif key.name in ("text", "paste"):
            text = " ".join(stripped(key.text.replace("\r", "\n")).split("\n"))
            line += text
            echo(text)
        if not (_REFUSAL.fullmatch(line) or (is_settled and line)):
            raise NoAnswer([Key("text", character) for character in line])
        key = await keys.get()
    reason = _REFUSAL.sub(r"\1", line) if _REFUSAL.fullmatch(line) else line[1:]
    return f"n {reason.strip()}"
