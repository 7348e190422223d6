"""What one session has stored, over all its invocations."""

import json
from collections.abc import Iterable, Set

from agent_box.runner.workspace import limits
from agent_box.runner.workspace.database import Database
from agent_box.runner.workspace.paths import folders_of, parents


class Quota:
    """Counts the bytes that a session's checkpoints add to the store, and remembers the files that did not fit.

    Each change is written with the store's next flush.
    """

    def __init__(self, database: Database, session: str, cap: int) -> None:
        self._database = database
        self._key = session.encode(errors="replace")
        self.cap = cap
        fields = json.loads(database.get("quotas", self._key) or "{}")
        self.used: int = fields.get("used", 0)
        self.held = frozenset[str](fields.get("held", ()))  # paths whose changes are only in the sandbox
        self.replaced = frozenset[str](fields.get("replaced", ()))  # were held, and have yet to be rolled back there

    @property
    def room(self) -> int:
        """The bytes that the next checkpoint may add."""
        return max(self.cap - self.used, limits.SPARE_BYTES)

    def charge(self, added: int) -> None:
        """Counts bytes that were stored."""
        if added:
            self.used += added
            self._save()

    def hold(self, paths: Set[str]) -> None:
        """Adds the paths that did not fit in a whole report from the sandbox."""
        if not paths <= self.held or self.replaced:
            self.held = self.held.union(paths)
            self.replaced = frozenset()
            self._save()

    def release(self, paths: Iterable[str]) -> None:
        """Forgets held paths whose changes have since been logged or rolled back."""
        if self.held and (released := self.held.intersection(paths)):
            self.held -= released
            self._save()

    def advice(self) -> str:
        """Says how to get the held files."""
        cap = self.cap // 1024**2
        higher = max(2 * cap, limits.MAX_STORED_MIB)
        return (
            f"The session has reached its cap of {cap:,} MiB of stored changes, though small ones still arrive. "
            f"To get the rest, resume it with a higher cap, such as {limits.STORED_VARIABLE}={higher}."
        )

    def give_way_to(self, paths: Iterable[str]) -> list[str]:
        """Gives up the held files that a write to these paths replaces, and returns them."""
        if not self.held:
            return []
        written = set(paths)
        folders = folders_of(written)
        lost = [path for path in self.held if path in folders or not written.isdisjoint((path, *parents(path)))]
        self.held = self.held.difference(lost)
        self.replaced = self.replaced.union(lost)
        self._save()
        return sorted(lost)

    def _save(self) -> None:
        fields = {"used": self.used, "held": list(self.held), "replaced": list(self.replaced)}
        self._database.put("quotas", self._key, json.dumps(fields).encode())
