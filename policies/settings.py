"""What a policy sets besides its rules, after layering."""

from dataclasses import asdict, dataclass, field
from typing import Any

from agent_box.policies.placeholders import only_braced, variables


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
    """One MCP server: a program to start in the sandbox, or an address that the host connects to."""

    command: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    args: tuple[str, ...] = ()  # further words, whose variables are filled in; if they have none, they are in `command`
    cwd: str = ""
    url: str = ""  # like `headers`, with the names of variables and never their values
    headers: dict[str, str] = field(default_factory=dict)
    type: str = ""  # `sse`, or empty where the other fields tell

    @property
    def received_variables(self) -> list[str]:
        """The host's variables that are sent to a remote server."""
        return variables([self.url, *self.headers.values()])

    @property
    def argv(self) -> list[str]:
        """The program and its arguments, with each dollar sign that begins no variable doubled."""
        literal = (word.replace("$", "$$") for word in self.command[1:])
        return [*map(only_braced, self.command[:1]), *literal, *map(only_braced, self.args)]

    @property
    def wanted_variables(self) -> list[str]:
        """The variables that a program's entry has no default for, besides those that every sandbox has."""
        named = variables([*self.argv, *self.env.values(), self.cwd], required=True)
        return [name for name in named if name not in ("HOME", "PATH", "PWD")]

    def to_json(self) -> dict[str, Any]:
        """Returns the fields that are set, by the keys of a policy file."""
        return {key: value for key, value in asdict(self).items() if value}
