"""`diff`, `apply` and `undo`. None of them needs an engine."""

import os
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from agent_box.runner.cli import flags as f

if TYPE_CHECKING:
    from agent_box.runner.log.events import Event, Live


def register(app: typer.Typer) -> None:
    for command in (diff, apply, undo):
        app.command()(command)


def diff(
    session: f.Id,
    pending: Annotated[bool, typer.Option("--pending", help="Only what has not been applied.")] = False,
) -> None:
    """Print the agent's changes as a patch that `git apply` takes."""
    from agent_box.runner.log.stored import Stored, find
    from agent_box.runner.log.trees import Trees, agents_changes
    from agent_box.runner.ui.diff import print_patch
    from agent_box.runner.util.home import Home

    home = Home.find()
    stored = Stored.read(home, find(home, session))
    with stored.open_store() as store:
        print_patch(
            store, Trees.of(store, stored.events).pending() if pending else agents_changes(store, stored.events)
        )


def apply(session: f.Id, repo: f.AnyRepo = None) -> None:
    """Merge a session's kept changes into the working tree."""
    from agent_box.policies.layers import Layer
    from agent_box.runner.api.open_log import stored_log
    from agent_box.runner.config.policy import PolicyRequest, load_policy
    from agent_box.runner.sync import delivery
    from agent_box.runner.util.home import Home
    from agent_box.runner.util.text import name_list, plural
    from agent_box.runner.workspace.source import Source

    home = Home.find()
    with stored_log(home, session) as (log, stored):
        log.subscribers.append(_show_notices)
        source = Source.locate(repo or stored.repo)
        layers = [Layer.from_json(layer) for layer in stored.last_run.layers] if stored.last_run else []
        policy = load_policy(PolicyRequest(source, mode="read-only"), home, recorded=layers).policy
        delivery.apply(log, source, home, policy.forbids)
        paths = sorted(log.totals.applied)
    _say(
        f"Applied {plural(len(paths), 'file')} of session {stored.id} to {source.folder}: {name_list(paths, 10)}"
        if paths
        else "Nothing to apply."
    )


def undo(
    session: f.Id,
    to: Annotated[int | None, typer.Option(min=0, metavar="STEP", help="Default: to before the last turn.")] = None,
    repo: f.AnyRepo = None,
) -> None:
    """Take the conversation, the workspace and the working tree back to the end of a step."""
    from agent_box.runner.api.open_log import stored_log
    from agent_box.runner.sync import delivery
    from agent_box.runner.ui.plain import describe_undo
    from agent_box.runner.util.home import Home
    from agent_box.runner.workspace.source import Source

    home = Home.find()
    with stored_log(home, session) as (log, stored):
        log.subscribers.append(_show_notices)
        _say(f"{stored.id}: " + describe_undo(delivery.undo(log, lambda: Source.locate(repo or stored.repo), home, to)))


def finish_interrupted_applies() -> None:
    """Before every command, so that a working tree is never left half applied."""
    from agent_box.runner.util.home import Home

    home = Home.find()
    if os.path.isdir(journals := home.folder / "journals") and os.listdir(journals):
        from agent_box.runner.sync.delivery import finish_interrupted

        for line in finish_interrupted(home):
            _say(f"note: {line}")


def _show_notices(event: "Event | Live") -> None:
    if event.type == "notice":
        _say(f"note: {event.text}")


def _say(text: str) -> None:
    from agent_box.runner.util.safe_text import emit

    emit(text, sys.stderr)
