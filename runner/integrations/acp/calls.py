"""Tool calls as an editor shows them, from their first mention to their result."""

import contextlib
import json
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from acp import schema

from agent_box.runner.integrations.acp.files import Content, HostFiles, text_content
from agent_box.runner.integrations.acp.markdown import code
from agent_box.runner.integrations.acp.outbox import Outbox
from agent_box.runner.log import events as ev
from agent_box.runner.model.types import ToolCall
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import shorten
from agent_box.runner.workspace.tree import Change

KINDS: dict[str, schema.ToolKind] = {
    "read": "read", "grep": "search", "glob": "search", "write": "edit", "edit": "edit", "bash": "execute",
    "job": "execute", "install": "execute", "delegate": "think", "net": "fetch", "plan": "switch_mode",
}  # fmt: skip
_ON_A_FILE = ("read", "write", "edit")
_TITLE_CHARACTERS = 200


@dataclass
class Card:
    """One of the editor's tool calls, while it is open."""

    tool: str
    arguments: dict[str, Any] | None = None
    id: str = field(default_factory=lambda: uuid.uuid4().hex)  # a model's own ids recur
    announced: bool = False
    started: bool = False
    changes: list[Change] = field(default_factory=list)


def title(tool: str, target: str, agent: str | None = None) -> str:
    """Returns a call's heading."""
    heading = on_one_line(shorten(f"{tool} {target}".strip(), _TITLE_CHARACTERS))
    return f"Subagent {agent}: {heading}" if agent else heading


class Calls:
    """Keeps a card for each call of the agent's and its subagents', and for each command of the user's or check."""

    def __init__(self, outbox: Outbox, files: HostFiles, mask: Callable[[str], str]) -> None:
        self._outbox = outbox
        self._files = files
        self._mask = mask
        self._open: dict[tuple[str | None, str | None], Card] = {}  # by subagent and call

    def find(self, agent: str | None, call_id: str | None) -> Card | None:
        """Returns the card of a call that has no result yet."""
        return self._open.get((agent, call_id))

    def waiting(self, agent: str | None, call_id: str | None, tool: str) -> Card | None:
        """Returns the card of a call to `tool` that has yet to start."""
        card = self.find(agent, call_id)
        return card if card and card.tool == tool and not card.started else None

    def expect(self, agent: str | None, calls: Sequence[ToolCall]) -> None:
        """Takes a reply's calls. The editor hears of each when its turn comes."""
        for call in calls:
            self._open[agent, call.id] = Card(call.name, _arguments(self._mask(call.arguments)))

    def name(self, card: Card, target: str, agent: str | None, label: str = "") -> dict[str, Any]:
        """Returns the fields that say what a call works on."""
        line = (card.arguments or {}).get("offset")
        paths = [target] if card.tool in _ON_A_FILE and target else []
        locations = self._files.locations(paths, line if type(line) is int and 0 < line < 2**31 else None)
        return {"title": title(card.tool, label or target, agent), "locations": locations}

    def show(self, card: Card, **fields: Any) -> None:
        """Announces a card, or changes the given fields of one that the editor has."""
        if card.announced:
            self._outbox.put(schema.ToolCallProgress(tool_call_id=card.id, **fields))
            return
        card.announced = True
        fields = {"title": title(card.tool, ""), "kind": KINDS.get(card.tool, "other"), **fields}
        self._outbox.put(schema.ToolCallStart(tool_call_id=card.id, raw_input=card.arguments, **fields))

    def start(self, event: ev.CallStarted) -> None:
        """Shows that a call runs."""
        card = self._open.setdefault((event.agent, event.call_id), Card(event.tool))
        card.tool = event.tool  # which the model may have spelt otherwise
        card.started = True
        self.show(card, status="in_progress", **self.name(card, event.target, event.agent, event.label))

    def start_command(self, event: ev.CommandStarted) -> None:
        """Shows that a check, or a command of the user's, runs."""
        card = self._open[None, event.call_id] = Card("bash", started=True)
        self.show(card, status="in_progress", title=title("!" if event.who == "user" else event.who, event.command))

    def progress(self, event: ev.Running) -> None:
        """Shows the end of a running command's output."""
        if card := self.find(event.agent, event.call_id):
            self.show(card, content=[text_content(code(event.tail))])

    def finish(self, agent: str | None, call_id: str | None, text: str, *, failed: bool) -> None:
        """Shows a result, with the diffs of all that the call changed."""
        card = self._open.pop((agent, call_id), None)
        if card is None:  # it was cut short before the session was opened
            return
        content: list[Content] = self._files.diffs(card.changes)
        if text and (failed or not (content and card.tool in ("write", "edit"))):
            content.insert(0, text_content(code(text)))
        fields: dict[str, Any] = {} if card.announced else {"title": title(card.tool, "", agent)}
        if card.changes:
            fields["locations"] = self._files.locations([change.path for change in card.changes if change.after])
        self.show(card, status="failed" if failed else "completed", content=content, **fields)

    def show_changes(self, heading: str, changes: Sequence[Change]) -> None:
        """Shows changes that are part of no call."""
        locations = self._files.locations([change.path for change in changes if change.after])
        self.show(
            Card("edit"), title=heading, status="completed", content=self._files.diffs(changes), locations=locations
        )

    def abandon(self) -> None:
        """Ends the cards that will get no result, so that none spins for ever."""
        for key, card in list(self._open.items()):
            if card.announced:
                self.finish(*key, "It was cut short.", failed=True)
        self._open.clear()


def _arguments(written: str) -> dict[str, Any] | None:
    """Returns a call's arguments, if they are an object that a strict reader of JSON takes."""
    with contextlib.suppress(ValueError, RecursionError):
        arguments = json.loads(written)
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
        if isinstance(arguments, dict) and _is_shallow(arguments):
            return arguments
    return None


def _is_shallow(value: object, levels: int = 20) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return not isinstance(value, list) or (levels > 0 and all(_is_shallow(each, levels - 1) for each in value))
