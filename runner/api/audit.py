"""The organisation's audit log: who ran what under which policy, and each decision. It holds no file's content."""

import contextlib
import getpass
import hashlib
import json
import os
import re
import socket
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from agent_box.runner.api.resolve import ResolvedSettings
from agent_box.runner.log import events as ev
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import shorten

FORMAT = 1
_TARGET_CHARACTERS = 500
_CONTENT = (
    r"((?<!<)<<(?!<)[^\n]{0,500})\n.*",
    r"""()(?:'[^']*'?|"(?:[^"\\]|\\.)*+"?)""",
    r"(\b(?:echo|printf) |<<< ?)(?:[^;&|>\n\\]|\\.)*+",
)


@contextlib.contextmanager
def audit_logs(resolved: ResolvedSettings, session: str) -> Iterator[list["AuditLog"]]:
    """Each log that the organisation names, opened, with the run's entry written."""
    with contextlib.ExitStack() as files:
        paths = resolved.loaded.audit_logs
        logs = [
            files.enter_context(contextlib.closing(AuditLog(path, session, resolved.source.folder))) for path in paths
        ]
        for log in logs:
            log.started(
                commit=resolved.source.head(),
                policy=hashlib.sha256(json.dumps(resolved.recorded().layers, sort_keys=True).encode()).hexdigest(),
                policies=[layer.name for layer in resolved.loaded.layers],
                mode=resolved.policy.mode,
                model=f"{resolved.model.info.provider}/{resolved.model.info.name}",
            )
        yield logs


class AuditLog:
    """A subscriber. Each entry is one write to a file opened for appending, so sessions can share the file."""

    def __init__(self, path: str, session: str, repo: Path) -> None:
        self._path, self._session, self._repo = Path(path).expanduser(), session, repo
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o660)
        except OSError as error:
            raise UsageError(
                f"Your organisation's audit log {path} can't be written ({error.strerror}); ask whoever manages it."
            ) from None

    def __call__(self, event: ev.Event | ev.Live) -> None:
        match event:
            case ev.SandboxStarted():
                self._write("sandbox", image=event.image)
            case ev.Decided():
                target = _without_content(event.target) if event.tool == "bash" else event.target
                fields = {
                    "verdict": event.verdict,
                    "answer": event.answer,
                    "allowed": event.allowed,
                    "rule": event.rule,
                }
                self._write(
                    "host" if event.tool == "net" else "decision",
                    step=event.step,
                    tool=event.tool,
                    target=target,
                    **fields,
                )
            case ev.Applied():
                self._write("applied", paths=[change.path for change in event.changes])
            case ev.TurnFinished():
                self._write("turn", status=event.status)

    def started(self, **facts: object) -> None:
        self._write("run", user=_user(), machine=socket.gethostname(), repo=str(self._repo), **facts)

    def close(self) -> None:
        os.close(self._fd)

    def _write(self, kind: str, /, **fields: object) -> None:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        entry = {"format": FORMAT, "time": time, "session": self._session, "type": kind, **fields}
        os.write(self._fd, json.dumps(entry).encode() + b"\n")


def _without_content(command: str) -> str:
    """Without the parts in which a command carries text: here-documents, quoted strings, and what is echoed."""
    for pattern in _CONTENT:
        command = re.sub(pattern, r"\1…", command, flags=re.DOTALL)
    return shorten(command, _TARGET_CHARACTERS)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a uid without an account, as in many CI containers
        return f"uid {os.getuid()}"
