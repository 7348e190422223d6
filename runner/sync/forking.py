"""Gives a fork its origin's history, and squares its files with what the origin has since delivered."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from agent_box.runner.log import events as ev
from agent_box.runner.log.repair import answer_open_calls
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.stored import Stored
from agent_box.runner.log.timeline import Timeline, until_end_of
from agent_box.runner.log.trees import Trees
from agent_box.runner.sync.delivery import carry
from agent_box.runner.util.errors import OptionError, UsageError
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.disk import Disk
from agent_box.runner.workspace.tree import Change, reverse

_CUT_SHORT = ev.TurnFinished("interrupted", "The fork starts here.")


def fork_point(origin: Stored, step: int | None) -> tuple[int, ev.Forked]:
    """Returns how many of the origin's events a fork gets, and the event that follows them. None is where it stands."""
    timeline = Timeline(origin.events)
    if step is not None and not 0 <= step <= timeline.last:
        raise OptionError(f"There is no step {step}; give ", "--at", f" a number from 0 to {timeline.last}.")
    count = len(origin.events) if step is None else until_end_of(step, origin.events)
    if not any(isinstance(event, ev.GitSet) for event in origin.events[:count]):
        raise UsageError(f"Session {origin.id} has no files yet, so there is nothing to fork; start a new session.")
    return count, ev.Forked(origin.id, timeline.head if step is None else step)


def inherit(log: SessionLog, origin: Stored, count: int, forked: ev.Forked, repo: Path) -> list[str]:
    """Fills a new log with the origin's first `count` events. Returns what the user should know."""
    inherited = origin.events[1:count]
    log.inherit(list(zip(origin.times[1:count], inherited, strict=True)))
    answer_open_calls(log)
    turns = [event for event in inherited if isinstance(event, ev.TurnStarted | ev.TurnFinished)]
    if turns and isinstance(turns[-1], ev.TurnStarted):
        log.emit(_CUT_SHORT)
    notices = []
    if log.position.agent_has_moved or log.position.side_work.branches or log.position.side_work.stashes:
        notices.append(f"The agent's commits and stashes stay with session {origin.id}. The fork has only the files.")
    log.emit(forked)
    if taken_back := _take_back_later_work(log, origin, count, repo):
        notices.append(
            "The working tree has later work of the agent's. The fork has these files as they were, "
            f"so applying it puts them back: {name_list(taken_back)}"
        )
    return notices


def _take_back_later_work(log: SessionLog, origin: Stored, count: int, repo: Path) -> list[str]:
    """Logs what the origin delivered later as an edit of the user's, and then its undoing as the fork's first change.

    The next turn would otherwise merge that work in, as it does any edit. This way an apply and its undo are whole.
    """
    trees = log.trees
    delivered = [batch for pair in pairwise(origin.events[count - 1 :]) if (batch := _delivered(*pair))]
    if not delivered:
        return []
    later = carry(log.store, delivered, trees.shared, dict(Trees.of(log.store, origin.events).shared))
    disk = Disk(repo)
    shared = tuple(change for change in later if disk.entry(change.path) != change.before)  # unless since discarded
    changes = [Change(each.path, trees.current.get(each.path), each.after) for each in shared]
    changes = [change for change in changes if change.before != change.after]
    step = log.position.step
    if shared:
        log.emit(ev.FilesChanged(step, "user", tuple(changes), shared=shared))
    if changes:
        log.emit(ev.FilesChanged(step, "fork", tuple(reverse(changes))))
    return [change.path for change in changes]


def _delivered(previous: ev.Event, event: ev.Event) -> Sequence[Change]:
    """Returns what an event says that an agent's work did to the working tree."""
    if isinstance(previous, ev.Forked) and isinstance(event, ev.FilesChanged):  # the origin is a fork too
        return event.shared
    if isinstance(event, ev.Applied):
        return event.changes
    return event.shared if isinstance(event, ev.Undone) else ()
