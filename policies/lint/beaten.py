"""Allow rules that never decide, because a deny or ask rule matches all that they do."""

import re
from collections.abc import Iterable

from agent_box.policies import hosts
from agent_box.policies.decision import Decision, Rule
from agent_box.policies.policy import Policy
from agent_box.policies.shell.patterns import Pattern
from agent_box.policies.shell.words import literal

# No rule can hold a control character, so only a wildcard matches these.
_ANY_NAMES = ("\x01", "\x01" * 40)


def beaten_by(rule: Rule, policy: Policy) -> Rule | None:
    """Returns a deny or ask rule that wins wherever this allow rule matches. Where that is unclear, None."""
    match rule.kind:
        case "bash":
            return _guard([policy.decide_tool("bash", "command")]) or _command_guard(rule, policy)
        case "edit":
            return _guard(policy.decide_change(path) for path in _sample_paths(rule.pattern))
        case "read":
            return _guard(policy.decide("read", "read", path) for path in _sample_paths(rule.pattern))
        case "net":
            host, port = hosts.split(rule.pattern)
            name = host.replace("*", _ANY_NAMES[0]).strip("[]")
            ports = hosts.WEB_PORTS if port is None else [0 if port == "*" else int(port)]
            return _guard(policy.decide_host(name, each) for each in ports)
        case "mcp":
            return _guard([policy.explain("mcp", rule.pattern if "." in rule.pattern else f"{rule.pattern}.")])
        case "install":
            return _guard([policy.explain("install", rule.pattern.replace("*", _ANY_NAMES[0]))])
        case "tool":
            return _guard([policy.explain("tool", rule.pattern)])


def _guard(decisions: Iterable[Decision | None]) -> Rule | None:
    """Returns the first decision's rule, if a deny or ask rule made them all."""
    first = None
    for decision in decisions:
        if decision is None or decision.rule is None or decision.verdict == "allow":
            return None
        first = first or decision.rule
    return first


def _command_guard(rule: Rule, policy: Policy) -> Rule | None:
    allowed = Pattern.parse(rule.pattern)
    words = [literal(word) for word in allowed.words or _ANY_NAMES[:1]]
    guards = policy.commands.guards(allowed.program)
    return next((by for guard, by in guards if (guard.open or not allowed.open) and guard.catches(words)), None)


def _sample_paths(glob: str) -> list[str]:
    """Returns paths that match the glob, such that a pattern which covers them all covers every match."""
    samples = []
    for name in _ANY_NAMES:
        for folders in ("", f"{name}/{name}/"):
            path = re.sub(r"(^|/)\*\*$", r"\1**/*", re.sub(r"/$", "/**", glob))
            if "/" not in glob.removesuffix("/"):
                path = f"**/{path}"
            fillers = {"**/": folders, "*": name, "?": name[0], "[": name[0]}
            tokens = re.findall(r"\\.|\*\*/|\[[^\]]+\]|.", path.removeprefix("/"))
            samples.append("".join(fillers.get(token, fillers.get(token[0], token[-1])) for token in tokens))
    return samples
