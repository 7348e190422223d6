"""HTML in which every plain string is text: only `tag`, and the renderer of Markdown, make markup."""

from collections.abc import Iterable
from datetime import UTC, datetime
from html import escape

from agent_box.runner.archive.bundle.leaks import Leaks
from agent_box.runner.model.types import Usage
from agent_box.runner.ui import ending
from agent_box.runner.util.safe_text import on_one_line, spelt_out, stripped
from agent_box.runner.util.text import shorten

_LINE = 300


class Html(str):
    """Markup that is already safe."""


def join(children: Iterable[str | None]) -> Html:
    """Joins children into markup. Plain strings are escaped, and None is left out."""
    return Html("".join(each if isinstance(each, Html) else escape(stripped(each)) for each in children if each))


def tag(name: str, *children: str | None, **attributes: str | bool) -> Html:
    """Makes an element. `name` may carry classes, as in `span.badge.failed`, and is never outside text."""
    element, *classes = name.split(".")
    given = {"class": " ".join(classes)} | {key.replace("_", "-"): value for key, value in attributes.items()}
    written = "".join(
        f" {key}" if value is True else f' {key}="{escape(stripped(value))}"' for key, value in given.items() if value
    )
    return Html(f"<{element}{written}>{join(children)}</{element}>")


def fold(name: str, summary: Iterable[str | None], *body: str | None, **attributes: str | bool) -> Html:
    """Makes a `details` element of the class `name`, whose summary unfolds to its body."""
    return tag(f"details.{name}", tag("summary", *summary), tag("div.body", *body), **attributes)


class Quoter:
    """Cuts outside text to size, and withholds any that holds a secret."""

    def __init__(self, leaks: Leaks, allowance: int) -> None:
        self._leaks = leaks
        self.allowance = allowance

    def line(self, text: str) -> str:
        """Returns text on one short line."""
        return on_one_line(shorten(self.withheld(text) or text, _LINE))

    def output(self, text: str) -> str:
        """Returns text without colour codes. Of a long one, both ends are kept."""
        return stripped(self._clipped(text))

    def exact(self, text: str) -> str:
        """Returns text with invisible characters spelt out, for commands and code, where they matter."""
        return spelt_out(self._clipped(text))

    def withheld(self, text: str) -> str | None:
        """Returns what stands in for text that holds a secret; None for any other."""
        name = self._leaks.has_secrets and self._leaks.variable_in(text.encode(errors="replace"))
        return f"[withheld: this holds the value of {name}]" if name else None

    def _clipped(self, text: str) -> str:
        text = (self.withheld(text) or text).replace("\r\n", "\n").strip("\n")
        if len(text) <= self.allowance:
            return text
        half = self.allowance // 2
        head = text[:half]
        tail = text[-half:]
        # Cut at line ends, where there are any.
        head = head.rpartition("\n")[0] or head
        tail = tail.partition("\n")[2] or tail
        return f"{head}\n… {len(text) - len(head) - len(tail):,} characters left out of this report …\n{tail}"


def dollars(cost: float | None) -> str:
    """Writes a cost; empty if it is unknown."""
    return "" if cost is None else ending.dollars(cost)


def brief(number: int) -> str:
    """Writes a number briefly, as in `9,500`, `12.3k` and `1.25M`."""
    if number < 10_000:
        return f"{number:,}"
    return f"{number / 1e3:.1f}k" if number < 999_950 else f"{number / 1e6:,.2f}M"


def in_and_out(usage: Usage) -> str:
    """Writes the input and output tokens briefly."""
    return f"{brief(usage.input_tokens)} in · {brief(usage.output_tokens)} out"


def duration(seconds: float) -> str:
    """Writes a length of time; empty if it is negative or absurd."""
    if not 0 <= seconds < 1e9:
        return ""
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def date(when: float) -> str:
    """Writes a moment in UTC; empty if it is unknown or out of range."""
    try:
        return f"{datetime.fromtimestamp(when, UTC):%Y-%m-%d %H:%M} UTC" if when else ""
    except (ValueError, OverflowError, OSError):
        return ""
