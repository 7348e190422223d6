"""Makes layers from checked files and from logged data."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter, ValidationError

from agent_box.policies.ceilings import LISTS, ORGANISATION_KEYS
from agent_box.policies.decision import Rule, Verdict
from agent_box.policies.documents import Document
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import CAPS, Example, Layer, LayerKind
from agent_box.policies.placeholders import has_braced, in_sandbox
from agent_box.policies.rules import parse_call, parse_rule
from agent_box.policies.schema import OrganisationFile, PolicyFile, ServerKeys
from agent_box.policies.settings import McpServer
from agent_box.policies.spelling import quoted

_ONLY_ORGANISATION = (
    "only an organisation's policy may set this; move it to /etc/agent-box/policy.yaml "
    "or the file that AGENT_BOX_SYSTEM_POLICY names."
)
_ONLY_USER = "a policy can't choose the model or its address; use the flag, or your own agent-box/config.yaml."
# Released versions took these with no value, so such a file must still load.
_ONLY_WARNED = ("max_mode", "models", "audit_log", *(f"sandbox.{key}" for key in (*CAPS, "runtime")))
MISPLACED = {
    **dict.fromkeys(ORGANISATION_KEYS, _ONLY_ORGANISATION),
    **dict.fromkeys(("model", "base_url"), _ONLY_USER),
    **dict.fromkeys(("mcpservers", "servers"), "a policy has its MCP servers under `mcp`; call this key that."),
    "api_key": "a key is never read from a file; set the provider's variable or LLM_API_KEY.",
}


def read_rules(document: Document, verdict: Verdict, texts: list[str]) -> tuple[Rule, ...]:
    """Parses a file's `allow`, `ask` or `deny` list, giving each rule its line."""
    return tuple(parse_rule(text, verdict, document.where(verdict, n)) for n, text in enumerate(texts))


def server_of(keys: ServerKeys) -> McpServer:
    """Makes a server of an entry, with one spelling for each thing that has several."""
    if keys.url:
        return McpServer(url=keys.url, headers=keys.headers, type="sse" if keys.type == "sse" else "")
    command = (in_sandbox(keys.command[0]), *keys.command[1:])
    args = tuple(map(in_sandbox, keys.args))
    if not any(map(has_braced, args)):
        command, args = (*command, *args), ()
    env = {name: in_sandbox(value) for name, value in keys.env.items()}
    return McpServer(command, env, args, in_sandbox(keys.cwd))


def layer_of(document: Document, keys: PolicyFile, kind: LayerKind) -> Layer:
    """Makes a layer of the file's own keys, without what it extends."""
    sandbox = keys.sandbox.model_dump(exclude_defaults=True) if keys.sandbox else {}
    limits = keys.limits.model_dump(exclude_defaults=True) if keys.limits else {}
    places = [(key,) for key in ("mode", "approve") if getattr(keys, key)]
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
        mcp={name: server_of(server) for name, server in keys.mcp.items() if not server.disabled},
        after_edit=tuple(keys.hooks.after_edit if keys.hooks else ()),
        examples=tuple(examples),
        origins={".".join(place): document.where(*place) for place in [*places, *inner]},
    )
    if isinstance(keys, OrganisationFile):
        return _with_ceilings(layer, document, keys)
    return layer


def _with_ceilings(layer: Layer, document: Document, keys: OrganisationFile) -> Layer:
    notes = []
    # Elsewhere a key with no value counts as absent. Here that would lift a ceiling, as when its last item is removed.
    for place in _without_value(document.data or {}):
        key = ".".join(part.strip().lower() for part in place)
        if key in LISTS:
            raise document.error(place, "this has no value; write [] to allow none, or remove the key to allow any.")
        if key == "lock_allow":
            raise document.error(place, "this has no value; write true or false.")
        if key in _ONLY_WARNED or key.startswith("limits."):
            idle = document.error(place, "this has no value, so it has no effect; give it one, or remove the key.")
            notes.append(f"warning: {idle}")
    given = {key: getattr(keys, key) for key in ORGANISATION_KEYS if getattr(keys, key) is not None}
    values: dict[str, Any] = {key: tuple(value) if isinstance(value, list) else value for key, value in given.items()}
    origins = layer.origins | {key: document.where(key) for key in given}
    return replace(layer, origins=origins, notes=tuple(notes), **values)


def _without_value(data: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    """Yields the place of each key that has no value, at the top of a file or in a section."""
    for key, value in data.items():
        if value is None:
            yield (key,)
        elif isinstance(value, dict):
            yield from ((key, inner) for inner, each in value.items() if each is None)


def layer_from_json(data: Any) -> Layer:
    """Makes a layer from `Layer.to_json`'s data, checked as strictly as a file, since it may come from a bundle."""
    try:
        layer = TypeAdapter(Layer).validate_python(data)
        servers = {name: server.to_json() for name, server in layer.mcp.items()}
        keys = PolicyFile.model_validate({"sandbox": layer.sandbox, "limits": layer.limits, "mcp": servers})
    except ValidationError as error:
        first = error.errors()[0]
        key = quoted(".".join(map(str, first["loc"])))
        raise PolicyError(f"The recorded policy is damaged at {key} ({first['msg']}); use another copy.") from None
    for rule in layer.rules:
        parse_rule(rule.text, rule.verdict, "the recorded policy", extra_tools=(rule.pattern,))
    checked = layer_of(Document(layer.name, None, {}, {}), keys, layer.kind)
    return replace(layer, sandbox=checked.sandbox, limits=checked.limits, mcp=checked.mcp)
