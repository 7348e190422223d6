"""Makes layers from checked files and from logged data."""

from dataclasses import asdict, replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from agent_box.policies.decision import Rule, Verdict
from agent_box.policies.documents import Document
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Example, Layer, LayerKind
from agent_box.policies.rules import parse_call, parse_rule
from agent_box.policies.schema import OrganisationFile, PolicyFile
from agent_box.policies.settings import McpServer
from agent_box.policies.spelling import quoted

_ONLY_ORGANISATION = (
    "only an organisation's policy may set this; move it to /etc/agent-box/policy.yaml "
    "or the file that AGENT_BOX_SYSTEM_POLICY names."
)
_ONLY_USER = "a policy can't choose the model or its address; use the flag, or your own agent-box/config.yaml."
MISPLACED = {
    **dict.fromkeys(("max_mode", "models", "audit_log"), _ONLY_ORGANISATION),
    **dict.fromkeys(("model", "base_url"), _ONLY_USER),
    "api_key": "a key is never read from a file; set the provider's variable or LLM_API_KEY.",
}


def read_rules(document: Document, verdict: Verdict, texts: list[str]) -> tuple[Rule, ...]:
    """Parses a file's `allow`, `ask` or `deny` list, giving each rule its line."""
    return tuple(parse_rule(text, verdict, document.where(verdict, n)) for n, text in enumerate(texts))


def layer_of(document: Document, keys: PolicyFile, kind: LayerKind) -> Layer:
    """Makes a layer of the file's own keys, without what it extends."""
    sandbox = keys.sandbox.model_dump(exclude_defaults=True) if keys.sandbox else {}
    limits = keys.limits.model_dump(exclude_defaults=True) if keys.limits else {}
    places = [(key,) for key in ("mode", "approve", "max_mode", "models") if getattr(keys, key, None)]
    inner = [*(("sandbox", key) for key in sandbox), *(("limits", key) for key in limits)]
    examples = []
    for n, example in enumerate(keys.examples):
        origin = document.where("examples", n)
        examples.append(Example(*parse_call(example.call, origin), example.expect, origin))
    layer = Layer(
        kind,
        document.name,
        mode=keys.mode,
        approve=keys.approve,
        rules=(
            *read_rules(document, "allow", keys.allow),
            *read_rules(document, "ask", keys.ask),
            *read_rules(document, "deny", keys.deny),
        ),
        sandbox=sandbox,
        limits=limits,
        mcp={name: McpServer(tuple(server.command), server.env) for name, server in keys.mcp.items()},
        after_edit=tuple(keys.hooks.after_edit if keys.hooks else ()),
        examples=tuple(examples),
        origins={".".join(place): document.where(*place) for place in [*places, *inner]},
    )
    if isinstance(keys, OrganisationFile):
        return replace(layer, max_mode=keys.max_mode, models=tuple(keys.models or ()), audit_log=keys.audit_log)
    return layer


def layer_from_json(data: Any) -> Layer:
    """Makes a layer from `Layer.to_json`'s data, checked as strictly as a file, since it may come from a bundle."""
    try:
        layer = TypeAdapter(Layer).validate_python(data)
        servers = {name: asdict(server) for name, server in layer.mcp.items()}
        keys = PolicyFile.model_validate({"sandbox": layer.sandbox, "limits": layer.limits, "mcp": servers})
    except ValidationError as error:
        first = error.errors()[0]
        key = quoted(".".join(map(str, first["loc"])))
        raise PolicyError(f"The recorded policy is damaged at {key} ({first['msg']}); use another copy.") from None
    for rule in layer.rules:
        parse_rule(rule.text, rule.verdict, "the recorded policy", extra_tools=(rule.pattern,))
    checked = layer_of(Document(layer.name, None, {}, {}), keys, layer.kind)
    return replace(layer, sandbox=checked.sandbox, limits=checked.limits)
