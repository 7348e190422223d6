"""The types that rules and decisions are made of: modes, verdicts, `Rule` and `Decision`."""

from dataclasses import dataclass
from typing import Literal

Mode = Literal["read-only", "ask", "edit", "auto"]
MODES: tuple[Mode, ...] = ("read-only", "ask", "edit", "auto")  # from the tightest to the freest
Approve = Literal["commands", "effects"]  # what the user is asked about, where no rule covers a command
# What an answer can allow for the rest of a session: that mode, or that way to approve.
Grant = Literal["edit", "effects"]
Verdict = Literal["allow", "ask", "deny"]
STRICTEST_FIRST: tuple[Verdict, ...] = ("deny", "ask", "allow")
# What kind of thing a call does.
Effect = Literal["read", "edit", "command", "input", "install", "delegate", "mcp", "other"]
RuleKind = Literal["bash", "edit", "read", "net", "mcp", "install", "tool"]


@dataclass(frozen=True)
class Rule:
    """One allow, ask or deny rule, with the place where it was written."""

    verdict: Verdict
    kind: RuleKind
    pattern: str  # what stands in the brackets, or a bare tool's name
    origin: str  # such as `.agent-box/policy.yaml:3` or `--deny`

    @property
    def text(self) -> str:
        """The rule as a policy writes it, such as `bash(git push *)`."""
        return self.pattern if self.kind == "tool" else f"{self.kind}({self.pattern})"


@dataclass(frozen=True)
class Decision:
    """A verdict on one call, path or host, with the reason for it."""

    verdict: Verdict
    reason: str  # a phrase, such as "the rule deny bash(git push *) in policy.yaml:3"
    rule: Rule | None = None
    always: tuple[str, ...] = ()  # allow rules that would spare this question; none if it comes from an ask rule
    by_ceiling: bool = False  # whether one of the organisation's lists denies it

    @property
    def is_default(self) -> bool:
        """Whether neither a rule nor a ceiling had a say."""
        return not (self.rule or self.by_ceiling)

    @classmethod
    def by(cls, rule: Rule) -> "Decision":
        """Makes the decision that a matching rule gives."""
        return cls(rule.verdict, f"the rule {rule.verdict} {rule.text} in {rule.origin}", rule)


def strictest(*decisions: Decision | None) -> Decision | None:
    """Returns the strictest of the decisions, and the first among equals. None if there are none."""
    return min(filter(None, decisions), key=lambda each: STRICTEST_FIRST.index(each.verdict), default=None)
