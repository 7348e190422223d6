"""Carries changes from the checkpoints to the working tree: apply and undo. No container is involved."""

import contextlib
import posixpath
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent_box.runner.log import events as ev
from agent_box.runner.log.file import TORN, LogWriter, parse_line, to_json
from agent_box.runner.log.repair import answer_open_calls
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.stored import InUse, writing
from agent_box.runner.log.timeline import Timeline
from agent_box.runner.log.trees import Trees
from agent_box.runner.sync.reverts import name_reverts
from agent_box.runner.util.errors import Conflict, OptionError, UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace import durable
from agent_box.runner.workspace.apply import Plan, Provenance, plan_apply
from agent_box.runner.workspace.journal import commit_plan, recover
from agent_box.runner.workspace.merge import give_way, merge_changes
from agent_box.runner.workspace.moves import other_halves
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import CHUNK_BYTES, Store
from agent_box.runner.workspace.tree import Change, Entry, Tree, advance, differences, reverse


def apply(
    log: SessionLog, source: Source, home: Home, denied: Callable[[str], bool], paths: Sequence[str] = ()
) -> ev.Applied | None:
    """Merges the agent's changes into the working tree, whole or not at all. Returns the event, if there were any.

    With `paths`, only the changes to those files and folders are meant, each move with its other half.
    """
    pending = _chosen(log.trees, paths) if paths else log.trees.pending()
    if not pending:
        return None
    session = log.session
    require_resolved(log, {change.path for change in pending} if paths else None)
    plan = _plan(log, source, pending, denied)
    _require_room(plan, "applied", f"agent-box apply {session}")
    if plan.conflicts:
        others = f" To take the other files now: agent-box apply {session} PATH…" * (len(pending) > len(plan.conflicts))
        raise Conflict(
            f"You and the agent changed the same lines of {name_list(plan.conflicts)}, so nothing was applied; "
            f'let the agent merge them with: agent-box resume {session} "Resolve the conflicts."{others}'
        )
    return _carry_out(log, source, home, plan, pending)


def apply_around_conflicts(
    log: SessionLog, source: Source, home: Home, denied: Callable[[str], bool], changes: Sequence[Change], call_id: str
) -> list[str]:
    """Merges those of a call's changes that are in no conflict, and returns the paths of the rest."""
    held: set[str] = set()
    while (plan := _plan(log, source, changes, denied)).conflicts:
        held.update(plan.conflicts, other_halves(log.trees.moves(), plan.conflicts))
        rest = [change for change in changes if change.path not in held]
        if len(rest) == len(changes):  # under another spelling
            return [change.path for change in changes]
        changes = rest
    _carry_out(log, source, home, plan, changes, call_id)
    return sorted(held)


def land(log: SessionLog, source: Source, home: Home, changes: Sequence[Change], call_id: str) -> None:
    """Writes a call's changes that are known to need no merge. Like an editor, it does not wait for the drive."""
    if changes:
        _commit(log, source, home, ev.Applied(tuple(changes), tuple(changes), call_id=call_id), synced=False)


def _chosen(trees: Trees, paths: Sequence[str]) -> list[Change]:
    pending = trees.pending()
    chosen: set[str] = set()
    for path in paths:
        start = "" if posixpath.normpath(path) == "." else f"{posixpath.normpath(path)}/"
        if not (found := [change.path for change in pending if f"{change.path}/".startswith(start)]):
            kept = name_list([change.path for change in pending], 10) or "none"
            raise UsageError(f"No kept change is at {path!r}, so nothing was applied. The kept ones are: {kept}")
        chosen.update(found)
    chosen |= {half for move in trees.moves().items() if not chosen.isdisjoint(move) for half in move}
    return [change for change in pending if change.path in chosen]


def _plan(log: SessionLog, source: Source, changes: Sequence[Change], denied: Callable[[str], bool]) -> Plan:
    trees = log.trees
    provenance = Provenance(is_agents=trees.is_agents, was_ignored=trees.was_ignored, moves=trees.moves())
    return plan_apply(source, log.store, changes, denied=denied, provenance=provenance)


def _carry_out(
    log: SessionLog, source: Source, home: Home, plan: Plan, changes: Sequence[Change], call_id: str | None = None
) -> ev.Applied | None:
    report_skipped(log, plan.skipped, "applied")
    delivered = tuple(change for change in changes if change.path not in plan.skipped)
    if not delivered:
        return None
    applied = ev.Applied(delivered, tuple(plan.writes), call_id=call_id)
    _commit(log, source, home, applied)
    name_reverts(log, source, delivered)
    return applied


def require_resolved(log: SessionLog, among: Container[str] | None = None) -> None:
    """Raises `Conflict` if a file still holds the markers of a merge with the user's edits."""
    if marked := [path for path in log.trees.unresolved() if among is None or path in among]:
        raise Conflict(
            f"The agent left conflict markers in {name_list(marked)}, so nothing was delivered; "
            f'ask again with: agent-box resume {log.session} "Resolve the conflicts."'
        )


def undo(log: SessionLog, locate: Callable[[], Source], home: Home, to: int | None) -> ev.Undone:
    """Takes the session to the end of step `to`, or to before the last turn.

    A step that was undone can be gone back to.
    """
    events = log.events()
    timeline = Timeline(events)
    to = timeline.before_last_turn() if to is None else to
    if to is None:
        raise OptionError("There is no turn left to undo; give ", "--to", " STEP to go back to a step that was undone.")
    if not 0 <= to <= timeline.last:
        raise OptionError(f"There is no step {to}; give ", "--to", f" a number from 0 to {timeline.last}.")
    taken_back, applied, made_again = timeline.way_to(to)
    trees = log.trees
    shared = _without_markers(carry(log.store, _reversed(_as_delivered(applied, events, trees)), trees.shared), events)
    oversize = tuple(sorted({path for event in taken_back for path in event.oversize}))
    users = dict(trees.shared)
    advance(users, shared)
    batches = [*_reversed(taken_back), *(event.changes for event in made_again)]
    changes = carry(log.store, batches, trees.current, users)
    if not shared:
        answer_open_calls(log)  # not before: after a refusal, a resume can still find out what an open call did
        undone = ev.Undone(to, changes, oversize=oversize)
        log.emit(undone)
        return undone
    source = locate()
    plan = plan_apply(source, log.store, shared, restoring=True)
    _require_room(plan, "undone", f"agent-box undo {log.session} --to {to}")
    if plan.conflicts:
        raise _edited_since(plan.conflicts)
    answer_open_calls(log)
    report_skipped(log, plan.skipped, "undone")
    restored = tuple(change for change in shared if change.path not in plan.skipped)
    undone = ev.Undone(to, changes, shared=restored, writes=tuple(plan.writes), oversize=oversize)
    _commit(log, source, home, undone)
    return undone


@dataclass(frozen=True, kw_only=True)
class Recovered:
    """An apply or undo that a crash cut short, and that has now been settled."""

    session: str
    repo: str  # empty if it was taken back, or if the journal does not say
    event: ev.Event | None  # None if it was taken back


def recover_interrupted(home: Home, settled: Callable[[Recovered], None]) -> None:
    """Completes or takes back each change to a working tree that a crash cut short.

    Each goes to `settled` before its journal is removed, so if that raises, it gets the same one next time.
    """
    for session in home.journalled_sessions():
        with contextlib.suppress(InUse, FileNotFoundError), writing(home, session, wait=0):
            journal = home.journal(session)
            existed = journal.exists()
            if note := recover(journal):
                settled(Recovered(session=session, repo=note.get("repo", ""), event=_log_once(home.log(session), note)))
            elif existed:
                settled(Recovered(session=session, repo="", event=None))
            journal.unlink(missing_ok=True)


def _log_once(path: Path, note: Mapping[str, Any]) -> ev.Event:
    """Logs a journal's event, unless the crash came after that."""
    event = parse_line("".join(note["event"]).encode())  # in pieces, or whole from an earlier release
    with path.open("rb") as file:
        file.seek(note["log_size"])
        whole_lines = (line for line in file if line.endswith(b"\n") and not line.endswith(TORN))
        logged = any(event.type.encode() in line[:40] for line in whole_lines)
    if not logged:
        with contextlib.closing(LogWriter(path)) as writer:
            writer.append(event)
    durable.sync_path(path, durable.barrier)  # before the journal goes
    return event


def _commit(log: SessionLog, source: Source, home: Home, event: ev.Applied | ev.Undone, *, synced: bool = True) -> None:
    """Writes to the working tree and logs that, under a journal from which either can be finished."""
    journal = home.journal(log.session)
    if synced:
        log.sync()  # a recovery adds the event to the log as it is now
    try:
        commit_plan(source, log.store, event.writes, journal, _note(log, source, event), synced=synced)
    except UsageError as error:
        raise Conflict(str(error)) from None
    log.emit(event)
    if synced:
        log.sync()
    journal.unlink(missing_ok=True)


def _require_room(plan: Plan, verb: str, command: str) -> None:
    """Raises `Conflict` if the user's files stand where a folder is needed, or in a folder that is to be replaced."""
    if plan.conflicts and plan.in_the_way:
        raise Conflict(
            f"Nothing was {verb}, because these files of yours are in the way of {name_list(plan.conflicts)}: "
            f"{name_list(plan.in_the_way)}; move or delete them, with any others beside them, and run: {command}"
        )


def _as_delivered(
    applied: Sequence[ev.FilesChanged], events: Sequence[ev.Event], trees: Trees
) -> list[ev.FilesChanged]:
    """Returns checkpoints without their changes to files that every apply since has left out."""
    named: set[str] = set()
    landed: dict[int, set[str]] = {}  # for each checkpoint, its paths that a later apply has named
    wanted = set(map(id, applied))
    for event in reversed(events):
        if isinstance(event, ev.Applied):
            named.update(change.path for change in event.changes)
        elif isinstance(event, ev.FilesChanged) and id(event) in wanted:
            landed[id(event)] = named.intersection(change.path for change in event.changes)
    # No apply names a file whose changes cancelled out before it, but going back to a step between must bring them.
    ends = {c.path: c.after for event in applied for c in event.changes if c.path not in landed[id(event)]}
    even = {path for path, end in ends.items() if end == trees.shared.get(path) and not trees.ignored.covers(path)}
    return [
        replace(event, changes=tuple(c for c in event.changes if c.path in landed[id(event)] or c.path in even))
        for event in applied
    ]


def _note(log: SessionLog, source: Source, event: ev.Event) -> dict[str, Any]:
    """Returns what a recovery needs to log the event. Its line is in pieces, so that writing it makes no large copy."""
    line = to_json(event, type=event.type)
    pieces = [line[start : start + CHUNK_BYTES] for start in range(0, len(line), CHUNK_BYTES)]
    return {"event": pieces, "log_size": log.size, "repo": str(source.folder)}


def _reversed(events: Sequence[ev.FilesChanged]) -> list[Sequence[Change]]:
    return [reverse(event.changes) for event in reversed(events)]


def carry(
    store: Store, batches: Iterable[Sequence[Change]], tree: Mapping[str, Entry], users: Tree | None = None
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
        give_way(result, conflicts, users or {})
    return tuple(differences(tree, result))


def _without_markers(changes: Sequence[Change], events: Sequence[ev.Event]) -> tuple[Change, ...]:
    """Takes the user's side for the working tree, wherever the sandbox goes back to a conflict's markers."""
    users_side: dict[tuple[str, Entry | None], Entry | None] = {}
    for event in events:
        if isinstance(event, ev.FilesChanged) and event.conflicts:
            edits = {edit.path: edit.after for edit in event.shared}
            users_side |= {(c.path, c.after): edits.get(c.path) for c in event.changes if c.path in event.conflicts}
    result = (Change(c.path, c.before, users_side.get((c.path, c.after), c.after)) for c in changes)
    return tuple(change for change in result if change.before != change.after)


def _joined(batches: Iterable[Sequence[Change]]) -> list[list[Change]]:
    """Joins changes that follow on from each other, so that no state in between can conflict."""
    runs: list[dict[str, Change]] = [{}]
    for batch in batches:
        run = runs[-1]
        if any(change.path in run and run[change.path].after != change.before for change in batch):
            run = {}
            runs.append(run)
        for change in batch:
            first = run.get(change.path, change)
            run[change.path] = Change(change.path, first.before, change.after)
    return [list(run.values()) for run in runs]


def _edited_since(paths: Sequence[str]) -> Conflict:
    return Conflict(
        f"You have since changed the same lines of {name_list(paths)}, so nothing was undone; revert those first."
    )


def report_skipped(log: SessionLog, skipped: dict[str, str], verb: str) -> None:
    """Tells the user which paths were left out, in one notice for each reason. `skipped` has each path's reason."""
    for reason in sorted(set(skipped.values())):
        paths = [path for path, why in skipped.items() if why == reason]
        log.emit(ev.Notice(f"Not {verb} ({reason}): {name_list(paths)}"))
