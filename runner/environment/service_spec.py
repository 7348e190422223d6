"""From a policy's `sandbox.services` to what is started."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from agent_box.sandbox.engine import OUTPUTS, SidecarSpec

READY_SECONDS = 120
DATA = "/data"  # lasts in every sidecar


@dataclass(frozen=True, kw_only=True)
class Service:
    """A program that runs beside the agent: in a sidecar, or else in the sandbox."""

    name: str
    aliases: tuple[str, ...]
    sidecar: SidecarSpec | None
    command: str  # a line of bash, if it has no sidecar
    env: Mapping[str, str]  # likewise
    ready: int | str | None  # a port or a command
    timeout: float

    @property
    def log_path(self) -> str:
        """The file that takes its output."""
        return f"{OUTPUTS}/service-{self.name}.txt"

    def summary(self) -> str:
        """Describes it for the model."""
        place = f"at {self.name}:{self.ready}" if isinstance(self.ready, int) else f"as the host {self.name}"
        what = f"{self.sidecar.image}, in a container of its own" if self.sidecar else f"`{self.command}`"
        return f"{what}, {place} or on localhost, with its log in {self.log_path}"


def services_of(services: Mapping[str, Mapping[str, Any]], proxy: Mapping[str, str]) -> tuple[Service, ...]:
    """Returns the services in their order. `proxy` has the variables that lead a sidecar to the proxy."""
    return tuple(_service(name, keys, proxy) for name, keys in services.items())


def _service(name: str, keys: Mapping[str, Any], proxy: Mapping[str, str]) -> Service:
    command = keys.get("command")
    line = shlex.join(command) if isinstance(command, list) else command or ""
    sidecar = None
    if image := keys.get("image"):
        entrypoint = keys.get("entrypoint")
        sidecar = SidecarSpec(
            name=name,
            image=image,
            entrypoint=None if entrypoint is None else tuple(entrypoint),
            command=tuple(shlex.split(line)) or None,
            env=tuple({**proxy, **keys.get("env", {})}.items()),
            user=keys.get("user"),
            folder=keys.get("workdir"),
            data=tuple(dict.fromkeys(folder.rstrip("/") for folder in (DATA, *keys.get("data", ())))),
        )
    elif folder := keys.get("workdir"):
        line = f"cd {shlex.quote(folder)} || exit 1; {line}"
    return Service(
        name=name,
        aliases=tuple(keys.get("aliases", ())),
        sidecar=sidecar,
        command="" if sidecar else line,
        env={} if sidecar else keys.get("env", {}),
        ready=keys.get("ready"),
        timeout=keys.get("timeout", READY_SECONDS),
    )
