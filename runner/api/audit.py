"""The organisation's audit log: who ran what under which policy, and each decision. It holds no file's content."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import asdict

from agent_box.runner.config.audit_log import TEXT_CHARACTERS, AuditLog
from agent_box.runner.log import events as ev
from agent_box.runner.log.totals import Totals
from agent_box.runner.util.text import shorten
from agent_box.runner.workspace.source import Source

_CONTENT = (
    r"((?<!<)<<(?!<)[^\n]{0,500})\n.*",
    r"""()(?:'[^']*'?|"(?:[^"\\]|\\.)*+"?)""",
    r"(\b(?:echo|printf) |<<< ?)(?:[^;&|>\n\\]|\\.)*+",
)


class AuditTrail(AuditLog):
    """A subscriber that writes a session's entries to each of the organisation's audit logs."""

    def run_started(self, run: ev.RunStarted, source: Source, model: str | None, untrusted: Sequence[str]) -> None:
        """Says who goes on under which policy, mode and model, and which changes to the repo's are left out."""
        if self.is_open:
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
        self.write("run", **self.who, **facts)

    def __call__(self, event: ev.Event | ev.Live) -> None:
        if not self.is_open:
            return
        match event:
            case ev.SandboxStarted():
                self.write("sandbox", image=event.image)
            case ev.Decided():
                self.write(
                    "host" if event.tool == "net" else "decision",
                    step=event.step,
                    call_id=event.call_id,
                    tool=event.tool,
                    target=_target(event),
                    verdict=event.verdict,
                    answer=event.answer,
                    allowed=event.allowed,
                    rule=event.rule,
                    # Only for a denied host, since another reason may quote a command or the user.
                    **({"reason": event.reason} if (event.tool, event.verdict) == ("net", "deny") else {}),
                    **({"agent": event.agent} if event.agent else {}),
                    **({"granted": event.granted} if event.granted else {}),
                )
            case ev.Visited():
                self.write(event.how, target=_without_content(event.target), **self.who)
            case ev.PortPublished():
                self.write("port", port=event.port, host_port=event.host_port, **self.who)
            case ev.ServiceStarted():
                self.write("service", name=event.name, image=event.image)
            case ev.Applied():
                self.write("applied", paths=[change.path for change in event.changes], **self.who)
            case ev.Undone():
                self.write("undone", to=event.to, paths=[change.path for change in event.writes], **self.who)
            case ev.Branched():
                self.write("branched", branch=event.branch, commit=event.commit, **self.who)
            case ev.Forked():
                self.write("forked", origin=event.origin, step=event.step, **self.who)
            case ev.ModelReplied() | ev.StepFailed() | ev.Compacted():
                # At once and not at the turn's end, which a killed runner never reaches.
                used = Totals().after(event)
                if used.tokens != ev.Tokens() or used.cost_usd:
                    self.write("usage", step=event.step, **asdict(used.tokens), cost_usd=used.cost_usd)
            case ev.TurnFinished():
                self.write("turn", status=event.status)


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
    return shorten(command, TEXT_CHARACTERS)
