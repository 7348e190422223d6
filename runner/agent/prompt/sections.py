"""Assembles the system prompt from ordered sections."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agent_box.runner.agent.prompt.template import fill, names
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import shorten


@dataclass(frozen=True)
class Section:
    """One part of the system prompt."""

    name: str  # for messages: a file's path, if it came from one
    template: str
    order: int
    whole: bool = False  # whether it claims the whole prompt


def assemble(sections: Sequence[Section], variables: Mapping[str, str]) -> str:
    """Fills in the sections and joins them in order. One that claims the whole prompt stands alone."""
    claims = [section for section in sections if section.whole]
    if len(claims) > 1:
        raise UsageError(
            f"{claims[0].name} and {claims[1].name} each claim the whole system prompt; "
            "give one as --system-prompt, and put the other's text in it."
        )
    for section in sections:
        _check(section, variables)
    texts = (fill(each.template, variables.__getitem__) for each in sorted(claims or sections, key=lambda s: s.order))
    return "\n\n".join(filter(None, map(str.strip, texts)))


def _check(section: Section, variables: Mapping[str, str]) -> None:
    for name, lines_before in names(section.template):
        if name not in variables:
            near = difflib.get_close_matches(name[:100], variables, 1)
            fix = f"did you mean {near[0]}?" if near else f"there are {', '.join(variables)}."
            raise UsageError(
                f"{section.name}:{lines_before + 1}: {shorten(name, 60)!r} is not a variable; {fix} "
                "Write \\{{ for plain braces."
            )
