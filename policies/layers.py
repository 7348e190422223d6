"""The layers of a policy, and how they add up."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from agent_box.policies.aliases import nested
from agent_box.policies.ceilings import LISTS, AllowList, Ceilings
from agent_box.policies.decision import MODES, Approve, Mode, Rule, RuleKind, Verdict
from agent_box.policies.errors import PolicyError
from agent_box.policies.policy import Policy
from agent_box.policies.ports import port_clash
from agent_box.policies.settings import Limits, McpServer, SandboxSettings
from agent_box.policies.variants import hidden_patterns

LayerKind = Literal["preset", "user", "saved", "project", "flags", "organisation"]
# The organisation's single values are defaults, so they come early. Its ceilings are applied last.
ORDER: tuple[LayerKind, ...] = ("preset", "organisation", "user", "saved", "project", "flags")
CAPS = ("memory", "cpus", "pids")


@dataclass(frozen=True)
class Example:
    """A call from a policy's `examples`, with the verdict that it must get."""

    kind: RuleKind
    target: str
    expect: Verdict
    origin: str


@dataclass(frozen=True)
class Layer:
    """One file with all that it extends, or one command's flags. It holds only what was set."""

    kind: LayerKind
    name: str
    mode: Mode | None = None
    rules: tuple[Rule, ...] = ()
    sandbox: dict[str, Any] = field(default_factory=dict)  # JSON values, by the names in `SandboxSettings`
    limits: dict[str, int | float] = field(default_factory=dict)
    mcp: dict[str, McpServer] = field(default_factory=dict)
    after_edit: tuple[str, ...] = ()
    approve: Approve | None = None
    examples: tuple[Example, ...] = ()
    max_mode: Mode | None = None
    models: tuple[str, ...] = ()
    audit_log: str | None = None
    hosts: tuple[str, ...] | None = None  # for these three, None allows anything, and an empty list nothing
    images: tuple[str, ...] | None = None
    mcp_servers: tuple[str, ...] | None = None
    lock_allow: bool | None = None
    origins: dict[str, str] = field(default_factory=dict)  # `file:line` by key, such as `sandbox.memory`
    pins: dict[str, str] = field(default_factory=dict)  # for a repo's own policy, the digest of each trusted file
    meanings: dict[str, str] = field(default_factory=dict)  # for some of those, a digest without comments; not logged
    notes: tuple[str, ...] = ()  # for the user, on what has no effect in it or in a file that it names

    def origin(self, key: str) -> str:
        """Returns where a key was set: its `file:line`, or else the layer's name."""
        return self.origins.get(key, self.name)

    def to_json(self) -> dict[str, Any]:
        """Returns the fields that are set, as JSON values for the log."""
        fields = asdict(self) | {"mcp": {name: server.to_json() for name, server in self.mcp.items()}}
        del fields["meanings"]
        return {key: value for key, value in fields.items() if value or (key in LISTS and value is not None)}


# The same as presets/default.yaml, so that a run with no policy file loads no parser.
DEFAULT = Layer("preset", "the preset default", mode="ask")


def combine(layers: Sequence[Layer]) -> Policy:
    """Adds the layers up to one policy, and applies the organisation's ceilings."""
    whole = flatten(layers)
    organisations = _organisations(layers)
    values = {"sandbox": dict(whole.sandbox), "limits": dict(whole.limits)}
    for section, key, held, _ in _overruled(whole, organisations):
        values[section][key] = held
    sandbox: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in values["sandbox"].items()}
    if pair := nested(sandbox.get("workspace_aliases", ())):
        origin = whole.origin("sandbox.workspace_aliases")
        raise PolicyError(f"{origin}: sandbox.workspace_aliases: {pair[0]} holds {pair[1]}; keep one of them.")
    if clash := port_clash({name: keys.get("ready") for name, keys in sandbox.get("services", {}).items()}):
        raise PolicyError(f"{whole.origin('sandbox.services')}: sandbox.services: {clash}")
    return Policy(
        mode=_mode(layers),
        rules=counted_rules(layers),
        sandbox=SandboxSettings(**sandbox, hidden=hidden_patterns(whole.rules)),
        limits=Limits(**values["limits"]),
        mcp=whole.mcp | pinned_servers(layers),
        after_edit=whole.after_edit,
        approve=_approve(layers),
        max_mode=max_mode_of(layers),
        ceilings=ceilings_of(layers),
    )


def flatten(layers: Sequence[Layer]) -> Layer:
    """Stacks all layers into one, without applying the organisation's ceilings."""
    whole = Layer("preset", "")
    for layer in in_order(layers):
        whole = stack(whole, layer)
    return whole


def in_order(layers: Sequence[Layer]) -> list[Layer]:
    """Sorts layers from the lowest to the highest."""
    return sorted(layers, key=lambda layer: ORDER.index(layer.kind))


def stack(lower: Layer, upper: Layer) -> Layer:
    """Lays one layer over another. Rules and lists add up; for a single value, the upper layer wins."""
    return replace(
        upper,
        mode=upper.mode or lower.mode,
        approve=upper.approve or lower.approve,
        rules=tuple(dict.fromkeys(lower.rules + upper.rules)),
        sandbox=_stack_sandbox(lower.sandbox, upper.sandbox),
        limits=lower.limits | upper.limits,
        mcp=lower.mcp | upper.mcp,
        after_edit=tuple(dict.fromkeys(lower.after_edit + upper.after_edit)),
        examples=lower.examples + upper.examples,
        max_mode=upper.max_mode or lower.max_mode,
        models=tuple(dict.fromkeys(lower.models + upper.models)),
        audit_log=upper.audit_log or lower.audit_log,
        hosts=_joined(lower.hosts, upper.hosts),
        images=_joined(lower.images, upper.images),
        mcp_servers=_joined(lower.mcp_servers, upper.mcp_servers),
        lock_allow=lower.lock_allow if upper.lock_allow is None else upper.lock_allow,
        origins=lower.origins | upper.origins,
        pins=lower.pins | upper.pins,
        notes=lower.notes + upper.notes,
    )


def audit_logs(layers: Sequence[Layer]) -> list[str]:
    """Lists the audit logs that the organisation's layers name."""
    return list(dict.fromkeys(layer.audit_log for layer in _organisations(layers) if layer.audit_log))


def ceilings_of(layers: Sequence[Layer]) -> Ceilings:
    """Returns the lists and the lock that the organisation's layers set."""
    organisations = _organisations(layers)

    def lists(key: str) -> tuple[AllowList, ...]:
        setters = (layer for layer in organisations if getattr(layer, key) is not None)
        return tuple(AllowList(key, getattr(layer, key), layer.origin(key)) for layer in setters)

    lock = next((layer.origin("lock_allow") for layer in organisations if layer.lock_allow), None)
    return Ceilings(lists("hosts"), lists("images"), lists("mcp_servers"), lock)


def max_mode_of(layers: Sequence[Layer]) -> Mode:
    """Returns the freest mode that the organisation's layers allow."""
    return MODES[_ceiling(layers)[0]]


def counted_rules(layers: Sequence[Layer]) -> tuple[Rule, ...]:
    """Returns the layers' rules, without the allow rules that `lock_allow` leaves out."""
    may_allow = {rule for layer in _up_to_lock(layers) for rule in layer.rules}
    return tuple(rule for rule in flatten(layers).rules if rule.verdict != "allow" or rule in may_allow)


def pinned_servers(layers: Sequence[Layer]) -> dict[str, McpServer]:
    """Returns the organisation's own MCP servers if it lists names, since no later layer may then take theirs."""
    organisations = _organisations(layers)
    if all(layer.mcp_servers is None for layer in organisations):
        return {}
    return {name: server for layer in reversed(organisations) for name, server in layer.mcp.items()}


def overruled(layers: Sequence[Layer]) -> list[str]:
    """Returns a sentence for each value that the organisation's policy holds against a later layer."""
    whole = flatten(layers)
    return [
        f"{whole.origin(f'{section}.{key}')} sets {section}.{key} to {getattr(whole, section)[key]}, "
        f"but the organisation's policy ({origin}) holds it at {held}."
        for section, key, held, origin in _overruled(whole, _organisations(layers))
    ]


def _organisations(layers: Sequence[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.kind == "organisation"]


def _up_to_lock(layers: Sequence[Layer]) -> list[Layer]:
    """Returns the layers up to the first that sets `lock_allow`, or all of them.

    So the file that a variable names adds nothing to what the system's file has locked.
    """
    ordered = in_order(layers)
    locks = (n for n, layer in enumerate(ordered) if layer.kind == "organisation" and layer.lock_allow)
    return ordered[: next(locks, len(ordered)) + 1]


def _joined(lower: tuple[str, ...] | None, upper: tuple[str, ...] | None) -> tuple[str, ...] | None:
    return lower if upper is None else tuple(dict.fromkeys((lower or ()) + upper))


def _stack_sandbox(lower: dict[str, Any], upper: dict[str, Any]) -> dict[str, Any]:
    result = dict(lower)
    if "image" in upper or "dockerfile" in upper:  # two ways to give one value
        result.pop("image", None)
        if result.pop("dockerfile", None):  # its context, arguments and target go with it
            result.pop("build_context", None)
            result.pop("build_args", None)
            result.pop("build_target", None)
    for key, value in upper.items():
        if isinstance(value, list):
            earlier = set(lower.get(key, ()))
            value = [*lower.get(key, ()), *(item for item in value if item not in earlier)]
        elif isinstance(value, dict):
            value = result.get(key, {}) | value
        result[key] = value
    return result


def _overruled(whole: Layer, organisations: Sequence[Layer]) -> Iterator[tuple[str, str, Any, str]]:
    """Yields each value that the organisation overrules: its section, its key, the value that holds, and its origin."""
    keys = [("sandbox", key) for key in (*CAPS, "runtime")] + [("limits", key) for key in whole.limits]
    for section, key in keys:
        set_by = [
            (getattr(layer, section)[key], layer.origin(f"{section}.{key}"))
            for layer in organisations
            if key in getattr(layer, section)
        ]
        if not set_by:
            continue
        held, origin = min(set_by)
        other, other_origin = max(set_by)
        if key == "runtime" and held != other:
            raise PolicyError(
                f"{other_origin}: sandbox.runtime: {other} conflicts with {held} in {origin}; "
                "make the organisation's policies agree."
            )
        asked = getattr(whole, section)[key]
        if asked != held and (key == "runtime" or asked > held):
            yield section, key, held, origin


def _ceiling(layers: Sequence[Layer]) -> tuple[int, str]:
    """Returns the place in `MODES` of the freest mode that the organisation allows, and where it says so."""
    ceilings = [
        (MODES.index(each.max_mode), each.origin("max_mode")) for each in _organisations(layers) if each.max_mode
    ]
    return min(ceilings, default=(len(MODES) - 1, ""))


def _approve(layers: Sequence[Layer]) -> Approve:
    counted = flatten(_up_to_lock(layers))
    rank, origin = _ceiling(layers)
    if counted.approve == "effects" and MODES[rank] != "auto" and flatten(layers).mode != "read-only":
        raise PolicyError(
            f"{counted.origin('approve')}: approving effects runs commands unasked, like auto mode, and the "
            f"organisation's max_mode is {MODES[rank]} ({origin}); use --approve commands."
        )
    return counted.approve or "commands"


def _mode(layers: Sequence[Layer]) -> Mode:
    chooser = next((layer for layer in reversed(in_order(layers)) if layer.mode), DEFAULT)
    mode = chooser.mode or "ask"
    rank, origin = _ceiling(layers)
    if MODES.index(mode) <= rank:
        return mode
    if chooser.kind in ("preset", "organisation"):
        return MODES[rank]
    raise PolicyError(
        f"{chooser.origin('mode')}: the mode {mode} is freer than the organisation's max_mode, "
        f"which is {MODES[rank]} ({origin}); use --mode {MODES[rank]}."
    )
