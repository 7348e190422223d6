"""`policy show`: the settings in force, each with its source."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from agent_box.policies.ceilings import ORGANISATION_KEYS
from agent_box.policies.decision import STRICTEST_FIRST
from agent_box.policies.layers import Layer
from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.util.safe_text import emit, on_one_line

_WIDEST = 60  # at which the sources line up
_DEFAULT = "the default"


def run_show(loaded: LoadedPolicy) -> None:
    """Prints the merged policy, each value with its source."""
    rows = [(on_one_line(text), on_one_line(source)) for text, source in _rows(loaded)]
    width = min(max(len(text) for text, _ in rows), _WIDEST)
    for text, source in rows:
        emit(f"{text:{width}}  # {source}" if source else text, sys.stdout)


def _rows(loaded: LoadedPolicy) -> Iterator[tuple[str, str]]:
    policy = loaded.policy
    layers = [(layer, _values(layer)) for layer in loaded.layers]

    def source(key: str, value: Any, *, item: bool = False) -> str:
        """Names the last layer that has this value, or the first that has this item of a list or a mapping."""
        for layer, values in layers if item else reversed(layers):
            given = values.get(key)
            if value in list(given.items() if isinstance(given, dict) else given or ()) if item else given == value:
                return layer.origin(key)
        return _DEFAULT

    ceiling = source("max_mode", policy.max_mode)
    asked = next((layer.mode for layer in reversed(loaded.layers) if layer.mode), None)
    yield f"mode: {policy.mode}", source("mode", policy.mode) if asked == policy.mode else ceiling
    yield f"approve: {policy.approve}", source("approve", policy.approve)
    for layer, values in layers:
        for key in ORGANISATION_KEYS:
            if key in values:
                yield f"{key}: {_written(values[key])}", layer.origin(key)
    for verdict in STRICTEST_FIRST:
        rules = [rule for rule in policy.rules if rule.verdict == verdict]
        yield from [(f"{verdict}:", "")] * bool(rules)
        yield from ((f"  - {_written(rule.text)}", rule.origin) for rule in rules)
    sections = {
        "sandbox": {key: value for key, value in asdict(policy.sandbox).items() if key != "hidden"},
        "limits": asdict(policy.limits),
        "hooks": {"after_edit": policy.after_edit},
        "mcp": {name: server.to_json() for name, server in policy.mcp.items() if not policy.ceilings.deny_server(name)},
    }
    for section, values in sections.items():
        yield from [(f"{section}:", "")] * any(values.values())
        for name, value in values.items():
            key = f"{section}.{name}"
            if value and isinstance(value, tuple):
                yield f"  {name}:", ""
                yield from ((f"    - {_written(each)}", source(key, each, item=True)) for each in value)
            elif value and isinstance(value, dict) and section == "sandbox":
                yield f"  {name}:", ""
                yield from ((f"    {k}: {_written(v)}", source(key, (k, v), item=True)) for k, v in value.items())
            elif value:
                yield f"  {name}: {_written(value)}", source(key, value)


def _values(layer: Layer) -> dict[str, Any]:
    """Returns what a layer sets, by keys such as `sandbox.memory`."""
    values = layer.to_json()
    inner = {
        f"{each}.{key}": value for each in ("sandbox", "limits", "mcp") for key, value in values.get(each, {}).items()
    }
    return values | inner | {"hooks.after_edit": layer.after_edit}


def _written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
