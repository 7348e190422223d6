"""What the runner tells the model in the user's role. A fact is stated only when it is new or has changed."""

from collections.abc import Mapping

from agent_box.policies.decision import Mode
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog

MODES: dict[Mode, str] = {
    "read-only": "read-only: the workspace can't be changed, so investigate and report",
    "ask": "ask: the user approves edits, and commands that do more than read",
    "edit": "edit: edits need no approval, but commands that do more than read do",
    "auto": "auto: edits and commands need no approval",
}


def tell(log: SessionLog, text: str, facts: Mapping[str, str] | None = None) -> None:
    log.emit(ev.MessageAdded(in_context(text), "context", dict(facts or {})))


def state_facts(log: SessionLog, facts: Mapping[str, str]) -> None:
    if new := {name: value for name, value in facts.items() if log.history.facts.get(name) != value}:
        tell(log, listing(new), new)


def listing(facts: Mapping[str, str]) -> str:
    return "\n".join(f"{name}: {value}" for name, value in facts.items())


def in_context(text: str) -> str:
    """A file's or branch's name in `text` can't close the tag."""
    return "<context>\n" + text.replace("</context", "<\\/context") + "\n</context>"
