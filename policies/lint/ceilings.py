"""Says what the organisation's ceilings leave out of the later layers, and what they leave open."""

from collections.abc import Iterator, Sequence

from agent_box.policies import hosts
from agent_box.policies.ceilings import Ceilings
from agent_box.policies.decision import Decision
from agent_box.policies.layers import Layer, flatten, in_order, pinned_servers
from agent_box.policies.policy import Policy
from agent_box.policies.servers import endpoint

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
    if ceilings.hosts:
        yield from _beyond_hosts(layers, policy)


def unreachable_servers(policy: Policy) -> Iterator[str]:
    """Yields a sentence for each remote MCP server outside `hosts`. A session says so itself, when it connects."""
    for name, server in policy.mcp.items():
        if server.url and not policy.ceilings.deny_server(name):
            host, port = endpoint(server.url)
            if denial := policy.ceilings.deny_host(host, port):
                address = hosts.pattern_for(host, port)
                yield f"The MCP server {name} can't be reached at {address}, since {denial.reason}."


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


def _beyond_hosts(layers: Sequence[Layer], policy: Policy) -> Iterator[str]:
    ceilings = policy.ceilings
    for rule in policy.rules:
        if rule.verdict == "allow" and rule.kind in ("net", "install"):
            denial = _denial_of_all(rule.pattern, ceilings) if rule.kind == "net" else ceilings.deny_builds()
            if denial:
                yield f"{rule.origin}: allow {rule.text} never applies, since {denial.reason}."
    for layer in layers:
        for pattern in layer.sandbox.get("setup_hosts", ()):
            if denial := _denial_of_all(pattern, ceilings):
                yield f"{layer.origin('sandbox.setup_hosts')}: set-up can't reach {pattern}, since {denial.reason}."


def _denial_of_all(pattern: str, ceilings: Ceilings) -> Decision | None:
    """Returns a denial if `hosts` allows none of the connections that `HOST[:PORT]` covers.

    Where patterns overlap, the narrowest lies within the others, so it is enough to try the hosts and ports they name.
    """
    host, port = hosts.split(hosts.check_pattern(pattern))
    names = [host]
    ports = {int(port)} if port and port != "*" else set(hosts.WEB_PORTS)
    if host.startswith("*") or port == "*":
        listed = [hosts.split(hosts.check_pattern(one)) for each in ceilings.hosts for one in each.patterns]
        if host.startswith("*"):
            names += [name for name, _ in listed if name.endswith(host[1:])]
        if port == "*":
            ports |= {int(each) for _, each in listed if each and each != "*"}
    denials = [ceilings.deny_host(name.strip("[]"), each) for name in names for each in ports]
    return denials[0] if all(denials) else None
