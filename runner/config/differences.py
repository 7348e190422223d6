"""Words how two policies differ in effect."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from agent_box.policies.decision import Rule
from agent_box.policies.layers import Layer, flatten

_NOT_SETTINGS = ("kind", "name", "rules", "examples", "origins", "pins", "notes")


def differences(before: Sequence[Layer], after: Sequence[Layer], *, whole: bool = False) -> list[str]:
    """Lists how two sets of layers differ, as phrases such as `added deny bash(rm *)`.

    With `whole`, the phrases give long values too, and what each was before.
    """
    old = flatten(before)
    new = flatten(after)
    old_rules = dict.fromkeys(map(written, old.rules))
    new_rules = dict.fromkeys(map(written, new.rules))
    old_values = dict(settings_of(old))
    new_values = dict(settings_of(new))
    found = [f"added {rule}" for rule in new_rules if rule not in old_rules]
    found += [f"removed {rule}" for rule in old_rules if rule not in new_rules]
    for key in old_values | new_values:
        was, now = old_values.get(key), new_values.get(key)
        if was != now:
            found += _whole_change(key, was, now) if whole else [_brief_change(key, now)]
    return found


def written(rule: Rule) -> str:
    """Returns a rule with its verdict, and without its place."""
    return f"{rule.verdict} {rule.text}"


def settings_of(layer: Layer) -> Iterator[tuple[str, Any]]:
    """Yields all that a layer sets besides rules, by keys such as `sandbox.memory`."""
    for key, value in layer.to_json().items():
        if key in _NOT_SETTINGS:
            continue
        if isinstance(value, dict):
            yield from ((f"{key}.{name}", each) for name, each in value.items())
        else:
            yield key, value


def _brief_change(key: str, value: Any) -> str:
    if value is None:
        return f"removed {key}"
    return f"set {key} to {value}" if isinstance(value, str | int | float) else f"changed {key}"


def _whole_change(key: str, was: Any, now: Any) -> list[str]:
    if all(isinstance(each, list | tuple | None) for each in (was, now)):
        added = [f"added {key}: {_as_json(item)}" for item in now or () if item not in (was or ())]
        removed = [f"removed {key}: {_as_json(item)}" for item in was or () if item not in (now or ())]
        if added or removed:
            return [*added, *removed]
    if now is None:
        return [f"removed {key}: {_as_json(was)}"]
    if was is None:
        return [f"added {key}: {_as_json(now)}"]
    return [f"changed {key} from {_as_json(was)} to {_as_json(now)}"]


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
