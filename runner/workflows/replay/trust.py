"""Vets a bundle's settings, which may be a stranger's: what tightens applies, and what widens needs approval."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from agent_box.policies.decision import MODES
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer, flatten
from agent_box.policies.reading import layer_from_json
from agent_box.policies.widening import Widening, widened_keys, widenings
from agent_box.runner.api.resolve import policy_request
from agent_box.runner.config.policy import PolicyRequest, inspect_policy, own_layers
from agent_box.runner.config.settings import Settings
from agent_box.runner.config.trust import is_trusted, record_trust, trust_command
from agent_box.runner.log import events as ev
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.workspace.source import Source


def vetted(
    events: Sequence[ev.Event],
    path: Path,
    digest: str,
    settings: Settings,
    source: Source,
    home: Home,
    confirm: Callable[[str], bool] | None,
) -> list[ev.Event]:
    """Returns the events, with each run's settings made safe to take as recorded.

    None of its model's settings is kept.
    """
    request = policy_request(settings, source)
    own = own_layers(source)
    below = inspect_policy(replace(request, replaying=True), home, recorded=own).layers
    widened: dict[Widening, None] = {}
    result: list[ev.Event] = []
    for event in events:
        if isinstance(event, ev.RunStarted):
            layer = _as_one_layer(event, path, request)
            if layer.mode and MODES.index(layer.mode) > MODES.index(flatten(below).mode or "ask"):
                raise PolicyError(f"{path} was recorded in {layer.mode} mode; pass --mode {layer.mode} to allow that.")
            widened |= dict.fromkeys(widenings(_beyond(layer, flatten(below)), below))
            layers = [each.to_json() for each in (*own, layer)]
            event = replace(event, layers=layers, settings={})
        result.append(event)
    widened |= dict.fromkeys(_approvals(events))
    if request.mode not in ("auto", "read-only"):
        widened |= dict.fromkeys(_commands(events))
    if widened and not is_trusted(home, source, f"bundle {digest}", {"bundle": digest}):
        _ask(path, source, list(widened), confirm)
        trust_bundle(home, source, digest)
    return result


def trust_bundle(home: Home, source: Source, digest: str) -> None:
    """Records that the user trusts this bundle in this repo."""
    record_trust(home, source, f"bundle {digest}", {"bundle": digest})


def bundle_widenings(events: Sequence[ev.Event], path: Path, source: Source) -> list[Widening]:
    """Lists what a bundle widens. The mode is left out, since only --mode can grant it."""
    request = PolicyRequest(source, mode="read-only")
    own = own_layers(source)
    layers = [_as_one_layer(event, path, request) for event in events if isinstance(event, ev.RunStarted)]
    return [
        *dict.fromkeys(each for layer in layers for each in widenings(layer, own)),
        *_approvals(events),
        *_commands(events),
    ]


def _commands(events: Sequence[ev.Event]) -> list[Widening]:
    """Returns the recorded commands as a widening.

    Checks and a task's steps run without a question, which only some modes grant to commands anyway.
    """
    commands = dict.fromkeys(event.command for event in events if isinstance(event, ev.CommandStarted))
    return [Widening("commands", list(commands))] if commands else []


def _approvals(events: Sequence[ev.Event]) -> list[Widening]:
    """Returns the recorded approvals as a widening.

    A replay answers questions as the recording did, so a stranger's yes does the work of an allow rule.
    """
    calls = dict.fromkeys(
        f"{event.tool}({event.target})" + (", always" if event.saved else ", and the like" if event.granted else "")
        for event in events
        if isinstance(event, ev.Decided) and event.answer == "yes"
    )
    return [Widening("approvals", list(calls))] if calls else []


def _as_one_layer(run: ev.RunStarted, path: Path, request: PolicyRequest) -> Layer:
    """Flattens a run's recorded layers into one.

    Whatever kind each recorded layer claims to be, here it counts as a stranger's. Flags replace their part.
    """
    layers = [layer_from_json(layer) for layer in run.layers]
    replaced = request.files or request.ref is not None
    whole = flatten([layer for layer in layers if not (replaced and layer.kind == "project")])
    dropped = ("image", "dockerfile") if request.image else ()
    sandbox = {key: value for key, value in whole.sandbox.items() if key not in dropped}
    limits = {key: value for key, value in whole.limits.items() if key not in request.limits}
    # A kind that neither --policy nor a resume replaces, and that today's flags come after.
    return Layer(
        kind="user",
        name=str(path),
        mode=None if request.mode else whole.mode,
        approve=None if request.approve else whole.approve,
        rules=whole.rules,
        sandbox=sandbox,
        limits=limits,
        mcp=whole.mcp,
        after_edit=whole.after_edit,
    )


def _beyond(layer: Layer, granted: Layer) -> Layer:
    """Returns a layer without what the user's own flags, config or --policy say as well."""
    rules = {(rule.verdict, rule.text) for rule in granted.rules}
    return replace(
        layer,
        rules=tuple(rule for rule in layer.rules if (rule.verdict, rule.text) not in rules),
        sandbox={key: value for key, value in layer.sandbox.items() if granted.sandbox.get(key) != value},
        after_edit=tuple(hook for hook in layer.after_edit if hook not in granted.after_edit),
    )


def _ask(path: Path, source: Source, widened: list[Widening], confirm: Callable[[str], bool] | None) -> None:
    keys = widened_keys(widened)
    summary = on_one_line(f"The policy in {path} widens what the agent may do ({keys}) and is not trusted")
    details = [on_one_line(f"  {each}") for each in widened]
    if confirm is None or not confirm("\n".join([f"{summary}:", *details])):
        raise PolicyError(
            f"{summary}; if you trust its source, run `{trust_command(source)} {shlex.quote(str(path))}`."
        )
