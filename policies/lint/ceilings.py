"""Says what the organisation's ceilings leave out of the later layers, and what they leave open."""

from collections.abc import Iterator, Sequence

from agent_box.policies import hosts
from agent_box.policies.layers import Layer, flatten, in_order, pinned_servers
from agent_box.policies.policy import Policy

_MOST_NAMED = 5


def left_out(layers: Sequence[Layer], policy: Policy) -> Iterator[str]:
    """Yields a sentence for each thing that the layers ask for and a ceiling keeps out of the policy."""
    whole = flatten(layers)
    ceilings = policy.ceilings
    if ceilings.lock_allow:
        counted = {rule.text for rule in policy.rules if rule.verdict == "allow"}
        ignored = [rule for rule in whole.rules if rule.verdict == "allow" and rule.text not in counted]
        if ignored:
            named = ", ".join(f"{rule.text} in {rule.origin}" for rule in ignored[:_MOST_NAMED])
            more = f" and {len(ignored) - _MOST_NAMED:,} more" if len(ignored) > _MOST_NAMED else ""
            yield f"Under {ceilings.lock}, these allow rules don't count: {named}{more}."
        if whole.approve and whole.approve != policy.approve:
            asked = f"{whole.origin('approve')} sets approve to {whole.approve}"
            yield f"{asked}, but {ceilings.lock} holds it at {policy.approve}."
    pinned = pinned_servers(layers)
    for name, server in whole.mcp.items():
        if denial := ceilings.deny_server(name):
            yield f"An MCP server is left out, since {denial.reason}."
        elif pinned.get(name, server) != server:
            setter = next(layer for layer in reversed(in_order(layers)) if name in layer.mcp)
            yield f"Under {ceilings.mcp_servers[0]}, its own MCP server {name} is used, not that of {setter.name}."
    for rule in policy.rules:
        if (rule.verdict, rule.kind) == ("allow", "net") and hosts.names_exactly(rule):
            host, port = hosts.split(rule.pattern)
            ports = hosts.WEB_PORTS if port is None else [] if port == "*" else [int(port)]
            denials = [ceilings.deny_host(host.strip("[]"), each) for each in ports]
            if denials and denials[0] and all(denials):
                yield f"{rule.origin}: allow {rule.text} never applies, since {denials[0].reason}."


def left_open(layers: Sequence[Layer], policy: Policy) -> Iterator[str]:
    """Yields a sentence for each way round a ceiling that its author may not expect."""
    ceilings = policy.ceilings
    if ceilings.lock_allow and policy.max_mode == "auto":
        yield f"{ceilings.lock_allow}: lock_allow leaves --mode auto, which allows every command; add `max_mode: edit`."
    pinned = pinned_servers(layers)
    for listed in ceilings.mcp_servers:
        if loose := [name for name in listed.patterns if name not in pinned and name != "*"]:
            yield (
                f"{listed.origin}: mcp_servers: any policy may give its own program or address the name "
                f"{' or '.join(loose[:_MOST_NAMED])}; to fix what a name stands for, define it under `mcp` there."
            )
