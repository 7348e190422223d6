"""What is settled about a remote server before anything connects: its tokens, and whether it may be reached."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from agent_box.policies import hosts
from agent_box.policies.decision import Decision
from agent_box.policies.placeholders import variables
from agent_box.policies.policy import Policy
from agent_box.policies.servers import endpoint
from agent_box.runner.model.access import indirect_keys
from agent_box.runner.util import masking
from agent_box.runner.util.errors import UsageError


@dataclass(frozen=True)
class Remote:
    """How the host may reach one server."""

    host: str
    port: int
    decision: Decision = field(compare=False)  # a rule that has only moved to another line changes nothing
    allowed: bool
    private: bool  # whether it may be at a private or loopback address
    tokens: Mapping[str, str] = field(repr=False)  # by variable
    lack: str | None  # why its variables won't do, as a phrase that goes on from its name


def remote_for(name: str, policy: Policy, environ: Mapping[str, str], key_names: Collection[str]) -> Remote:
    """Settles how to reach one of the policy's servers. Raises `UsageError` if it would get a model's key."""
    server = policy.mcp[name]
    keys = masking.model_keys(environ, key_names) | indirect_keys(environ)
    for variable in server.received_variables:
        if what := masking.as_key(variable, environ, key_names, keys):
            raise UsageError(f"{variable} {what}, which goes only to its provider; take it out of mcp.{name}.")
    tokens = {each: value for each in server.received_variables if (value := environ.get(each, "").strip())}
    required = variables([server.url, *server.headers.values()], required=True)
    lack = None
    if unset := [each for each in required if each not in tokens]:
        lack = f"needs {', '.join(unset)}; set that where you run agent-box."
    elif unfit := [each for each, value in tokens.items() if not re.fullmatch(r"[ -~]+", value)]:
        lack = f"can't be sent {unfit[0]}, for a line break or a character that is not ASCII in it; correct it."
    host, port = endpoint(server.url)
    decision = _decide(name, policy, host, port)
    allowed = decision.verdict == "allow"
    private = bool(allowed and decision.rule and hosts.names_exactly(decision.rule))
    return Remote(host, port, decision, allowed, private, tokens, lack)


def _decide(name: str, policy: Policy, host: str, port: int) -> Decision:
    """Decides on a server's host. Its entry has been trusted, so it needs no rule and no question."""
    decision = policy.decide_host(host, port)
    if decision.verdict != "ask" and not decision.is_default:
        return decision
    return Decision("allow", f"the policy names it for the MCP server {name}")
