"""Settles, or refuses, everything about a session's settings before anything is started or stored."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from agent_box.policies.decision import MODES, Approve, Mode
from agent_box.policies.layers import Layer, flatten
from agent_box.policies.policy import Policy
from agent_box.runner.agent.prompt.attachments import Attachment, read_attachments
from agent_box.runner.agent.prompt.sections import Section
from agent_box.runner.agent.prompt.system import callers_sections
from agent_box.runner.api.environment_spec import environment_spec, last_image, trusted_image
from agent_box.runner.api.model_choice import (
    Models,
    choose_models,
    model_over,
    with_address_of,
    with_credentials,
    without_credentials,
)
from agent_box.runner.api.parts import Hooks
from agent_box.runner.config.audit_log import auditing_refusals
from agent_box.runner.config.follow import is_from_working_tree
from agent_box.runner.config.output_schema.schema import Schema, load_schema
from agent_box.runner.config.policy import LoadedPolicy, PolicyRequest, load_policy, own_layers
from agent_box.runner.config.settings import Settings, chosen_image
from agent_box.runner.environment.ceilings import check_named_images
from agent_box.runner.environment.spec import EnvironmentSpec
from agent_box.runner.log import events as ev
from agent_box.runner.log.policy import recorded_layers
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.access import indirect_keys
from agent_box.runner.model.registry import ModelSettings, key_variables
from agent_box.runner.model.supplied import OutsideModel
from agent_box.runner.model.types import Model
from agent_box.runner.tools.host_folder import HostFolder
from agent_box.runner.tools.mcp.options import Options as McpOptions
from agent_box.runner.tools.mcp.options import options_for
from agent_box.runner.util import masking
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.engine import ImageSpec

# The settings that a resume keeps, besides the model and those that became part of the policy.
_RECORDED = (
    "engine",
    "changes",
    "branch",
    "message",
    "base",
    "check",
    "output_schema",
    "attempts",
    "max_retries",
    "summary_model",
    "fail_on_denial",
)
OUTSIDE_AGENT = "outside_agent"
_FOLLOWS = "follows_policy"
_ADDRESSES = "model_addresses"
_BASE_URLS = "base_urls"


@dataclass(frozen=True, kw_only=True)
class ResolvedSettings:
    """A session's current settings, with nothing left open. A switch replaces them whole."""

    settings: Settings
    source: Source
    host_folder: HostFolder  # the repo's place as the model may name it: in a replay, the recording's
    loaded: LoadedPolicy
    models: Models
    sections: tuple[Section, ...]  # the caller's part of the system prompt
    environment: EnvironmentSpec
    mcp: McpOptions | None
    notices: tuple[str, ...]
    follows: bool = False  # whether the project's layers are the repo's own, and so move with it
    attachments: tuple[Attachment, ...] = ()
    ends_grants: bool = False  # whether putting these in force takes back the user's answers for the session
    # The address that was given for each provider before the present choice of model, for when the session goes back.
    base_urls: Mapping[str, str] = field(default_factory=dict)

    @property
    def policy(self) -> Policy:
        """The policy of all layers together."""
        return self.loaded.policy

    @property
    def repo(self) -> Path:
        """The working tree's folder."""
        return self.source.folder

    @property
    def output_schema(self) -> Schema | None:
        """The schema that each turn's last reply must fit."""
        schema = self.settings.output_schema
        return schema if isinstance(schema, dict) else None

    @property
    def has_outside_agent(self) -> bool:
        """Whether the calls come from an agent whose loop runs elsewhere."""
        return isinstance(self.models.main, OutsideModel)

    @property
    def secrets(self) -> Mapping[str, str]:
        """The values that must be masked, by variable: the models' keys, and what the sandbox and servers get."""
        keys = masking.model_keys(os.environ, key_variables(self.loaded.config.models)) | indirect_keys(os.environ)
        passed = (*self.policy.sandbox.pass_env, *self.policy.sandbox.setup_env)
        tokens = self.mcp.tokens if self.mcp else {}
        return keys | tokens | {name: os.environ[name] for name in passed if name in os.environ}

    def switched(self, *, mode: Mode | None, model: str | None, approve: Approve | None = None) -> Self:
        """Returns these settings with another mode, way to approve, or model (PROVIDER/NAME).

        The organisation's policy and the user's config are read again. The image and the project's policy stay.
        """
        settings = replace(self.settings, mode=mode or self.settings.mode, approve=approve or self.settings.approve)
        loaded = load_policy(
            PolicyRequest(self.source, mode=mode, approve=approve), self.loaded.home, recorded=self.loaded.layers
        )
        # A copy, since the former settings may come back, and must then still see what has changed since their load.
        loaded = replace(loaded, inputs=copy.copy(self.loaded.inputs), waiting=self.loaded.waiting)
        models = self.models
        base_urls = self.base_urls
        if model:
            former = asdict(self.models.as_chosen(self.settings.model, self.loaded.config))
            base_urls = with_address_of(former, base_urls)
            settings = replace(settings, model=model_over(ModelSettings(model), former, base_urls))
            models = choose_models(settings, loaded, addresses=models.addresses)
        else:
            models.check(loaded)
        ends_grants = bool(mode) or approve == "commands"
        resolved = self._under(loaded, self.environment.image)
        return replace(resolved, settings=settings, models=models, ends_grants=ends_grants, base_urls=base_urls)

    def followed(self) -> Self:
        """Returns these settings as the policies and git hooks now have them; itself if nothing has changed.

        Raises `PolicyError` or `UsageError` if the new policy can't work, and again on each call until it can.
        """
        old = self.loaded
        if not old.inputs.changed():
            return self
        request = PolicyRequest(self.source, engine=self.settings.engine, following=self.follows)
        loaded = load_policy(request, old.home, recorded=old.layers)
        if (loaded.layers, loaded.waiting) == (old.layers, old.waiting):
            old.inputs.renew(loaded.inputs)
            return self
        self.models.check(loaded)
        image = self.environment.image
        return self._under(loaded, trusted_image(loaded, self.source, lambda: image) if self.follows else image)

    def as_event(self) -> ev.RunStarted:
        """Returns what a later resume or replay starts from."""
        settings = {name: getattr(self.settings, name) for name in _RECORDED}
        chosen = self.models.as_chosen(self.settings.model, self.loaded.config)
        settings["model"] = asdict(replace(chosen, base_url=chosen.base_url and without_credentials(chosen.base_url)))
        settings["sections"] = [asdict(section) for section in self.sections]
        settings[_FOLLOWS] = self.follows
        settings[ev.ENDS_GRANTS] = self.ends_grants
        if self.has_outside_agent:
            settings[OUTSIDE_AGENT] = True
        if self.models.addresses:
            settings[_ADDRESSES] = dict(self.models.addresses)
        if self.base_urls:
            settings[_BASE_URLS] = {name: without_credentials(address) for name, address in self.base_urls.items()}
        layers = [layer.to_json() for layer in self.loaded.layers]
        return ev.RunStarted(str(self.source.folder), self.policy.mode, layers, settings)

    def _under(self, loaded: LoadedPolicy, image: ImageSpec) -> Self:
        """Returns these settings with another policy, and only the notices that are new."""
        given = _standing_notices(self.loaded)
        return replace(
            self,
            loaded=loaded,
            ends_grants=_is_tighter(loaded.policy.mode, self.policy.mode),
            environment=environment_spec(loaded, image, self.settings),
            mcp=options_for(loaded.policy, key_variables(loaded.config.models)),
            notices=(*loaded.news, *(notice for notice in _standing_notices(loaded) if notice not in given)),
        )


class RecordedSettings:
    """What apply and undo need of a stored session's settings. Each is found when first used, and may then fail."""

    def __init__(self, home: Home, log: SessionLog, repo: Path | str | None) -> None:
        self._home = home
        self._log = log
        self._repo = repo

    @property
    def repo(self) -> Path:
        """The working tree's folder, which may be gone."""
        run = self._log.position.run
        return Path(os.path.realpath(self._repo or (run.repo if run else self._log.started.repo)))

    @cached_property
    def source(self) -> Source:
        """The working tree."""
        return Source.locate(self.repo)

    @cached_property
    def policy(self) -> Policy:
        """The policy that an apply would be held to."""
        return self.followed()[0].policy

    def followed(self) -> tuple[LoadedPolicy, ev.RunStarted | None]:
        """Loads the recorded policy, as today's organisation, repo and git hooks have it.

        With it comes the event that records the change, if there is one to tell of.
        """
        run = self._log.position.run
        recorded = recorded_layers(run) if run else []
        follows = _follows(run, recorded)
        # In the tightest mode, so that the organisation's max_mode can't be in the way.
        request = PolicyRequest(
            self.source, mode="read-only", engine=run.settings.get("engine") if run else None, following=follows
        )
        loaded = load_policy(request, self._home, recorded=recorded)
        if not (run and (loaded.news or loaded.waiting)):
            return loaded, None
        layers = loaded.layers[:-1]  # without that mode
        event = ev.RunStarted(
            run.repo,
            flatten(layers).mode or run.mode,
            [layer.to_json() for layer in layers],
            run.settings | {_FOLLOWS: follows, ev.ENDS_GRANTS: _is_tighter(flatten(layers).mode or run.mode, run.mode)},
            switched=True,
        )
        return loaded, event


def resolve_settings(
    settings: Settings,
    home: Home,
    *,
    model: Model | None = None,
    confirm: Callable[[str], bool] | None = None,
    recorded: ev.RunStarted | None = None,
    replaying_in: Source | None = None,
    past: Callable[[], Sequence[ev.Event]] = tuple,
) -> ResolvedSettings:
    """Resolves a caller's settings. Those of a `recorded` run hold wherever they leave a choice open.

    Raises `UsageError` or `PolicyError` for settings that can't work. `past` gives the session's events, which
    name the image to stay on if its Dockerfile has changed and is not trusted.
    """
    _require_one_session(settings)
    source = replaying_in or Source.locate(settings.repo or ".")
    kept = recorded.settings if recorded else {}
    _require_a_branch_for_message(settings, kept)
    names_address = bool(settings.model.base_url)
    base_urls = with_address_of(kept.get("model", {}), kept.get(_BASE_URLS, {}))
    settings = _over(settings, kept, base_urls)
    if settings.branch and settings.changes is None:
        settings = replace(settings, changes="branch")
    if settings.changes == "live" and settings.check:
        raise UsageError("--changes live lands each change before --check could judge it; leave one of them out.")
    settings = replace(settings, output_schema=_output_schema(settings))
    layers = recorded_layers(recorded) if recorded else None
    follows = not settings.policy_files and settings.policy_ref is None and _follows(recorded, layers or [])
    replaying = bool(replaying_in)
    request = replace(policy_request(settings, source), replaying=replaying, following=follows and not replaying)
    loaded = load_policy(request, home, confirm=confirm, recorded=layers)
    settings = replace(settings, engine=settings.engine or loaded.config.engine)
    base_urls = {name: with_credentials(address, loaded.config.base_url) for name, address in base_urls.items()}
    if (address := settings.model.base_url) and not names_address:
        model_settings = replace(settings.model, base_url=with_credentials(address, loaded.config.base_url))
        settings = replace(settings, model=model_settings)
    sections = _sections(settings) or tuple(Section(**section) for section in kept.get("sections", ()))
    models = choose_models(settings, loaded, model, kept.get(_ADDRESSES))
    is_tighter = bool(recorded and _is_tighter(loaded.policy.mode, recorded.mode))
    ends_grants = bool(
        kept.get(ev.ENDS_GRANTS) if replaying else settings.mode or settings.approve == "commands" or is_tighter
    )
    return ResolvedSettings(
        settings=settings,
        source=source,
        host_folder=HostFolder(
            recorded.repo if recorded and replaying_in else str(source.folder), loaded.policy.sandbox.workspace_aliases
        ),
        loaded=loaded,
        models=models,
        sections=sections,
        environment=environment_spec(loaded, trusted_image(loaded, source, lambda: last_image(past())), settings),
        mcp=options_for(loaded.policy, key_variables(loaded.config.models)),
        notices=(*loaded.news, *_standing_notices(loaded), *models.notices),
        follows=follows,
        ends_grants=ends_grants,
        base_urls=base_urls,
        attachments=tuple(read_attachments(settings.attach)),
    )


def resolve_to_open(
    settings: Settings,
    home: Home,
    hooks: Hooks,
    *,
    notices: Sequence[str] = (),
    session: str | None = None,
    recorded: ev.RunStarted | None = None,
    past: Callable[[], Sequence[ev.Event]] = tuple,
) -> ResolvedSettings:
    """Resolves the settings that a session is to open with, and puts a policy's refusal in the audit log.

    `notices` come before those of the settings. `session` is its id, if it has one already.
    """
    with auditing_refusals(settings.repo, session):
        resolved = resolve_settings(
            settings, home, model=hooks.model, confirm=hooks.confirm, recorded=recorded, past=past
        )
    return replace(resolved, notices=(*notices, *resolved.notices))


def check_settings(settings: Settings, home: Home) -> None:
    """Raises for what would fail in any repo, so that a batch says it once."""
    _require_one_session(settings)
    _require_a_branch_for_message(settings, {})
    request = replace(policy_request(settings, Source(Path.cwd(), None)), ref=None)
    with auditing_refusals(settings.repo):
        loaded = load_policy(request, home, recorded=own_layers(request.source))
        choose_models(settings, loaded)
        if request.image:
            check_named_images(ImageSpec(request.image), loaded.layers)
    _sections(settings)
    read_attachments(settings.attach)


def policy_request(settings: Settings, source: Source) -> PolicyRequest:
    """Returns the part of the settings that goes into the policy."""
    limits = {
        "steps": settings.max_steps,
        "tokens": settings.token_budget,
        "cost_usd": settings.cost_budget,
        "seconds": settings.time_budget,
    }
    return PolicyRequest(
        source,
        files=[Path(path) for path in settings.policy_files],
        ref=settings.policy_ref,
        mode=settings.mode,
        approve=settings.approve,
        allow=settings.allow,
        deny=settings.deny,
        setup=settings.setup,
        image=chosen_image(settings.image),
        ports=[str(port) for port in settings.publish],
        engine=settings.engine,
        limits={name: value for name, value in limits.items() if value is not None},
    )


def _require_one_session(settings: Settings) -> None:
    if settings.best_of is not None:
        raise UsageError("--best-of starts new sessions on one prompt, which only `run` does; leave it out here.")


def _require_a_branch_for_message(settings: Settings, recorded: Mapping[str, Any]) -> None:
    changes = settings.changes or recorded.get("changes") or (settings.branch and "branch")
    if settings.message and changes != "branch":
        raise UsageError("--message is the commit message for --changes branch; add that, or leave it out.")


def _output_schema(settings: Settings) -> Schema | None:
    if settings.output_schema is None or settings.output_schema is False:
        return None
    if settings.changes == "live":
        raise UsageError(
            "--changes live lands each change before --output-schema could fail the run; "
            "use another --changes, or --output-schema none."
        )
    return load_schema(settings.output_schema)


def _is_tighter(mode: str, former: str) -> bool:
    """Whether a mode allows less than the former one. A log can hold any text for that."""
    order: Sequence[str] = MODES
    return mode in order and former in order and order.index(mode) < order.index(former)


def _follows(run: ev.RunStarted | None, layers: Sequence[Layer]) -> bool:
    stated = run.settings.get(_FOLLOWS) if run else None
    return is_from_working_tree(layers) if stated is None else bool(stated)


def _standing_notices(loaded: LoadedPolicy) -> list[str]:
    """Returns the notices that stay true for as long as the policy does."""
    passed = (*loaded.policy.sandbox.pass_env, *loaded.policy.sandbox.setup_env)
    unset = [
        f"The policy passes {name} to the sandbox, but it is not set." for name in passed if name not in os.environ
    ]
    return [*loaded.notices, *loaded.waiting_notices, *unset]


def _sections(settings: Settings) -> tuple[Section, ...]:
    return callers_sections([*map(Path, settings.instructions)], [*map(Path, settings.system_prompts)])


def _over(settings: Settings, recorded: dict[str, Any], base_urls: Mapping[str, str]) -> Settings:
    """Fills in from recorded settings whatever `settings` leaves open."""
    if not recorded:
        return settings
    open_choices: dict[str, Any] = {name: recorded.get(name) for name in _RECORDED if getattr(settings, name) is None}
    if not isinstance(open_choices.get("output_schema"), dict | None):  # a bundle must not name a file of the host's
        raise UsageError("The recorded output schema is damaged; give another, or --output-schema none.")
    return replace(settings, model=model_over(settings.model, recorded.get("model", {}), base_urls), **open_choices)
