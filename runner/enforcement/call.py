"""The state of one call, from its decision to its result."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(eq=False)
class Call:
    """One tool call of the model's, or one command of the caller's."""

    id: str | None  # None stands for the time between calls
    notes: list[str] = field(default_factory=list)  # for the model, with the result
    approved_paths: set[str] = field(default_factory=set)  # whose change was allowed before it ran
    changes_allowed: bool = False  # whether all that changed is the work of a command that the user or a rule allowed
    left_behind: set[str] = field(default_factory=set)  # its new files that git ignores
    written: set[str] = field(default_factory=set)  # the files that it made or changed, and that stand


class CallTracker:
    """Knows which call is running, for what can't be traced to one in any other way, such as a connection."""

    def __init__(self) -> None:
        self._running = [Call(None)]
        self.open_shells = 0  # of the user's
        self.shell_has_closed = False  # since the last checkpoint

    @property
    def has_visitor(self) -> bool:
        """Whether what changed outside a call may be the work of the user's shell."""
        return bool(self.open_shells or self.shell_has_closed)

    @property
    def current(self) -> Call:
        """The latest of the running calls. Between calls it is a stand-in, whose notes go to the next one."""
        return self._running[-1]

    @contextlib.contextmanager
    def running(self, call_id: str | None) -> Iterator[Call]:
        """Makes a call the current one while the block runs. Notes that it leaves go to the next."""
        call = Call(call_id, self.current.notes)
        self._running.append(call)
        try:
            yield call
        finally:
            self._running.remove(call)
