"""Facts for the model, such as the date and the mode. One is stated only when it is new or has changed."""

from collections.abc import Mapping

from agent_box.policies.decision import Mode
from agent_box.runner.log import events as ev
from agent_box.runner.log.context import in_context
from agent_box.runner.log.session_log import SessionLog

MODES: dict[Mode, str] = {
    "read-only": "read-only: the workspace can't be changed, so investigate and report",
    "ask": "ask: the user approves edits, and commands that do more than read",
    "edit": "edit: edits need no approval, but commands that do more than read do",
    "auto": "auto: edits and commands need no approval",
}


def state_facts(log: SessionLog, facts: Mapping[str, str]) -> None:
    """Tells the model those of `facts` that it does not know yet. An empty one is stated only if it once held."""
    known = log.history.facts
    stated = {name: value or "none" for name, value in facts.items() if value or name in known}
    if new := {name: value for name, value in stated.items() if known.get(name) != value}:
        log.emit(ev.MessageAdded(in_context(listing(new)), "context", new))


def listing(facts: Mapping[str, str]) -> str:
    """Writes facts one to a line."""
    return "\n".join(f"{name}: {value}" for name, value in facts.items())
