"""The message of the commit that holds what the agent left uncommitted."""

import posixpath
import textwrap
from collections.abc import Mapping, Sequence

from agent_box.runner.config.output_schema.parsing import holds_data, unfenced
from agent_box.runner.log import events as ev
from agent_box.runner.log.timeline import Timeline
from agent_box.runner.util.safe_text import on_one_line, stripped
from agent_box.runner.util.text import plural, shorten

TRAILER = "Agent-Box-Session"
_WIDTH = 72
_ACCOUNT_CHARACTERS = 4000
_VERBS = {"M": "update", "A": "add", "R": "move", "D": "remove"}  # by git's status letter, in the subject's order


def with_trailer(message: str, session: str) -> str:
    """Returns a message as it is committed: without control characters, and ending with the session's trailer."""
    return f"{stripped(message).strip()}\n\n{TRAILER}: {session}\n"


def subject_of(statuses: Mapping[str, str]) -> str:
    """Says what happened to the files, given git's status letter for each. It is as exact as fits in a subject."""
    by_verb: dict[str, list[str]] = {verb: [] for verb in _VERBS.values()}
    for path, status in statuses.items():
        by_verb[_VERBS.get(status, "update")].append(on_one_line(path))
    groups = [(verb, paths) for verb, paths in by_verb.items() if paths]
    counted = "; ".join(f"{verb} {plural(len(paths), 'file')}" for verb, paths in groups)
    folder = posixpath.commonpath([posixpath.dirname(path) for path in statuses] or [""])
    wordings = (
        "; ".join(f"{verb} {_listed(paths)}" for verb, paths in groups),
        "; ".join(f"{verb} {_listed([*map(posixpath.basename, paths)])}" for verb, paths in groups),
        f"{counted} in {on_one_line(folder)}" if folder else counted,
    )
    subject = next((each for each in wordings if len(each) <= _WIDTH), counted)
    return subject[:1].upper() + subject[1:]


def account_of(events: Sequence[ev.Event]) -> str:
    """Returns what the agent said of its work: each answer that came after changes to files, unless it is JSON."""
    answers = []
    has_changed = False
    for event in Timeline(events).live():
        if isinstance(event, ev.FilesChanged) and event.who == "agent":
            has_changed = True
        elif has_changed and isinstance(event, ev.ModelReplied) and not (event.agent or event.message.calls):
            answers.append(event.message.text.strip())
            has_changed = False
    return "\n\n".join(answer for answer in answers if answer and not holds_data(unfenced(answer)))


def as_body(account: str) -> str:
    """Cuts and wraps an account. A line that `git am` would take for the start of a patch is indented."""
    wrapper = textwrap.TextWrapper(_WIDTH, break_long_words=False, break_on_hyphens=False)
    text = shorten(stripped(account), _ACCOUNT_CHARACTERS)
    lines = "\n".join(map(wrapper.fill, text.split("\n"))).split("\n")
    return "\n".join(f" {line}" if line.startswith(("---", "diff -", "Index: ")) else line for line in lines)


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
