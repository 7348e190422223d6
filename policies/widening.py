"""What in a layer would let an agent do more than the layers beneath it do."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from agent_box.policies.decision import MODES
from agent_box.policies.layers import CAPS, Layer, flatten
from agent_box.policies.settings import Limits, SandboxSettings


def widenings(layer: Layer, below: Sequence[Layer]) -> list[str]:
    """One line, `key: value`, for each key that needs trust. The value is JSON."""
    return [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in _widened(layer, flatten(below))]


def _widened(layer: Layer, below: Layer) -> Iterator[tuple[str, Any]]:
    if layer.mode and MODES.index(layer.mode) > MODES.index(below.mode or "ask"):
        yield "mode", layer.mode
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
    for name, server in layer.mcp.items():
        yield f"mcp.{name}", {part: each for part, each in asdict(server).items() if each}
