"""What a policy sets besides its rules, after layering."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class SandboxSettings:
    """The container's image, set-up, variables and caps."""

    image: str | None = None
    dockerfile: str | None = None  # as written, relative to the repo
    build_context: str | None = None  # the Dockerfile's; by default the folder that it is in
    build_args: dict[str, str] = field(default_factory=dict)
    build_target: str | None = None
    devcontainer: str | None = None  # as written
    packages: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()
    setup_env: tuple[str, ...] = ()
    setup_hosts: tuple[str, ...] = ()
    start: tuple[str, ...] = ()
    compose: str | None = None  # as written; its services are among `services`
    services: dict[str, dict[str, Any]] = field(default_factory=dict)  # JSON values, by the names in `ServiceKeys`
    ports: tuple[str, ...] = ()
    workspace_aliases: tuple[str, ...] = ()
    cache_inputs: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    pass_env: tuple[str, ...] = ()
    memory: int = 4 << 30  # bytes
    cpus: float = 2
    pids: int = 1024
    runtime: str | None = None
    hidden: tuple[str, ...] = ()  # no key of a file: the patterns of the paths that `read` rules keep out


@dataclass(frozen=True)
class Limits:
    """The budgets of one invocation. None stands for no limit."""

    steps: int = 200
    tokens: int | None = None
    cost_usd: float | None = None
    seconds: float | None = None
    output_file_bytes: int = 1 << 30


@dataclass(frozen=True)
class McpServer:
    """How to start one MCP server in the sandbox."""

    command: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict)
