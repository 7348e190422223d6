"""What a mode lets an agent do without asking."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["read-only", "ask", "edit", "auto"]
Verdict = Literal["allow", "ask", "deny"]
Effect = Literal["read", "edit", "command"]

_DEFAULTS: dict[Effect, dict[Mode, Verdict]] = {
    "read": {"read-only": "allow", "ask": "allow", "edit": "allow", "auto": "allow"},
    "edit": {"read-only": "deny", "ask": "ask", "edit": "allow", "auto": "allow"},
    "command": {"read-only": "allow", "ask": "ask", "edit": "ask", "auto": "allow"},
}


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    reason: str


@dataclass(frozen=True)
class Policy:
    mode: Mode = "ask"

    def offers(self, tool: str, effect: Effect) -> bool:
        return _DEFAULTS[effect][self.mode] != "deny"

    def decide(self, tool: str, effect: Effect, target: str) -> Decision:
        return Decision(_DEFAULTS[effect][self.mode], f"the default in {self.mode} mode")
