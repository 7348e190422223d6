"""Appends entries to the organisation's audit logs, and makes those that need no open session."""

import contextlib
import getpass
import json
import os
import re
import socket
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from agent_box.policies.errors import PolicyError
from agent_box.runner.config.organisation import organisations_audit_logs
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import shorten

FORMAT = 1
TEXT_CHARACTERS = 500


class AuditLog:
    """The organisation's audit logs, as one.

    Each entry is one write to a file opened for appending, so sessions can share the file.
    """

    def __init__(self, session: str | None) -> None:
        self._session = session
        self._files: dict[str, int] = {}
        self.who: dict[str, str] = {}  # the fields that name the user, the machine and the repo

    @property
    def is_open(self) -> bool:
        """Whether an entry would go anywhere."""
        return bool(self._files)

    def open(self, paths: Iterable[str], repo: Path | str) -> None:
        """Writes to these logs too from now on. Raises `UsageError` if one can't be written."""
        for path in paths:
            if path not in self._files:
                self._files[path] = _open(path)
            self.who = {"user": _user(), "machine": socket.gethostname(), "repo": str(repo)}

    def write(self, kind: str, /, **fields: object) -> None:
        """Appends one entry."""
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        entry = {"format": FORMAT, "time": time, "session": self._session, "type": kind, **fields}
        for file in self._files.values():
            os.write(file, json.dumps(entry).encode() + b"\n")

    def close(self) -> None:
        """Closes the logs."""
        while self._files:
            os.close(self._files.popitem()[1])


def audit_trust(repo: Path, subject: str, pins: Mapping[str, str]) -> None:
    """Writes a `trust` entry. Raises `UsageError` if it can't, so call it before the trust is recorded."""
    if pins or subject == "policy":  # with no pins, that is trust in its deletion; for others it only clears a record
        _write_one("trust", repo, None, subject=re.split("[ -]", subject)[0], files=dict(pins))


@contextlib.contextmanager
def auditing_refusals(repo: Path | str | None, session: str | None = None) -> Iterator[None]:
    """Writes a `refused` entry if a policy stops the block. That error is raised even if the entry can't be written."""
    try:
        yield
    except PolicyError as error:
        reason = shorten(str(error).partition("\n")[0], TEXT_CHARACTERS)
        with contextlib.suppress(PolicyError, UsageError, OSError):
            _write_one("refused", Path(os.path.realpath(repo or ".")), session, reason=reason)
        raise


def _write_one(kind: str, repo: Path, session: str | None, /, **fields: object) -> None:
    with contextlib.closing(AuditLog(session)) as log:
        log.open(organisations_audit_logs(), repo)
        log.write(kind, **log.who, **fields)


def _open(name: str) -> int:
    path = Path(name).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o660)
    except OSError as error:
        raise UsageError(
            f"Your organisation's audit log {name} can't be written ({error.strerror}); ask whoever manages it."
        ) from None


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a uid without an account, as in many CI containers
        return f"uid {os.getuid()}"
