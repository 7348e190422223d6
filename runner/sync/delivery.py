"""The way from the checkpoints to the working tree: apply and undo. No container is involved."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Sequence

from agent_box.runner.log import events as ev
from agent_box.runner.log.file import TORN, LogWriter, parse_event, read_log, to_json
from agent_box.runner.log.repair import answer_open_calls
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.stored import InUse, writing
from agent_box.runner.log.timeline import Timeline
from agent_box.runner.util.errors import Conflict, UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.apply import plan_apply
from agent_box.runner.workspace.journal import commit_plan, recover
from agent_box.runner.workspace.merge import give_way, merge_changes
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change, Entry, Tree, advance, differences, reverse


def apply(log: SessionLog, source: Source, home: Home, denied: Callable[[str], bool]) -> None:
    """Merges the agent's changes into the working tree, whole or not at all."""
    pending = log.trees.pending()
    if not pending:
        return
    session = log.history.session
    require_resolved(log)
    plan = plan_apply(source, log.store, pending, denied=denied)
    if plan.conflicts:
        raise Conflict(
            f"You and the agent changed the same lines of {name_list(plan.conflicts)}, so nothing was applied; "
            f'let the agent merge them with: agent-box resume {session} "Resolve the conflicts."'
        )
    _report_skipped(log, plan.skipped, "applied")
    if delivered := tuple(change for change in pending if change.path not in plan.skipped):
        _commit(log, source, home, ev.Applied(delivered, tuple(plan.writes)))


def require_resolved(log: SessionLog) -> None:
    if marked := log.trees.unresolved():
        raise Conflict(
            f"The agent left conflict markers in {name_list(marked)}, so nothing was delivered; "
            f'ask again with: agent-box resume {log.history.session} "Resolve the conflicts."'
        )


def undo(log: SessionLog, locate: Callable[[], Source], home: Home, to: int | None) -> ev.Undone:
    """Goes to the end of step `to`, or to before the last turn. A step that was undone can be gone back to."""
    events = list(read_log(log.path))
    timeline = Timeline(events)
    to = timeline.before_last_turn() if to is None else to
    if to is None:
        raise UsageError("There is no turn left to undo; give --to STEP to go back to a step that was undone.")
    if not 0 <= to <= timeline.last:
        raise UsageError(f"There is no step {to}; give --to a number from 0 to {timeline.last}.")
    taken_back, applied, made_again = timeline.way_to(to)
    trees = log.trees
    shared = _without_markers(_carry(log.store, _reversed(applied), trees.shared), events)
    advance(users := dict(trees.shared), shared)
    batches = [*_reversed(taken_back), *(event.changes for event in made_again)]
    changes = _carry(log.store, batches, trees.current, users)
    if not shared:
        answer_open_calls(log)  # not before: after a refusal, a resume can still find out what an open call did
        log.emit(undone := ev.Undone(to, changes))
        return undone
    source = locate()
    plan = plan_apply(source, log.store, shared, restoring=True)
    if plan.conflicts:
        raise _edited_since(plan.conflicts)
    answer_open_calls(log)
    _report_skipped(log, plan.skipped, "undone")
    undone = ev.Undone(to, changes, tuple(c for c in shared if c.path not in plan.skipped), tuple(plan.writes))
    _commit(log, source, home, undone)
    return undone


def finish_interrupted(home: Home) -> list[str]:
    """Completes or takes back each apply that a crash cut short. Returns what to tell the user."""
    said = []
    with contextlib.suppress(FileNotFoundError):
        for session in sorted({name.partition(".")[0] for name in os.listdir(home.folder / "journals")} - {""}):
            with contextlib.suppress(InUse, FileNotFoundError), writing(home, session, wait=0):
                said += _finish(home, session)
    return said


def _finish(home: Home, session: str) -> list[str]:
    journal = home.journal(session)
    existed, note = journal.exists(), recover(journal)
    if note:
        with home.log(session).open("rb") as file:
            file.seek(note["log_size"])
            logged = any(
                line.endswith(b"\n") and not line.endswith(TORN) and note["type"].encode() in line[:40] for line in file
            )
        if not logged:
            with contextlib.closing(LogWriter(home.log(session))) as writer:
                writer.append(parse_event(json.loads(note["event"])))
    journal.unlink(missing_ok=True)
    return [
        f"{'Finished' if note else 'Took back'} an interrupted change to the working tree by session {session}."
    ] * existed


def _commit(log: SessionLog, source: Source, home: Home, event: ev.Applied | ev.Undone) -> None:
    journal = home.journal(log.history.session)
    note = {"event": to_json(event), "type": event.type, "log_size": log.size}
    try:
        commit_plan(source, log.store, event.writes, journal, note)
    except UsageError as error:
        raise Conflict(str(error)) from None
    log.emit(event)
    journal.unlink(missing_ok=True)


def _reversed(events: Sequence[ev.FilesChanged]) -> list[Sequence[Change]]:
    return [reverse(event.changes) for event in reversed(events)]


def _carry(
    store: Store, batches: Iterable[Sequence[Change]], tree: Tree, users: Tree | None = None
) -> tuple[Change, ...]:
    """Makes each batch of changes on `tree`, merging where the user's edits have come in between.

    A file that can't be merged is a `Conflict`, unless there is a tree of the `users` to take it from.
    """
    result = dict(tree)
    for batch in _joined(batches):
        merged, conflicts = merge_changes(store, batch, result)
        if conflicts and users is None:
            raise _edited_since(conflicts)
        advance(result, merged)
        for path in conflicts:
            give_way(result, path, users or {})
    return tuple(differences(tree, result))


def _without_markers(changes: Sequence[Change], events: Sequence[ev.Event]) -> tuple[Change, ...]:
    """Where the sandbox goes back to a conflict's markers, the working tree goes back to the user's side of it."""
    users_side: dict[tuple[str, Entry | None], Entry | None] = {}
    for event in events:
        if isinstance(event, ev.FilesChanged) and event.conflicts:
            edits = {edit.path: edit.after for edit in event.shared}
            users_side |= {(c.path, c.after): edits.get(c.path) for c in event.changes if c.path in event.conflicts}
    result = (Change(c.path, c.before, users_side.get((c.path, c.after), c.after)) for c in changes)
    return tuple(change for change in result if change.before != change.after)


def _joined(batches: Iterable[Sequence[Change]]) -> list[list[Change]]:
    """Changes that follow on from each other become one, so that no state in between can conflict."""
    runs: list[dict[str, Change]] = [{}]
    for batch in batches:
        if any(change.path in runs[-1] and runs[-1][change.path].after != change.before for change in batch):
            runs.append({})
        for change in batch:
            runs[-1][change.path] = Change(change.path, runs[-1].get(change.path, change).before, change.after)
    return [list(run.values()) for run in runs]


def _edited_since(paths: Sequence[str]) -> Conflict:
    return Conflict(
        f"You have since changed the same lines of {name_list(paths)}, so nothing was undone; revert those first."
    )


def _report_skipped(log: SessionLog, skipped: dict[str, str], verb: str) -> None:
    for reason in sorted(set(skipped.values())):
        log.emit(
            ev.Notice(f"Not {verb} ({reason}): {name_list([path for path, why in skipped.items() if why == reason])}")
        )
