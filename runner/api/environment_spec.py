"""Describes the image and the container that a session's policy and settings call for."""

import os
from collections.abc import Callable, Sequence

from agent_box.policies.errors import PolicyError
from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.config.settings import Settings
from agent_box.runner.environment.ceilings import check_cluster, within_ceilings
from agent_box.runner.environment.image import image_spec
from agent_box.runner.environment.setup.run import SetUp
from agent_box.runner.environment.spec import EnvironmentSpec, container_options, services_in
from agent_box.runner.log import events as ev
from agent_box.runner.model.access import indirect_keys
from agent_box.runner.model.registry import key_variables
from agent_box.runner.util import masking
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.engine import ImageSpec


def environment_spec(loaded: LoadedPolicy, image: ImageSpec, settings: Settings) -> EnvironmentSpec:
    """Describes the container. Raises `PolicyError` past a ceiling, and `UsageError` if it would get a model's key."""
    policy = loaded.policy
    image = within_ceilings(image, loaded.layers)
    if settings.engine == "kubernetes":
        check_cluster(loaded.config.kubernetes, policy.ceilings)
    secrets, set_ups_secrets = passed_variables(loaded)
    set_up = None
    if policy.sandbox.setup:
        set_up = SetUp(
            policy.sandbox, set_ups_secrets, loaded.home.make("setups"), settings.rebuild, loaded.file_to_edit
        )
    services = services_in(policy.sandbox)
    return EnvironmentSpec(
        image=image,
        options=container_options(
            policy.sandbox, read_only=policy.mode == "read-only", has_set_up=bool(set_up), services=services
        ),
        guarded=tuple(policy.guarded()),
        secrets=secrets,
        set_up=set_up,
        start=policy.sandbox.start,
        services=services,
        hosts=policy.ceilings.hosts,
    )


def passed_variables(loaded: LoadedPolicy) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the host's variables for commands, and those for set-up. Raises `UsageError` for a model's key."""
    sandbox = loaded.policy.sandbox
    key_names = key_variables(loaded.config.models)
    others = indirect_keys(os.environ)
    return (
        masking.passed(sandbox.pass_env, os.environ, key_names, "sandbox.pass_env", others),
        masking.passed(sandbox.setup_env, os.environ, key_names, "sandbox.setup_env", others),
    )


def trusted_image(loaded: LoadedPolicy, source: Source, former: Callable[[], ImageSpec | None]) -> ImageSpec:
    """Describes the policy's image. While a change to its Dockerfile waits for trust, the `former` one stays."""
    if loaded.waiting and (dockerfile := loaded.policy.sandbox.dockerfile):
        try:
            loaded.read_file(dockerfile)
        except PolicyError:
            if image := former():
                return image
    return image_spec(loaded, source)


def last_image(events: Sequence[ev.Event]) -> ImageSpec | None:
    """Returns the image that a session's latest container ran on, if it has had one."""
    started = (event for event in reversed(events) if isinstance(event, ev.SandboxStarted))
    return next((ImageSpec(event.image) for event in started), None)
