"""`policy show`: the settings in force, each with its source."""

import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from agent_box.policies.ceilings import ORGANISATION_KEYS
from agent_box.policies.decision import STRICTEST_FIRST
from agent_box.policies.layers import Layer
from agent_box.runner.config.differences import settings_of
from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.util.safe_text import emit, on_one_line

_Row = tuple[str, str]  # a line, and the source of its value
_WIDEST = 60  # at which the sources line up
_DEFAULT = "the default"


class _Sources:
    """Finds the layer that a setting came from, by a key such as `sandbox.memory`."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self.layers = [(layer, dict(settings_of(layer)) | {"hooks.after_edit": layer.after_edit}) for layer in layers]

    def of_value(self, key: str, value: Any) -> str:
        """Names the last layer that has this value."""
        setters = (layer for layer, values in reversed(self.layers) if values.get(key) == value)
        return next((layer.origin(key) for layer in setters), _DEFAULT)

    def of_item(self, key: str, item: Any) -> str:
        """Names the first layer that has this item of a list, or this name and value of a mapping."""
        for layer, values in self.layers:
            given = values.get(key, ())
            if item in (given.items() if isinstance(given, dict) else given):
                return layer.origin(key)
        return _DEFAULT


def run_show(loaded: LoadedPolicy) -> None:
    """Prints the merged policy, each value with its source."""
    rows = [(on_one_line(text), on_one_line(source)) for text, source in _rows(loaded)]
    width = min(max(len(text) for text, _ in rows), _WIDEST)
    for text, source in rows:
        emit(f"{text:{width}}  # {source}" if source else text, sys.stdout)


def _rows(loaded: LoadedPolicy) -> Iterator[_Row]:
    policy = loaded.policy
    sources = _Sources(loaded.layers)
    asked = next((layer.mode for layer in reversed(loaded.layers) if layer.mode), None)
    if asked == policy.mode:
        yield f"mode: {policy.mode}", sources.of_value("mode", policy.mode)
    else:
        yield f"mode: {policy.mode}", sources.of_value("max_mode", policy.max_mode)
    yield f"approve: {policy.approve}", sources.of_value("approve", policy.approve)
    for layer, values in sources.layers:
        for key in ORGANISATION_KEYS:
            if key in values:
                yield f"{key}: {_written(values[key])}", layer.origin(key)
    for verdict in STRICTEST_FIRST:
        if rules := [rule for rule in policy.rules if rule.verdict == verdict]:
            yield f"{verdict}:", ""
            yield from ((f"  - {_written(rule.text)}", rule.origin) for rule in rules)
    sections = {
        "sandbox": {key: value for key, value in asdict(policy.sandbox).items() if key != "hidden"},
        "limits": asdict(policy.limits),
        "hooks": {"after_edit": policy.after_edit},
        "mcp": {name: server.to_json() for name, server in policy.mcp.items() if not policy.ceilings.deny_server(name)},
    }
    for section, values in sections.items():
        if any(values.values()):
            yield f"{section}:", ""
            yield from _section_rows(section, values, sources)


def _section_rows(section: str, values: dict[str, Any], sources: _Sources) -> Iterator[_Row]:
    for name, value in values.items():
        key = f"{section}.{name}"
        if not value:
            continue
        if isinstance(value, tuple):
            yield f"  {name}:", ""
            yield from ((f"    - {_written(each)}", sources.of_item(key, each)) for each in value)
        elif isinstance(value, dict) and section == "sandbox":
            yield f"  {name}:", ""
            yield from ((f"    {k}: {_written(v)}", sources.of_item(key, (k, v))) for k, v in value.items())
        else:
            yield f"  {name}: {_written(value)}", sources.of_value(key, value)


def _written(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
