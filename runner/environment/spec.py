"""From a policy to the description of the container that it asks for."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agent_box.policies.ceilings import AllowList
from agent_box.policies.settings import SandboxSettings
from agent_box.runner.environment.service_spec import Service, services_of
from agent_box.runner.environment.setup.run import SetUp
from agent_box.sandbox.container import Options
from agent_box.sandbox.egress.environment import variables as proxy_variables
from agent_box.sandbox.egress.environment import with_java_options
from agent_box.sandbox.engine import Caps, ImageSpec


@dataclass(frozen=True, kw_only=True)
class EnvironmentSpec:
    """All that a session's container is made from. Settings with equal specs can share a container."""

    image: ImageSpec
    options: Options
    guarded: tuple[str, ...]  # patterns for the paths whose changes must be seen even where git ignores them
    secrets: Mapping[str, str]  # given to each command, so never in the engine's records
    set_up: SetUp | None
    start: tuple[str, ...] = ()  # commands
    services: tuple[Service, ...] = ()
    hosts: tuple[AllowList, ...] = ()  # the organisation's: a change ends the container, and its open connections

    @property
    def takes_time(self) -> bool:
        """Whether there may be more to do than to start a container."""
        return bool(self.set_up or self.services or self.image.build or self.image.packages)


def services_in(sandbox: SandboxSettings) -> tuple[Service, ...]:
    """Returns the services that a policy asks for."""
    return services_of(sandbox.services, proxy_variables({}, sandbox.services))


def container_options(
    sandbox: SandboxSettings, *, read_only: bool = False, has_set_up: bool = False, services: Sequence[Service] = ()
) -> Options:
    """Returns the caps, variables and mounts that a policy gives a container."""
    caps = Caps(memory_bytes=sandbox.memory, cpus=sandbox.cpus, pids=sandbox.pids, runtime=sandbox.runtime)
    names = tuple(dict.fromkeys(name for service in services for name in (service.name, *service.aliases)))
    env = with_java_options(proxy_variables(os.environ, names) | sandbox.env, names)
    aliases = tuple(dict.fromkeys(sandbox.workspace_aliases))
    return Options(
        caps=caps,
        read_only=read_only,
        env=env,
        has_set_up=has_set_up,
        aliases=aliases,
        host_names=names,
        sidecars=tuple(service.sidecar for service in services if service.sidecar),
    )
