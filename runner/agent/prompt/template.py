"""Templates with `{{ name }}` and no logic. A value is put in once and never read as a template itself."""

import re
from collections.abc import Callable, Iterator

_PLACE = re.compile(r"\\(\{\{)|\{\{(.*?)\}\}", re.DOTALL)


def names(template: str) -> Iterator[tuple[str, int]]:
    """Yields each name in a template, with the number of lines before it."""
    for found in _PLACE.finditer(template):
        if not found[1]:
            yield found[2].strip(), template.count("\n", 0, found.start())


def fill(template: str, value_of: Callable[[str], str]) -> str:
    """Replaces each name by its value. A backslash before two braces keeps them as they are."""
    return _PLACE.sub(lambda found: found[1] or value_of(found[2].strip()), template)


def fenced(text: str, label: str = "") -> str:
    """Marks `text` as data. The fence is longer than any run of backticks in it, so it can't be closed from inside."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    body = text.removesuffix("\n")
    return f"{fence}{label}\n{body}\n{fence}"
