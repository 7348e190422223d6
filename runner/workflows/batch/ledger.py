"""What has become of a batch's entries, so that running it again goes on where it stopped."""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.workflows.batch.file import Entry
from agent_box.sandbox.locks import try_lock

FORMAT = 1


class Ledger:
    """Records each entry's session and result.

    The file is JSON Lines, only appended to. An entry's last line holds its session and, once that has ended, its
    result.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._latest: dict[str, dict[str, Any]] = {}
        file.seek(0)
        for line in file:
            with contextlib.suppress(ValueError, LookupError, TypeError):  # a torn line only costs that entry a rerun
                note = json.loads(line)
                if note["format"] > FORMAT:
                    raise UsageError(f"{file.name} is from a newer agent-box; upgrade, or pass --restart.")
                self._latest[note["entry"]] = {"session": str(note["session"]), "result": dict(note["result"])}

    def session(self, entry: Entry) -> str | None:
        """Returns the id of an entry's latest session; None if it has had none."""
        return self._latest.get(entry.digest, {}).get("session")

    def result(self, entry: Entry) -> dict[str, Any]:
        """Returns an entry's latest result; empty if there is none."""
        return dict(self._latest.get(entry.digest, {}).get("result", {}))

    def note(self, entry: Entry, session: str, result: dict[str, Any] | None = None) -> None:
        """Records an entry's session and, once that has ended, its result."""
        note = {"format": FORMAT, "entry": entry.digest, "session": session, "result": result or {}}
        self._file.write(b"\n" + json.dumps(note).encode())  # the line end comes first, to close a torn line
        self._file.flush()


@contextlib.contextmanager
def open_ledger(home: Home, batch: Path, *, restart: bool) -> Iterator[Ledger]:
    """Opens and locks a batch file's ledger. With `restart`, it is emptied first."""
    name = hashlib.sha256(os.fsencode(batch.resolve())).hexdigest()[:24]
    with (home.make("batches") / f"{name}.jsonl").open("a+b") as file:
        if not try_lock(file.fileno()):
            raise UsageError(f"{batch} is being run by another process; wait for that to end, or stop it.")
        if restart:
            file.truncate(0)
        yield Ledger(file)
