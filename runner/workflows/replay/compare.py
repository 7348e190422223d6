"""Says how a replay differs from its recording. Each function returns None where it doesn't."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from agent_box.runner.enforcement.left_behind import note_for_model
from agent_box.runner.log import events as ev
from agent_box.runner.log.turns import Group
from agent_box.runner.tools.bounds import GAP, NO_OUTPUT
from agent_box.runner.tools.printed import clean
from agent_box.runner.util.text import name_list, shorten
from agent_box.runner.workspace.patch import patch
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change

_SHOWN_LINES = 40
_SHOWN_FILE_BYTES = 1 << 20


@dataclass(frozen=True)
class Difference:
    """A sentence that says what differs, and lines of a diff that show it."""

    summary: str
    lines: Sequence[str] = ()

    def __str__(self) -> str:
        more = ["…"] if len(self.lines) > _SHOWN_LINES else []
        return "\n".join([self.summary, *(shorten(line, 200) for line in self.lines[:_SHOWN_LINES]), *more])


def decisions(recorded: Group, real: Group) -> Difference | None:
    """Compares what went ahead. An approval and an allow rule count as the same."""
    then = _refusals(recorded)
    now = _refusals(real)
    for key, decided in now.items():
        if key not in then:
            return Difference(f"{_name(*key)} went ahead in the recording, but is now denied: {decided.reason}.")
    allowed = {(each.tool, each.target) for each in real.every(ev.Decided) if each.allowed}
    for key, decided in then.items():
        if key not in now and (key in allowed or decided.tool != "net"):  # programs don't always try the same hosts
            return Difference(f"{_name(*key)} was denied in the recording ({decided.reason}), but is not now.")
    return None


def results(recorded: Group, real: Group, *, strict: bool, reworded: bool = False) -> Difference | None:
    """Compares how a call ended and, if `strict`, what the model was told. See `_differ` for `reworded`."""
    then = recorded.one(ev.CallFinished)
    now = real.one(ev.CallFinished)
    assert then and now, "only finished calls are compared"
    started = real.one(ev.CallStarted)
    name = _name(started.tool, started.target) if started else "A call"
    if (then.exit_code, then.is_error) != (now.exit_code, now.is_error):
        return _of_texts(f"{name} {_ending(then)} in the recording, but now {_ending(now)}.", then.text, now.text)
    tool = started.tool if started else ""
    if strict and _differ(_without_left_behind(then), _without_left_behind(now), tool if reworded else None):
        return _of_texts(f"{name} gives other output.", then.text, now.text)
    if strict and then.images and then.images != now.images:
        return Difference(f"{name} gives another picture.")
    return None


def commands(recorded: Group, real: Group, *, strict: bool, reworded: bool = False) -> Difference | None:
    """Compares how a check or a task's command ended and, if `strict`, its output."""
    started = recorded.one(ev.CommandStarted)
    then = recorded.one(ev.CommandFinished)
    now = real.one(ev.CommandFinished)
    assert started and then and now, "only finished commands are compared"
    name = f"The {started.who}'s command `{shorten(started.command, 200)}`"
    if then.exit_code != now.exit_code:
        what = f"{name} exited with {then.exit_code} in the recording, but now with {now.exit_code}."
        return _of_texts(what, then.text, now.text)
    # Two streams that were read apart may have been put together in another order.
    reordered = started.stdout and sorted(then.text) == sorted(now.text)
    if strict and _differ(then.text, now.text, "bash" if reworded else None) and not reordered:
        return _of_texts(f"{name} gives other output.", then.text, now.text)
    return None


def files(store: Store, changes: Sequence[Change]) -> Difference | None:
    """Describes `changes`, which lead from the recorded files to the replayed ones."""
    if not changes:
        return None
    small = [c for c in changes if all(entry.size <= _SHOWN_FILE_BYTES for entry in (c.before, c.after) if entry)]
    lines = patch(store, small[:5], binary=False).decode(errors="replace").splitlines()
    return Difference(f"These files differ from the recording: {name_list([c.path for c in changes])}.", lines)


def _differ(then: str, now: str, reworded_tool: str | None) -> bool:
    """Says whether two results differ. From a recording whose tools worded theirs otherwise, only the gist counts."""
    if reworded_tool is None:
        return then != now
    return _gist(then, reworded_tool) != _gist(now, reworded_tool)


def _gist(text: str, tool: str) -> list[str]:
    """Returns the lines of a result that every release gives alike."""
    lines = clean(text.encode(errors="replace"))[0].decode(errors="replace").split("\n")
    if tool == "job":  # which once showed the end of the output, and now shows what is new
        return []
    if tool == "edit" or GAP in lines:  # the summary, without the excerpt
        return lines[:1]
    while lines and lines[-1].startswith("[") and lines[-1].endswith("]"):  # our own notes
        lines.pop()
    return lines


def _without_left_behind(result: ev.CallFinished) -> str:
    """Returns a result's text without its note on ignored files.

    Whether they were new depends on the container's age, and older recordings have no such note.
    """
    if not result.details.left_behind:
        return result.text
    note = f"[{note_for_model(result.details.left_behind)}]"
    return "\n".join(line for line in result.text.split("\n") if line != note) or NO_OUTPUT


def _of_texts(summary: str, then: str, now: str) -> Difference:
    lines = difflib.unified_diff(then.split("\n"), now.split("\n"), "recorded", "replayed", lineterm="")
    return Difference(summary, list(islice(lines, _SHOWN_LINES + 1)))


def _refusals(call: Group) -> dict[tuple[str, str], ev.Decided]:
    return {(each.tool, each.target): each for each in call.every(ev.Decided) if not each.allowed}


def _name(tool: str, target: str) -> str:
    """Names a call, on one line."""
    return f"{tool}({shorten(' '.join(target.splitlines()), 200)})"


def _ending(result: ev.CallFinished) -> str:
    if result.exit_code is None:
        return "failed" if result.is_error else "succeeded"
    return f"exited with {result.exit_code}"
