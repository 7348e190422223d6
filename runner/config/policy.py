"""Gathers a session's policy from its layers."""

import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_box.policies import models
from agent_box.policies.decision import Approve, Mode
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import (
    DEFAULT,
    Layer,
    LayerKind,
    audit_logs,
    ceilings_of,
    combine,
    flatten,
    in_order,
    overruled,
)
from agent_box.policies.lint.ceilings import left_out
from agent_box.policies.policy import Policy
from agent_box.policies.ports import check_port
from agent_box.policies.rules import parse_rule
from agent_box.policies.spelling import quoted
from agent_box.runner.config import git_hooks
from agent_box.runner.config.devcontainer.finding import names_an_image
from agent_box.runner.config.devcontainer.layer import Devcontainer, Placement, trusted_devcontainer
from agent_box.runner.config.files import File, HostFiles, RefFiles, RepoFiles, Unreadable, read_if_present
from agent_box.runner.config.follow import follow, policy_news, waiting_notice
from agent_box.runner.config.importing.denials import foreign_deny_notices
from agent_box.runner.config.inputs import Inputs, NotedFiles
from agent_box.runner.config.organisation import organisation_chains
from agent_box.runner.config.project import POLICY_PATH, pin_name, project_layers, protected, with_services
from agent_box.runner.config.saved import saved_layer
from agent_box.runner.config.trust import (
    digest,
    pins_of,
    record_trust,
    trust_command,
    trusted_pins,
)
from agent_box.runner.config.untrusted import Untrusted, changes_lines, find_untrusted
from agent_box.runner.config.user import UserConfig, config_path
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.workspace.source import Source

_logger = logging.getLogger(__name__)

_LIMIT_FLAGS = {
    "steps": "--max-steps",
    "tokens": "--token-budget",
    "cost_usd": "--cost-budget",
    "seconds": "--time-budget",
}


@dataclass(frozen=True)
class PolicyRequest:
    """The repo and the flags that a policy is loaded for."""

    source: Source
    files: Sequence[Path] = ()
    ref: str | None = None
    mode: Mode | None = None
    allow: Sequence[str] = ()
    deny: Sequence[str] = ()
    setup: Sequence[str] = ()
    image: str | None = None
    approve: Approve | None = None
    ports: Sequence[str] = ()
    limits: Mapping[str, float] = field(default_factory=dict)  # by the names in `Limits`
    engine: str | None = None  # by default, that of the user's config
    replaying: bool = False  # whether the recorded "always" rules and git hooks stand, and not today's
    following: bool = False  # whether the recorded project's layers move towards what the repo now says


@dataclass(frozen=True)
class LoadedPolicy:
    """A policy, with the layers, the user's config and the repo's files that it came from."""

    policy: Policy
    layers: tuple[Layer, ...]
    config: UserConfig
    notices: tuple[str, ...]
    untrusted: Untrusted | None  # always None from `load_policy`
    files: RepoFiles
    source: Source
    home: Home
    inputs: Inputs = field(default_factory=Inputs)  # of the organisation's and the repo's policy, trust and git hooks
    news: tuple[str, ...] = ()  # sentences on how it differs from the recorded policy
    waiting: tuple[str, ...] = ()  # the changes to the repo's policy that it leaves out until they are trusted

    @property
    def waiting_notices(self) -> tuple[str, ...]:
        """A sentence on the changes that wait for trust, if there are any."""
        return (waiting_notice(self.waiting, self.source),) if self.waiting else ()

    @property
    def audit_logs(self) -> list[str]:
        """The audit logs to write. Each of the organisation's two files may name one."""
        return audit_logs(self.layers)

    @property
    def file_to_edit(self) -> str:
        """The file in which a new key would take effect: the nearest policy in use, or one that would be read."""
        names = [layer.name for layer in self.layers if layer.kind == "project"]
        if files := [name for name in names if name.endswith((".yaml", ".yml"))]:
            return files[-1]
        if any(name.startswith("the preset ") for name in names):  # it stands in for the repo's policy
            return str(config_path())
        return str(self.source.folder / POLICY_PATH)

    def read_file(self, path: str | Path) -> bytes:
        """Reads a file that the policy names, relative to the workspace.

        One that trust is pinned to must be unchanged.
        """
        full = self.files.folder / path
        try:
            data = self.files.read(full).data
        except Unreadable as error:
            raise PolicyError(f"{quoted(str(path))} {error}; name a file in the repo.") from None
        name = pin_name(full, self.files)
        pinned = [layer.pins for layer in self.layers if name in layer.pins]
        if pinned and not isinstance(self.files, RefFiles):
            known = [*pinned, *trusted_pins(self.home, self.source, "policy")]
            if all(pins.get(name) != digest(data) for pins in known):
                raise PolicyError(
                    f"{quoted(name)} has changed since it was trusted; read it, then run `agent-box trust`."
                )
        return data

    def check_model(self, name: str, base_url: str, key: str = "model") -> None:
        """Raises `PolicyError` unless the organisation allows the model, which the setting `key` chose, there."""
        models.check_model(self.layers, name, base_url, key)


def load_policy(
    request: PolicyRequest,
    home: Home,
    *,
    confirm: Callable[[str], bool] | None = None,
    recorded: Sequence[Layer] | None = None,
) -> LoadedPolicy:
    """Loads the policy for a run, asking the user to trust whatever the repo's own widens.

    `confirm` gets lines that are safe to print, and adds its own question. `recorded` layers count as trusted,
    and a session that is following the repo's policy is never asked: it leaves out what is not trusted.
    """
    loaded = inspect_policy(request, home, recorded=recorded)
    if (untrusted := loaded.untrusted) is None:
        return loaded
    if confirm is None or not confirm(untrusted.details()):
        refusal = f"{untrusted.summary()}; read it, then run `{trust_command(request.source)}`."
        unseen = changes_lines(untrusted.changes) if confirm is None else []
        raise PolicyError("\n".join([refusal, *map(on_one_line, unseen)]))
    record_trust(home, request.source, "policy", pins_of(untrusted.layers), untrusted.layers)
    return replace(loaded, untrusted=None)


def inspect_policy(request: PolicyRequest, home: Home, *, recorded: Sequence[Layer] | None = None) -> LoadedPolicy:
    """Loads the policy as it would be if it were trusted. It is for showing, never for running.

    `recorded` has a stored session's layers. They stand, except for the organisation's, the saved rules, and whatever
    the request names anew.
    """
    source = request.source
    inputs = Inputs()
    files = NotedFiles(source, inputs) if request.ref is None else RefFiles(source, request.ref)
    user, config = _user(source)
    saved = None if request.replaying else saved_layer(home, source)
    replaced = {"organisation"} if request.replaying else {"organisation", "saved"}
    if request.files or request.ref is not None:
        replaced.add("project")
    kept = [DEFAULT, user] if recorded is None else [layer for layer in recorded if layer.kind not in replaced]
    layers = [layer for layer in (*kept, *organisation_layers(source, inputs), saved) if layer]
    flagged = flatten([layer for layer in layers if layer.kind == "flags"]).sandbox.get("image")
    placement = Placement(request.image or flagged, request.engine or config.engine, ceilings_of(layers).deny_builds())
    untrusted = None
    former = None
    waiting: list[str] = []
    if request.files:
        layers += [with_services(_layer_from_flag(Path(path), source), files) for path in request.files]
    elif request.ref is not None:
        layers += project_layers(source, files)
    elif recorded is None:
        project = project_layers(source, files)
        untrusted = find_untrusted(project, layers, source, home)
        layers += project
    elif request.following:
        former = [layer for layer in layers if layer.kind == "project"]
        layers = [layer for layer in layers if layer.kind != "project"]
        below = [layer for layer in layers if layer.kind != "flags"]
        followed = follow(former, below, source, files, home, inputs, placement)
        layers += followed.layers
        waiting = followed.waiting
    devcontainer = Devcontainer()
    if (recorded is None or "project" in replaced) and not names_an_image(layers):
        devcontainer = trusted_devcontainer(source, files, home, layers, placement)
    layers = in_order([*filter(None, [devcontainer.layer]), *layers, *_flags(request)])
    if not request.replaying and (hooks := git_hooks.hooks_layer(source, inputs)):
        layers = in_order([*layers, hooks])
    _logger.debug("the policy's layers, lowest first: %s", [layer.name for layer in layers])
    _check_variables(layers)
    _check_compose(layers)
    policy = combine(layers)
    notes = [*devcontainer.notices, *(note for layer in layers for note in layer.notes)]
    notices = (*overruled(layers), *map(on_one_line, [*left_out(layers, policy), *notes]))
    if not request.replaying and request.ref is None:
        notices += tuple(foreign_deny_notices(source, files, policy))
    if policy.rules:
        from agent_box.runner.config.rule_warnings import rule_warnings

        notices += tuple(rule_warnings(policy, source))
    return LoadedPolicy(
        policy=policy,
        layers=tuple(layers),
        config=config,
        notices=notices,
        untrusted=untrusted,
        files=files,
        source=source,
        home=home,
        inputs=inputs,
        news=() if recorded is None else (*policy_news(former, layers, files), *git_hooks.hook_news(recorded, layers)),
        waiting=tuple(waiting),
    )


def own_layers(source: Source) -> list[Layer]:
    """Returns the layers of the default preset and the user's config."""
    return [layer for layer in (DEFAULT, _user(source)[0]) if layer]


def user_config() -> UserConfig:
    """Reads the user's config, or gives the defaults if there is none."""
    return _user(Source(Path.cwd(), None))[1]


def _layer(file: File, kind: LayerKind, source: Source) -> Layer:
    from agent_box.runner.config.chain import read_chain

    chain = read_chain(file, kind, HostFiles())
    return protected(chain.layer, chain.files, source)


def _user(source: Source) -> tuple[Layer | None, UserConfig]:
    if (file := read_if_present(config_path(), HostFiles())) is None:
        return None, UserConfig()
    from agent_box.runner.config.chain import read_chain
    from agent_box.runner.config.schemas import UserFile

    chain = read_chain(file, "user", HostFiles(), UserFile)
    assert isinstance(chain.keys, UserFile)
    return protected(chain.layer, chain.files, source), chain.keys.config()


def organisation_layers(source: Source, inputs: Inputs | None = None) -> list[Layer]:
    """Returns a layer for each of the organisation's files, which are noted in `inputs`."""
    return [protected(chain.layer, chain.files, source) for chain in organisation_chains(inputs)]


def _layer_from_flag(path: Path, source: Source) -> Layer:
    from agent_box.runner.config.chain import PRESETS, preset

    # A file of that name could come from the repo, and stand in for the preset that the caller means.
    if str(path) in PRESETS:
        return preset(str(path), "project")
    try:
        return _layer(HostFiles().read(path), "project", source)
    except Unreadable as error:
        raise PolicyError(f"{path} {error}; give --policy a YAML file or a preset ({', '.join(PRESETS)}).") from None


def _flags(request: PolicyRequest) -> list[Layer]:
    """Returns the layer that the flags make, or none if they set nothing."""
    rules = [parse_rule(text, "allow", "--allow") for text in request.allow]
    rules += [parse_rule(text, "deny", "--deny") for text in request.deny]
    sandbox = {"image": request.image, "setup": [command for command in request.setup if command.strip()]}
    try:
        sandbox["ports"] = [check_port(text) for text in request.ports]
    except ValueError as error:
        raise PolicyError(f"--publish: {error}") from None
    sandbox = {key: value for key, value in sandbox.items() if value}
    limits: dict[str, float] = {}
    origins = {key: f"--{key}" for key in ("mode", "approve") if getattr(request, key)}
    if request.image:
        is_variable = request.image == os.environ.get("AGENT_BOX_IMAGE")
        origins["sandbox.image"] = "AGENT_BOX_IMAGE" if is_variable else "--image"
    for key, value in request.limits.items():
        flag = _LIMIT_FLAGS.get(key, key)
        origins[f"limits.{key}"] = flag
        limits[key] = float(value) if key in ("cost_usd", "seconds") or not math.isfinite(value) else int(value)
        most = 10**9 if isinstance(limits[key], float) else 10**15
        if not 0 < limits[key] <= most:
            raise PolicyError(f"{flag}: {value} is out of range; give a number above 0, or leave the flag out.")
    if not (request.mode or request.approve or rules or sandbox or limits):
        return []
    layer = Layer(
        "flags",
        "the flags",
        mode=request.mode,
        approve=request.approve,
        rules=tuple(rules),
        sandbox=sandbox,
        limits=limits,
        origins=origins,
    )
    return [layer]


def _check_compose(layers: Sequence[Layer]) -> None:
    """Refuses a Compose file in a layer that binds every repo, since each would have its own go untrusted."""
    for layer in layers:
        if "compose" in layer.sandbox and layer.kind != "project":
            raise PolicyError(
                f"{layer.origin('sandbox.compose')}: sandbox.compose: only a project's policy may name a Compose file; "
                "move it there, or use sandbox.services."
            )


def _check_variables(layers: Sequence[Layer]) -> None:
    """Refuses to pass on a built-in provider's key. Other names for a key are found when a run starts."""
    for layer in layers:
        for key in ("pass_env", "setup_env"):
            if names := layer.sandbox.get(key):
                from agent_box.runner.model.registry import key_variables

                if secret := sorted(key_variables().intersection(names)):
                    raise PolicyError(
                        f"{layer.origin(f'sandbox.{key}')}: sandbox.{key}: {secret[0]} holds a model's key, "
                        "which never enters the sandbox; remove it."
                    )
