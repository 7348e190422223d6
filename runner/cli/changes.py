"""`diff`, `apply` and `undo`. None needs a model, and only an apply to a branch needs an engine."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from agent_box.runner.api.parts import Hooks
from agent_box.runner.api.recovery import finish_interrupted
from agent_box.runner.api.session import Session
from agent_box.runner.cli.driver import terminal_approver
from agent_box.runner.cli.without_model import resume_without_model
from agent_box.runner.enforcement.approver import Approver
from agent_box.runner.log import events as ev
from agent_box.runner.ui.diff import print_patch
from agent_box.runner.ui.plain import describe_apply, describe_branch, describe_undo
from agent_box.runner.ui.yes_no import can_ask, says_yes
from agent_box.runner.util.errors import Conflict, UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import emit, on_one_line
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.errors import SandboxError


def run_diff(name: str, *, pending: bool) -> None:
    """Prints a session's changes. It may be running."""
    with _closing(Session.offline(name, read_only=True)) as session:
        print_patch(lambda binary: session.diff(pending=pending, binary=binary))


def run_apply(
    name: str, repo: Path | None, paths: Sequence[str] = (), branch: str | None = None, message: str | None = None
) -> None:
    """Applies a session's kept changes, or those at `paths`, and says which. With `branch`, it commits them there."""
    if branch and paths:
        raise UsageError("A branch gets all of the agent's work; leave out --branch or the paths.")
    if message is not None and not branch:
        raise UsageError("--message is for a commit; add --branch NAME, or leave it out.")
    approver = terminal_approver(stdin_used=False)
    with _to_change(name, repo, "Apply", approver) as session:
        if not branch:
            if approver:
                asyncio.run(session.approve_pending())
            return emit(describe_apply(session.apply([_in_repo(path, session) for path in paths])), sys.stderr)
    hooks = Hooks(approver=approver, subscribers=[_show_notices])
    with_sandbox = resume_without_model(Home.find(), session.id, hooks, repo)  # which holds the commits
    return emit(describe_branch(asyncio.run(_commit(with_sandbox, branch, message))), sys.stderr)


async def _commit(session: Session, branch: str, message: str | None) -> ev.Result:
    async with session:
        result = await session.commit_to_branch(branch, message)
    if result.error:
        raise Conflict(result.error) if result.status == "conflict" else SandboxError(result.error)
    return result


def _in_repo(written: str, session: Session) -> str:
    """Returns a path from the repo's top. As in git it starts at the current folder, unless only the top has it."""
    here = os.path.relpath(os.path.join(os.path.realpath("."), written), session.repo)
    is_kept = any(f"{change.path}/".startswith(f"{here}/") for change in session.pending())
    return here if is_kept or here == "." else written


def run_undo(name: str, to: int | None, repo: Path | None) -> None:
    """Takes a session back, and says what that changed."""
    with _to_change(name, repo, "Undo") as session:
        undone = asyncio.run(session.undo(to))
    emit(describe_undo(undone), sys.stderr)


def finish_interrupted_applies(home: Home) -> None:
    """Settles the applies that a crash cut short, and says so."""
    for note in finish_interrupted(home):
        emit(f"note: {note}", sys.stderr)


@contextlib.contextmanager
def _closing(session: Session) -> Iterator[Session]:
    """Closes a session after a block that runs in no event loop, which would put Ctrl-C off while it waits."""
    try:
        yield session
    finally:
        asyncio.run(session.close())


@contextlib.contextmanager
def _to_change(name: str, repo: Path | None, verb: str, approver: Approver | None = None) -> Iterator[Session]:
    """Opens a session and names its repo. `last` may be another repo's, so at a terminal it then asks first."""
    with _closing(Session.offline(name, Hooks(approver=approver, subscribers=[_show_notices]), repo=repo)) as session:
        emit(on_one_line(f"Session {session.id}, in {session.repo}"), sys.stderr)
        must_ask = name == "last" and not repo and can_ask() and not _is_here(session.repo)
        if must_ask and not says_yes(f"That is not the repo that you are in. {verb} there?"):
            raise UsageError("Nothing was changed; `agent-box sessions --repo .` lists the sessions here.")
        yield session


def _is_here(repo: Path) -> bool:
    """Whether the current folder is in the same git repo as `repo` or, if that is a plain folder, inside it."""
    try:
        here = Source.locate(os.getcwd())
        there = Source.locate(repo)
    except (UsageError, OSError):
        return False
    return here.git_top == there.git_top if there.git_top else here.folder.is_relative_to(there.folder)


def _show_notices(event: ev.Event | ev.Live) -> None:
    if isinstance(event, ev.Notice):
        emit(f"note: {event.text}", sys.stderr)
