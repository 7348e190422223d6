"""The policies that a log has recorded."""

from collections.abc import Iterable

from agent_box.policies.layers import Layer, counted_rules, flatten
from agent_box.policies.policy import Policy
from agent_box.runner.log import events as ev


def recorded_layers(run: ev.RunStarted) -> list[Layer]:
    """Returns the layers of a recorded run's policy."""
    from agent_box.policies.reading import layer_from_json

    return [layer_from_json(layer) for layer in run.layers]


def recorded_rules(run: ev.RunStarted | None) -> Policy:
    """Returns a policy with a recorded run's rules, in a mode that denies nothing by itself."""
    return Policy("auto", counted_rules(recorded_layers(run)) if run else ())


def ever_included(events: Iterable[ev.Event]) -> list[tuple[str, ...]]:
    """Returns each list that `sandbox.include` has been."""
    runs = (event for event in events if isinstance(event, ev.RunStarted))
    lists = (tuple(flatten(recorded_layers(run)).sandbox.get("include", ())) for run in runs)
    return list(dict.fromkeys(filter(None, lists)))
