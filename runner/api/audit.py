"""The organisation's audit log: who ran what under which policy, and each decision. It holds no file's content."""

import getpass
import hashlib
import json
import os
import re
import socket
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from agent_box.runner.log import events as ev
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import shorten
from agent_box.runner.workspace.source import Source

FORMAT = 1
_TARGET_CHARACTERS = 500
_CONTENT = (
    r"((?<!<)<<(?!<)[^\n]{0,500})\n.*",
    r"""()(?:'[^']*'?|"(?:[^"\\]|\\.)*+"?)""",
    r"(\b(?:echo|printf) |<<< ?)(?:[^;&|>\n\\]|\\.)*+",
)


class AuditTrail:
    """A subscriber that writes a session's entries to each of the organisation's audit logs.

    Each entry is one write to a file opened for appending, so sessions can share the file.
    """

    def __init__(self, session: str) -> None:
        self._session = session
        self._files: dict[str, int] = {}
        self._who: dict[str, str] = {}

    def open(self, paths: Iterable[str], repo: Path | str) -> None:
        """Writes to these logs too from now on. Raises `UsageError` if one can't be written."""
        for path in paths:
            if path not in self._files:
                self._files[path] = _open(path)
            self._who = {"user": _user(), "machine": socket.gethostname(), "repo": str(repo)}

    def run_started(self, run: ev.RunStarted, source: Source, model: str | None, untrusted: Sequence[str]) -> None:
        """Says who goes on under which policy, mode and model, and which changes to the repo's are left out."""
        if self._files:
            self.started(
                commit=source.head(),
                policy=hashlib.sha256(json.dumps(run.layers, sort_keys=True).encode()).hexdigest(),
                policies=[layer["name"] for layer in run.layers],
                mode=run.mode,
                model=model,
                **({"untrusted": list(untrusted)} if untrusted else {}),
            )

    def started(self, **facts: object) -> None:
        """Writes a `run` entry."""
        self._write("run", **self._who, **facts)

    def __call__(self, event: ev.Event | ev.Live) -> None:
        if not self._files:
            return
        match event:
            case ev.SandboxStarted():
                self._write("sandbox", image=event.image)
            case ev.Decided():
                self._write(
                    "host" if event.tool == "net" else "decision",
                    step=event.step,
                    call_id=event.call_id,
                    tool=event.tool,
                    target=_target(event),
                    verdict=event.verdict,
                    answer=event.answer,
                    allowed=event.allowed,
                    rule=event.rule,
                    **({"agent": event.agent} if event.agent else {}),
                    **({"granted": event.granted} if event.granted else {}),
                )
            case ev.Visited():
                self._write(event.how, target=_without_content(event.target), **self._who)
            case ev.PortPublished():
                self._write("port", port=event.port, host_port=event.host_port)
            case ev.ServiceStarted():
                self._write("service", name=event.name, image=event.image)
            case ev.Applied():
                self._write("applied", paths=[change.path for change in event.changes], **self._who)
            case ev.Undone():
                self._write("undone", to=event.to, paths=[change.path for change in event.writes], **self._who)
            case ev.Branched():
                self._write("branched", branch=event.branch, commit=event.commit, **self._who)
            case ev.Forked():
                self._write("forked", origin=event.origin, step=event.step, **self._who)
            case ev.TurnFinished():
                self._write("turn", status=event.status)

    def close(self) -> None:
        """Closes the logs."""
        while self._files:
            os.close(self._files.popitem()[1])

    def _write(self, kind: str, /, **fields: object) -> None:
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        entry = {"format": FORMAT, "time": time, "session": self._session, "type": kind, **fields}
        for file in self._files.values():
            os.write(file, json.dumps(entry).encode() + b"\n")


def _open(name: str) -> int:
    path = Path(name).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o660)
    except OSError as error:
        raise UsageError(
            f"Your organisation's audit log {name} can't be written ({error.strerror}); ask whoever manages it."
        ) from None


def _target(decided: ev.Decided) -> str:
    """Returns what was decided on, without text that a command carries or that goes to a job or a subagent."""
    if decided.tool == "delegate":
        return "…" if decided.target else ""
    if decided.tool == "job" and not re.fullmatch(r"(status|wait|kill) -?[0-9]+", decided.target):
        return "write …"
    return _without_content(decided.target) if decided.tool == "bash" else decided.target


def _without_content(command: str) -> str:
    """Cuts out the parts in which a command carries text: here-documents, quoted strings, and what is echoed."""
    for pattern in _CONTENT:
        command = re.sub(pattern, r"\1…", command, flags=re.DOTALL)
    return shorten(command, _TARGET_CHARACTERS)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a uid without an account, as in many CI containers
        return f"uid {os.getuid()}"
