"""The diffs of a whole session, compared by git all at once."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from agent_box.runner.archive.bundle.leaks import Leaks
from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace.patch import patch
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change, Entry

MAX_FILE_BYTES = 1 << 20
MAX_COMPARED_BYTES = 128 << 20
MAX_DIFFS = 10_000
_HEADING = re.compile(r"^diff --git a/(\d+) b/\d+$", re.MULTILINE)


@dataclass(frozen=True)
class Diff:
    """One file's diff, or a note on why it has none."""

    hunks: str = ""
    note: str = ""  # why there are no hunks
    added: int = 0
    removed: int = 0


class Diffs:
    """The diffs of many changes, looked up by change.

    Give the changes that matter most first: those past the limits get only a note.
    """

    def __init__(self, store: Store, changes: Iterable[Change], leaks: Leaks) -> None:
        self._store = store
        self._leaks = leaks
        self._known: dict[Change, Diff] = {}
        wanted: list[Change] = []
        room = MAX_COMPARED_BYTES
        for change in dict.fromkeys(changes):
            if room <= 0 or len(wanted) == MAX_DIFFS:
                break
            if obstacle := self._obstacle(change):
                self._known[change] = Diff(note=obstacle)
            else:
                wanted.append(change)
                room -= sum(entry.size for entry in _sides(change))
        self._compare(wanted)

    def __getitem__(self, change: Change) -> Diff:
        return self._known.get(change, Diff(note="Not compared: the session has more changes than a report holds."))

    def _obstacle(self, change: Change) -> str | None:
        try:
            self._leaks.check_path(change.path, "")
        except UsageError:
            return "Withheld: the session's policy hides this path."
        for entry in _sides(change):
            if entry.size > MAX_FILE_BYTES:
                return f"Not compared: the file has {entry.size:,} bytes."
            if not self._store.has(entry.digest):
                return "Not compared: the content is missing from the state folder."
            if self._leaks.has_secrets and (name := self._leaks.variable_in(self._store.get(entry.digest))):
                return f"Withheld: the file holds the value of {name}."
        return None

    def _compare(self, changes: list[Change]) -> None:
        """Compares all the changes in one patch.

        Each version of a file goes by a number, so that all of them fit in one pair of trees.
        """
        numbered = [Change(str(n), _plain(each.before), _plain(each.after)) for n, each in enumerate(changes)]
        pieces = _HEADING.split(patch(self._store, numbered, binary=False).decode(errors="replace"))
        bodies = dict(zip(pieces[1::2], pieces[2::2], strict=True))
        self._known |= {change: _read(bodies.get(str(n), "")) for n, change in enumerate(changes)}


def _read(body: str) -> Diff:
    start = body.find("\n@@ ")
    if start < 0:
        return Diff(note="A binary file." if "\nBinary files " in body else "No lines differ.")
    hunks = body[start:]
    return Diff(hunks.strip("\n"), added=hunks.count("\n+"), removed=hunks.count("\n-"))


def _sides(change: Change) -> list[Entry]:
    return [entry for entry in (change.before, change.after) if entry]


def _plain(entry: Entry | None) -> Entry | None:
    """Returns an entry as a plain file, since git would split a change of kind into two diffs."""
    return entry._replace(kind="file") if entry else None
