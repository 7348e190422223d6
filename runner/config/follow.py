"""Moves a session's policy towards the repo's: what tightens at once, and what widens once it is trusted."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from math import inf
from typing import Any

from agent_box.policies.decision import MODES, Rule
from agent_box.policies.layers import CAPS, Layer, flatten
from agent_box.policies.settings import Limits, SandboxSettings
from agent_box.runner.config.devcontainer.finding import is_devcontainer, names_an_image
from agent_box.runner.config.devcontainer.layer import Placement, trusted_devcontainer
from agent_box.runner.config.differences import differences, settings_of, written
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.config.inputs import Inputs
from agent_box.runner.config.project import POLICY_PATH, named_files, pin_name, project_layers
from agent_box.runner.config.trust import folders_from_top, is_trusted, meanings_of, pins_of, record_path, trust_command
from agent_box.runner.util.home import Home
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.source import Source

_NAMED_CHANGES = 20
_FORMER = "this session's former policy"
# Lists of what the host gives. Each item can be taken back alone.
_GRANTS = ("include", "pass_env", "setup_env", "setup_hosts", "ports")


@dataclass(frozen=True)
class Followed:
    """The project's layers that a session goes on under, and the differences from the repo's that wait for trust."""

    layers: list[Layer]
    waiting: list[str]


def is_from_working_tree(recorded: Sequence[Layer]) -> bool:
    """Says whether layers were loaded without --policy and --policy-ref, for a log that does not state it.

    Only a repo's own files are pinned, and those from a ref are named `REF:PATH`.
    """
    return all(layer.pins and ":" not in layer.name for layer in recorded if layer.kind == "project")


def follow(
    former: Sequence[Layer],
    below: Sequence[Layer],
    source: Source,
    files: RepoFiles,
    home: Home,
    inputs: Inputs,
    placement: Placement,
) -> Followed:
    """Reads the repo's policy and devcontainer, and returns what takes the place of the `former` project layers."""
    for folder in folders_from_top(source):
        inputs.note_file(record_path(home, folder))
    container = next(filter(is_devcontainer, former), None)
    policy = _policy([layer for layer in former if layer is not container], below, source, files, home)
    if names_an_image([*below, *policy.layers]):
        return policy
    found = trusted_devcontainer(source, files, home, [*below, *policy.layers], placement)
    if found.layer:
        return Followed([found.layer, *policy.layers], policy.waiting)
    if container and found.notices:  # with neither a layer nor a notice, the repo no longer has one
        return Followed([container, *policy.layers], [*policy.waiting, f"changed {container.name}"])
    return policy


def policy_news(former: list[Layer] | None, layers: list[Layer], files: RepoFiles) -> list[str]:
    """Says what the repo's policy has changed for a session. What a flag overrides is no change."""
    if former is None:
        return []
    changes = differences([*(layer for layer in layers if layer.kind != "project"), *former], layers)
    if dockerfile := flatten(layers).sandbox.get("dockerfile"):
        name = pin_name(files.folder / dockerfile, files)
        if pins_of(former).get(name) not in (None, pins_of(layers).get(name)):
            changes.append(f"changed {name}")
    if not changes:
        return []
    return [f"The repo's policy has changed, and this session follows it: {name_list(changes, _NAMED_CHANGES)}."]


def waiting_notice(waiting: Sequence[str], source: Source) -> str:
    """Says which changes to the repo's policy a session leaves out until they are trusted."""
    return (
        f"The repo's policy now widens what the agent may do ({name_list(waiting, _NAMED_CHANGES)}). "
        f"This session keeps its former rules there until you read it and run `{trust_command(source)}`."
    )


def _policy(former: list[Layer], below: Sequence[Layer], source: Source, files: RepoFiles, home: Home) -> Followed:
    current = project_layers(source, files)
    pins = pins_of(current)
    if (pins and pins == pins_of(former)) or is_trusted(home, source, "policy", pins, meanings_of(current)):
        return Followed(current, [])
    base = replace(flatten(below), kind="preset", rules=())
    held = _tightened(flatten(former), flatten(current), base)
    held = replace(held, kind="project", name=(current or former or [held])[-1].name)
    waiting = differences([base, held], [base, *current])
    programs = {pin_name(path, files) for layer in current for path in named_files(layer, files)}
    waiting += [f"changed {name}" for name in sorted(programs) if held.pins.get(name) != pins.get(name)]
    return Followed([held], waiting) if waiting else Followed(current, [])


def _tightened(old: Layer, new: Layer, base: Layer) -> Layer:
    """Returns `old` with only those of `new`'s changes that tighten it. Where either sets nothing, `base` holds."""
    freedom = [MODES.index(layer.mode or base.mode or "ask") for layer in (old, new)]
    caps = _lowest(old.sandbox, new.sandbox, {key: (asdict(SandboxSettings()) | base.sandbox)[key] for key in CAPS})
    grants = {key: [item for item in old.sandbox.get(key, ()) if item in new.sandbox.get(key, ())] for key in _GRANTS}
    held = replace(
        old,
        mode=old.mode if freedom[1] > freedom[0] else new.mode,
        approve=old.approve
        if new.approve == "effects" or (old.approve == "commands" and not new.approve)
        else new.approve,
        rules=_tightened_rules(old.rules, new.rules),
        sandbox=_build_keys(old, new) | caps | {key: items for key, items in grants.items() if items},
        limits=_lowest(old.limits, new.limits, asdict(Limits()) | base.limits),
        mcp={name: server for name, server in old.mcp.items() if name in new.mcp},
        after_edit=tuple(hook for hook in old.after_edit if hook in new.after_edit),
        examples=(),
        # It is no longer what any policy file says, but the programs that it names are still the trusted ones.
        pins={name: pin for name, pin in old.pins.items() if not name.endswith(POLICY_PATH)},
    )
    return replace(held, origins=dict.fromkeys(old.origins, _FORMER) | _origins_in(new, held))


def _tightened_rules(old: Sequence[Rule], new: Sequence[Rule]) -> tuple[Rule, ...]:
    was = set(map(written, old))
    stay = [rule for rule in new if rule.verdict != "allow" or written(rule) in was]
    # A deny rule does all that an ask rule of the same text did.
    covered = {*map(written, stay), *(f"ask {rule.text}" for rule in stay if rule.verdict == "deny")}
    removed = [rule for rule in old if rule.verdict != "allow" and written(rule) not in covered]
    return tuple(dict.fromkeys([*stay, *(replace(rule, origin=_FORMER) for rule in removed)]))


def _lowest(old: dict[str, Any], new: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    """Takes each key of `defaults` from whichever of the two makes it lower. None stands for no limit."""
    result = {}
    for key, default in defaults.items():
        lower = old if (new.get(key, default) or inf) > (old.get(key, default) or inf) else new
        if key in lower:
            result[key] = lower[key]
    return result


def _build_keys(old: Layer, new: Layer) -> dict[str, Any]:
    """Returns the keys that say what the sandbox is made of, such as its image and set-up.

    They stay or go together, since a mix of two policies is a sandbox that nobody has read or tried. A runtime confines
    the sandbox, so it never goes.
    """
    others = {*CAPS, *_GRANTS}
    has_any = bool(new.sandbox.keys() - {*others, "runtime"})
    return {key: value for key, value in old.sandbox.items() if key == "runtime" or (has_any and key not in others)}


def _origins_in(new: Layer, held: Layer) -> dict[str, str]:
    """Returns the places in `new` of the settings that `held` shares with it."""
    shared = dict(settings_of(held))
    return {key: new.origins[key] for key, value in settings_of(new) if key in new.origins and shared.get(key) == value}
