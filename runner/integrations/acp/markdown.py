"""Keeps outside text from being read as Markdown, in which an editor would follow links and load pictures."""

import re

from agent_box.runner.agent.prompt.template import fenced
from agent_box.runner.util.safe_text import stripped

# Our own sentences put commands in backticks, and nothing counts as markup in there.
_CODE_OR_MARKUP = re.compile(r"((?<!`)`[^`]+`(?!`))|[\\`*\[\]<~|&]|(?<![^\W_])_|_(?![^\W_])|^[#>=+-]|^\d+[.)]")


def literal(text: str) -> str:
    """Returns Markdown that shows `text` as it is, line ends included."""
    return "  \n".join(_CODE_OR_MARKUP.sub(_escaped, line.strip()) for line in stripped(text).split("\n"))


def quoted(text: str) -> str:
    """Returns a block quote, which sets our own words apart from the model's."""
    return "> " + literal(text).replace("\n", "\n> ")


def code(text: str, language: str = "") -> str:
    """Returns a block of code, without any escape sequences."""
    return fenced(stripped(text), language)


def _escaped(found: re.Match[str]) -> str:
    return found[1] or f"{found[0][:-1]}\\{found[0][-1]}"
