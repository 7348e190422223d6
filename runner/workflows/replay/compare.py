"""Says how a replay differs from its recording."""

import difflib
from collections.abc import Sequence
from itertools import islice

from agent_box.runner.log import events as ev
from agent_box.runner.util.text import name_list, shorten
from agent_box.runner.workflows.replay.recording import Call
from agent_box.runner.workspace.patch import patch
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change

_SHOWN_LINES = 40
_SHOWN_FILE_BYTES = 1 << 20


def compare_decisions(recorded: Call, real: Call) -> str | None:
    """What counts is whether it went ahead: an approval and an allow rule are the same."""
    then, now = _refusals(recorded), _refusals(real)
    for key, decided in now.items():
        if key not in then:
            return f"{_name(*key)} went ahead in the recording, but is now denied: {decided.reason}."
    allowed = {(each.tool, each.target) for each in real.decisions if each.allowed}
    for key, decided in then.items():
        if key not in now and (key in allowed or decided.tool != "net"):  # programs don't always try the same hosts
            return f"{_name(*key)} was denied in the recording ({decided.reason}), but is not now."
    return None


def compare_results(recorded: Call, real: Call, *, strict: bool) -> str | None:
    then, now = recorded.finished, real.finished
    assert then and now, "only finished calls are compared"
    name = _name(real.started.tool, real.started.target) if real.started else "A call"
    if (then.exit_code, then.is_error) != (now.exit_code, now.is_error):
        what = f"{name} {_ending(then)} in the recording, but now {_ending(now)}."
    elif strict and then.text != now.text:
        what = f"{name} gives other output."
    else:
        return None
    return _with_texts(what, then.text, now.text)


def compare_commands(
    started: ev.CommandStarted, then: ev.CommandFinished, now: ev.CommandFinished, *, strict: bool
) -> str | None:
    name = f"The {started.who}'s command `{shorten(started.command, 200)}`"
    if then.exit_code != now.exit_code:
        what = f"{name} exited with {then.exit_code} in the recording, but now with {now.exit_code}."
        return _with_texts(what, then.text, now.text)
    return _with_texts(f"{name} gives other output.", then.text, now.text) if strict and then.text != now.text else None


def _with_texts(what: str, then: str, now: str) -> str:
    lines = difflib.unified_diff(then.split("\n"), now.split("\n"), "recorded", "replayed", lineterm="")
    return _with_lines(what, list(islice(lines, _SHOWN_LINES + 1)))


def describe_files(store: Store, changes: Sequence[Change]) -> str:
    """`changes` lead from the recorded files to the replayed ones."""
    small = [c for c in changes if all(entry.size <= _SHOWN_FILE_BYTES for entry in (c.before, c.after) if entry)]
    lines = patch(store, small[:5], binary=False).decode(errors="replace").splitlines()
    return _with_lines(
        f"These files differ from the recording: {name_list([change.path for change in changes])}.", lines
    )


def _refusals(call: Call) -> dict[tuple[str, str], ev.Decided]:
    return {(each.tool, each.target): each for each in call.decisions if not each.allowed}


def _name(tool: str, target: str) -> str:
    return f"{tool}({shorten(target, 200)})"


def _ending(result: ev.CallFinished) -> str:
    if result.exit_code is None:
        return "failed" if result.is_error else "succeeded"
    return f"exited with {result.exit_code}"


def _with_lines(what: str, lines: Sequence[str]) -> str:
    more = ["…"] if len(lines) > _SHOWN_LINES else []
    return "\n".join([what, *(shorten(line, 200) for line in lines[:_SHOWN_LINES]), *more])
