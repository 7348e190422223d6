"""Gives the agent an issue's text as GitHub's page shows it, since that is all that its labeller has read."""

import contextlib
import sys
from collections.abc import Callable
from html.parser import HTMLParser

from action import job
from action.github import GitHub
from action.job import given
from action.markdown import visible
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import emit

# What stands for an element's start and end, where the words alone would lose their meaning.
_MARKS = {
    "pre": ("\n```\n", "\n```\n"),
    "code": ("`", "`"),
    "del": ("~~", "~~"),
    "li": ("- ", ""),
    "p": ("", "\n"),
    "img": ("[image]", ""),
}


def text_filter() -> Callable[[str], str]:
    """Returns a function that rewrites the event's issue, wherever an input quotes it. Raises `UsageError`."""
    issue = job.event().get("issue") if given("post") == "pull-request" else None
    if not issue:
        return str
    if not (source := (issue["body"] or "").strip()):
        return visible
    with contextlib.closing(GitHub()) as github:
        # GitHub's own HTML, since no other parser hides exactly the same comments, footnotes and definitions.
        now = github.get_rendered(f"issues/{issue['number']}")
    if now["body"] != issue["body"]:
        raise UsageError(f"Issue {issue['number']} was edited after this event; read it, then start the agent again.")
    shown = text_of(now["body_html"] or "")
    emit(f"The agent gets issue {issue['number']} as its page shows it, without any hidden text.", sys.stdout)
    return lambda text: visible(text.replace(source, shown))


def text_of(html: str) -> str:
    """Returns the words of a piece of HTML, with Markdown's marks for code and lists. No attribute is kept."""
    reader = _Reader()
    reader.feed(html)
    reader.close()
    return "".join(reader.parts).strip()


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []
        self._in_block = False  # of code, which may have a `code` element inside

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if ("type", "checkbox") in attrs:
            self.parts.append("[x]" if "checked" in dict(attrs) else "[ ]")
        elif tag in _MARKS and not self._in_block:
            self.parts.append(_MARKS[tag][0])
            self._in_block = tag == "pre"

    def handle_endtag(self, tag: str) -> None:
        if tag == "pre":
            self._in_block = False
        if tag in _MARKS and not self._in_block:
            self.parts.append(_MARKS[tag][1])

    def handle_data(self, data: str) -> None:
        self.parts.append(data)
