"""The warnings about a policy's rules."""

import ipaddress
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from agent_box.policies import hosts
from agent_box.policies.characters import disguised, foreign_letter, named
from agent_box.policies.decision import STRICTEST_FIRST, Rule
from agent_box.policies.lint.beaten import beaten_by
from agent_box.policies.lint.commands import command_problem, is_too_wide_to_save
from agent_box.policies.lint.paths import RealPath, alias_problem, path_problem
from agent_box.policies.policy import Policy
from agent_box.policies.servers import endpoint
from agent_box.policies.variants import retyped

# For a tool, the other one that does its job, and the kind of rule that binds both.
_STAND_INS = {"edit": ("write", "edit"), "write": ("edit", "edit"), "read": ("grep", "read")}


def idle_rules(policy: Policy, folder: PurePosixPath, real_path: RealPath) -> list[str]:
    """Returns a sentence, with the fix, for each rule that does not do what it seems to in the repo at `folder`."""
    problems = ((rule, _problem(rule, policy, folder, real_path)) for rule in policy.rules)
    return [_sentence(rule, problem) for rule, problem in problems if problem]


def cautions(policy: Policy, saved: Iterable[Rule] = ()) -> Iterator[str]:
    """Yields a sentence for each rule that works, but does more or less than its author may expect.

    `saved` has the rules that "always" answers added, perhaps under an earlier release.
    """
    for rule in saved:
        if rule.kind == "bash" and is_too_wide_to_save(rule):
            yield _sentence(rule, "lets that program run or destroy anything; delete the line to be asked again")
    for rule in policy.rules:
        if (rule.verdict, rule.kind) == ("ask", "read"):
            problem = "binds only the file tools, and a command can still read those paths; deny keeps them out"
            yield _sentence(rule, problem)
    opened: dict[Rule, list[str]] = {}
    for path in (".envrc", ".mcp.json", ".vscode/tasks.json", ".github/workflows/ci.yml"):
        decision = policy.decide_change(path)
        if decision and decision.rule and decision.verdict == "allow" and path.split("/")[0] not in decision.rule.text:
            opened.setdefault(decision.rule, []).append(path)
    for rule, paths in opened.items():
        problem = f"also opens files that run on the host by themselves, such as {paths[0]}"
        yield _sentence(rule, f"{problem}; name the folders that are meant, or use `mode: edit`")


def _sentence(rule: Rule, problem: str) -> str:
    return f"{rule.origin}: {rule.verdict} {rule.text} {problem}."


def _problem(rule: Rule, policy: Policy, folder: PurePosixPath, real_path: RealPath) -> str | None:
    if rule.verdict == "allow" and (winner := beaten_by(rule, policy)):
        other = f"{winner.verdict} {winner.text} in {winner.origin}"
        return f"never applies, since {other} always wins; narrow that rule, or remove this one"
    match rule.kind:
        case "bash":
            return _character_problem(rule) or command_problem(rule, folder)
        case "edit" | "read":
            is_there = not rule.pattern.isascii() and real_path(folder / rule.pattern.strip("/*"))
            return (
                alias_problem(rule, policy.sandbox.workspace_aliases, folder, real_path)
                or path_problem(rule, folder, real_path)
                or (None if is_there else _character_problem(rule))
            )
        case "net":
            return None if _is_for_a_server(rule, policy) else _host_problem(rule)
        case "install":
            return None
        case "mcp" | "tool":
            return _tool_problem(rule, policy)


def _character_problem(rule: Rule) -> str | None:
    fixed = retyped(rule)
    odd = foreign_letter(rule.pattern)
    if rule.verdict == "allow" or not fixed:  # otherwise its plain form binds too
        odd = odd or disguised(rule.pattern)
    if not odd and rule.kind == "bash":
        program = (fixed or rule.pattern).split()[0].rpartition("/")[2]
        odd = next((each for each in program if not each.isascii()), None)
    if odd is None:
        return None
    fix = f"write {rule.kind}({fixed})" if fixed and fixed.isascii() else "type the rule again"
    return f"holds {named(odd)}, so it misses the plain spelling; {fix}"


def _is_for_a_server(rule: Rule, policy: Policy) -> bool:
    """Whether a rule covers a remote MCP server, which is reached from the host and not from the sandbox."""
    rules = hosts.HostRules([rule])
    return any(rules.match(*endpoint(server.url)) for server in policy.mcp.values() if server.url)


def _host_problem(rule: Rule) -> str | None:
    host, port = hosts.split(rule.pattern)
    if odd := foreign_letter(hosts.displayed(host)):
        return f"holds {named(odd)}, so it names another host; type the rule again"
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        address = None
    if host.rpartition(".")[2] == "localhost" or (address and (address.is_loopback or address.is_unspecified)):
        fix = f"net(host.docker.internal:{port or 'PORT'})"
        return f"names the sandbox's own loopback, which no rule governs; for this machine's, use {fix}"
    if rule.verdict == "allow" and address and address.is_link_local:
        return "names a link-local address, which no rule can allow; remove it"
    return None


def _tool_problem(rule: Rule, policy: Policy) -> str | None:
    if rule.kind == "mcp" or "__" in rule.pattern:
        server = rule.pattern.partition("." if rule.kind == "mcp" else "__")[0]
        if server not in policy.mcp:
            return f"names the server {server}, which no layer defines under `mcp`; correct the name, or define it"
    elif rule.verdict != "allow" and rule.pattern in _STAND_INS:
        other, kind = _STAND_INS[rule.pattern]
        left = policy.decide(other, "edit" if kind == "edit" else "read", "\x01")  # a path that only `**` matches
        if STRICTEST_FIRST.index(left.verdict) > STRICTEST_FIRST.index(rule.verdict):
            return f"binds only that tool, and leaves `{other}` open; add `{other}`, or write {kind}(**) for every file"
    return None
