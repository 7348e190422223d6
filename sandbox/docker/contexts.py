"""The docker command's contexts. The SDK finds them only where a config.json happens to exist."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from agent_box.sandbox.errors import SandboxError


@dataclass(frozen=True)
class Context:
    """An engine's address, and the files for TLS with it."""

    host: str
    verify: bool
    ca: str | None
    client_cert: tuple[str, str] | None


def context_name() -> str:
    """Returns the name of the context that the docker command would use. DOCKER_HOST changes the default one."""
    if os.environ.get("DOCKER_HOST"):
        return "default"
    return os.environ.get("DOCKER_CONTEXT") or _chosen(_folder()) or "default"


def current_context() -> Context | None:
    """Returns the context that the docker command would use. None stands for the local engine."""
    folder = _folder()
    name = context_name()
    if name == "default":
        return None
    key = hashlib.sha256(os.fsencode(name)).hexdigest()
    try:
        endpoint = json.loads((folder / "contexts/meta" / key / "meta.json").read_bytes())["Endpoints"]["docker"]
    except FileNotFoundError:
        raise SandboxError(
            f"Docker has no context named {name!r}; choose one that `docker context ls` lists."
        ) from None
    pem = {path.stem: str(path) for path in (folder / "contexts/tls" / key / "docker").glob("*.pem")}
    client_cert = (pem["cert"], pem["key"]) if {"cert", "key"} <= pem.keys() else None
    return Context(endpoint["Host"], not endpoint.get("SkipTLSVerify"), pem.get("ca"), client_cert)


def _folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))


def _chosen(folder: Path) -> str | None:
    try:
        name: str | None = json.loads((folder / "config.json").read_bytes()).get("currentContext")
    except (OSError, ValueError):  # the docker command also goes on without it
        return None
    return name
