"""Works out which steps stand after undoing. Steps form a tree, each after its parent, and one path is live."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from agent_box.runner.log import events as ev

_LEADS_TO_A_STEP = (ev.TurnStarted, ev.MessageAdded)
_PART_OF_A_STEP = (
    ev.StepStarted,
    ev.ModelReplied,
    ev.StepFailed,
    ev.Compacted,
    ev.Decided,
    ev.CallStarted,
    ev.CallFinished,
)


def until_end_of(step: int, events: Sequence[ev.Event]) -> int:
    """Counts the events up to the end of a step, so without whatever leads to the next. Step 0 is the start."""
    reached = not step
    for place, event in enumerate(events):
        if ev.agent_of(event):
            continue
        if isinstance(event, ev.StepStarted) and event.step == step:
            reached = True
        elif reached and _moves_on(event) and (step or not isinstance(event, ev.TurnStarted)):
            return place
    return len(events)


def _moves_on(event: ev.Event) -> bool:
    if isinstance(event, ev.CommandStarted):
        return event.who != "check"
    return isinstance(event, (*_LEADS_TO_A_STEP, ev.StepStarted, ev.Undone, ev.Visited))


class Timeline:
    """The tree of a session's steps, and which events stand on the live path."""

    def __init__(self, events: Iterable[ev.Event]) -> None:
        self.head = 0  # the live path's last step
        self.last = 0  # the highest step of all
        self._events = list(events)
        self._parents: dict[int, int] = {}
        self._owned: defaultdict[int, list[int]] = defaultdict(list)  # the places in the log of each step's events
        self._always: list[int] = []  # of those that no undo takes back, such as the user's edits
        self._waiting: list[int] = []  # of those since the last step, which belong to the next
        self._applied: set[int] = set()  # of the changes that are in the working tree
        self._users_turn = False  # whether the latest turn was a command that the user typed
        for place, event in enumerate(self._events):
            self._take(place, event)

    def live(self) -> Iterator[ev.Event]:
        """Yields the events that no undo has taken back, in the log's order."""
        return (self._events[place] for place in sorted([*self._always, *self._path(self.head), *self._waiting]))

    def before_last_turn(self) -> int | None:
        """Returns the step that the last turn with any effect followed; None if there is no such turn."""
        if self._changes(self._waiting):
            return self.head
        for step in self._steps(self.head):
            if step and any(isinstance(self._events[place], ev.TurnStarted) for place in self._owned[step]):
                return self._parents[step]
        return None

    def way_to(self, step: int) -> tuple[list[ev.FilesChanged], list[ev.FilesChanged], list[ev.FilesChanged]]:
        """Returns the changes that lead from the live path to the end of `step`.

        They are those to take back, those of them that were applied, and those to make again; each oldest first.
        """
        here = {*self._path(self.head), *self._waiting}
        there = set(self._path(step))
        return self._changes(here - there), self._changes((here - there) & self._applied), self._changes(there - here)

    def _take(self, place: int, event: ev.Event) -> None:
        if ev.agent_of(event):  # all that a subagent does is part of the step that started it
            self._owned[self.head].append(place)
            return
        if isinstance(event, ev.TurnStarted) and self._users_turn:  # their own work, which no other turn's undo takes
            self._always += self._waiting
            self._waiting = []
        if isinstance(event, ev.TurnStarted | ev.CommandStarted):
            self._users_turn = isinstance(event, ev.CommandStarted) and event.who == "user"
        if isinstance(event, ev.StepStarted):
            self._parents[event.step] = self.head
            self._owned[event.step] = self._waiting
            self._waiting = []
            self.head = event.step
            self.last = event.step
        if isinstance(event, _LEADS_TO_A_STEP) or (
            isinstance(event, ev.FilesChanged) and event.who in ("task", "shell", "fork")
        ):
            self._waiting.append(place)
        elif isinstance(event, ev.FilesChanged | ev.HeadMoved) and event.who == "agent":
            places = self._owned[self.head] if self.head else self._waiting
            places.append(place)
        elif isinstance(event, _PART_OF_A_STEP):
            self._owned[self.head].append(place)
        elif isinstance(event, ev.Undone):
            self.head = event.to if event.to in self._parents else 0
            self._waiting = []
            self._applied &= set(self._path(self.head))
        else:
            self._always.append(place)
            if isinstance(event, ev.Applied):
                self._applied = {*self._path(self.head), *self._waiting}
            elif isinstance(event, ev.Forked):  # what the origin applied is the origin's to undo
                self._applied = set()

    def _steps(self, step: int) -> Iterator[int]:
        """Yields the steps from `step` back to the start.

        A parent is always lower, which also ends the walk in a forged log.
        """
        while step:
            yield step
            step = min(self._parents.get(step, 0), step - 1)

    def _path(self, step: int) -> list[int]:
        return [place for each in self._steps(step) for place in self._owned[each]]

    def _changes(self, places: Iterable[int]) -> list[ev.FilesChanged]:
        events = (self._events[place] for place in sorted(places))
        return [event for event in events if isinstance(event, ev.FilesChanged)]
