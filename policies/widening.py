"""What in a layer would let an agent do more than the layers beneath it do."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from agent_box.policies.decision import MODES
from agent_box.policies.layers import CAPS, Layer, flatten
from agent_box.policies.settings import Limits, SandboxSettings


@dataclass(frozen=True)
class Widening:
    """One setting that lets the agent do more, and so needs the user's trust. It prints as `key: value`."""

    key: str  # such as `allow` or `sandbox.setup`
    value: Any = field(hash=False)  # a JSON value, so possibly a list or a dict

    def __str__(self) -> str:
        return f"{self.key}: {json.dumps(self.value, ensure_ascii=False)}"


def widenings(layer: Layer, below: Sequence[Layer]) -> list[Widening]:
    """Lists the settings in `layer` that allow more than the layers `below` it do."""
    return [Widening(key, value) for key, value in _widened(layer, flatten(below))]


def widened_keys(widened: Iterable[Widening]) -> str:
    """Lists the keys for a message, each once: `mode, allow`."""
    return ", ".join(dict.fromkeys(each.key for each in widened))


def _widened(layer: Layer, below: Layer) -> Iterator[tuple[str, Any]]:
    if layer.mode and MODES.index(layer.mode) > MODES.index(below.mode or "ask"):
        yield "mode", layer.mode
    if layer.approve == "effects" and below.approve != "effects":
        yield "approve", layer.approve
    if allowed := [rule.text for rule in layer.rules if rule.verdict == "allow"]:
        yield "allow", allowed
    caps = asdict(SandboxSettings()) | below.sandbox
    for key, value in layer.sandbox.items():
        if key not in CAPS or value > caps[key]:
            yield f"sandbox.{key}", value
    limits = asdict(Limits()) | below.limits
    for key, value in layer.limits.items():
        if limits[key] is not None and value > limits[key]:
            yield f"limits.{key}", value
    if layer.after_edit:
        yield "hooks.after_edit", list(layer.after_edit)
    for name, server in layer.mcp.items():
        destination = {"url": server.url, "receives": server.received_variables} if server.url else {}
        yield f"mcp.{name}", destination | server.to_json()
