"""The keys of a policy file. `python -m agent_box.policies.schema` prints them as a JSON Schema."""

import json
import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from agent_box.policies.aliases import check_alias
from agent_box.policies.decision import Approve, Mode, Verdict
from agent_box.policies.errors import PolicyError
from agent_box.policies.hosts import check_pattern
from agent_box.policies.placeholders import respelt
from agent_box.policies.ports import check_port
from agent_box.policies.rules import SERVER_NAME, check_glob, parse_call, parse_rule
from agent_box.policies.servers import (
    FOREIGN_KEYS,
    TRANSPORTS,
    check_header_value,
    check_headers,
    check_transport,
    check_url,
    split_command,
)
from agent_box.policies.spelling import quoted

VERSION = 1
_SIZE = r"([0-9]{1,18}(?:\.[0-9]{1,9})?) ?(?:([kmgtKMGT])[iI]?)?[bB]?"
MAX_SERVICES = 16
SERVICE_NAME = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}"
_LEAST_MEMORY = 32 << 20  # the guest and a shell need this much


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"{quoted(text)} is not {what}.")
        return text

    return AfterValidator(check)


def _size(least: int, example: str) -> Callable[[Any], int]:
    def parse(text: Any) -> int:
        if not (found := re.fullmatch(_SIZE, str(text).strip())):
            raise ValueError(f"{quoted(str(text))} is not a size; write one such as 512m or 4g.")
        size = int(float(found[1]) * 1024 ** " kmgt".index((found[2] or " ").lower()))
        if not least <= size < 1 << 60:
            raise ValueError(
                f"{size:,} bytes is out of range; write a size with its unit, "
                f"of at least {least:,} bytes, such as {example}."
            )
        return size

    return parse


def _version(number: int) -> int:
    if number != VERSION:
        raise ValueError(f"this agent-box reads version {VERSION}, not {number}; correct it or upgrade agent-box.")
    return number


def _glob(text: str) -> str:
    try:
        return check_glob(text)
    except ValueError as error:
        raise ValueError(f"{quoted(text)} is not valid: {error}.") from None


def _parsing(parse: Callable[[str], object]) -> AfterValidator:
    """Checks a rule or a call along with the keys, so that one pass finds every mistake."""

    def check(text: str) -> str:
        try:
            parse(text)
        except PolicyError as error:
            raise ValueError(str(error)) from None
        return text

    return AfterValidator(check)


def _model(text: str) -> str:
    if "://" in text:
        address = urlsplit(text)
        if address.scheme in ("http", "https") and address.hostname and address.port != 0:
            return text
    elif "/" in text or text == "*":
        return text
    raise ValueError(f"{quoted(text)} is neither PROVIDER/NAME nor an http(s) address; write one such as openai/*.")


_SIZE_SCHEMA = WithJsonSchema({"anyOf": [{"type": "integer"}, {"type": "string", "pattern": f"^{_SIZE}$"}]})
Version = Annotated[int, AfterValidator(_version), WithJsonSchema({"const": VERSION})]
Value = Annotated[
    str,
    _matching(r"[^\x00]*", "usable with a NUL character in it; remove that"),
    WithJsonSchema({"type": ["string", "number", "boolean"]}),
]
Text = Annotated[str, Field(min_length=1), _matching(r"[^\x00]*", "usable with a NUL character in it; remove that")]
Glob = Annotated[Text, AfterValidator(_glob)]
AllowRule = Annotated[str, _parsing(lambda text: parse_rule(text, "allow", ""))]
AskRule = Annotated[str, _parsing(lambda text: parse_rule(text, "ask", ""))]
DenyRule = Annotated[str, _parsing(lambda text: parse_rule(text, "deny", ""))]
Host = Annotated[str, AfterValidator(check_pattern)]
Call = Annotated[str, _parsing(lambda text: parse_call(text, ""))]
Variable = Annotated[str, _matching(r"[A-Za-z_]\w*", "a variable's name; use letters, digits and `_`")]
Image = Annotated[str, _matching(r"\w[\w.:/@\[\]-]*", "an image's name; write one such as node:22")]
ImagePattern = Annotated[
    str, _matching(r"(?!.*//|.*[/:]$)[\w*][\w.:/@*\[\]-]*", "an image's name; write one such as example.com/team/*")
]
Package = Annotated[str, _matching(r"\w[\w.+:=~@-]*", "a package's name; give one name in each item")]
Runtime = Annotated[str, _matching(r"\w[\w.-]*", "a runtime's name; write one such as runsc")]
Stage = Annotated[str, _matching(r"\w[\w.-]*", "a stage's name; write what follows AS in the Dockerfile")]
Alias = Annotated[str, AfterValidator(check_alias)]
RepoPath = Annotated[str, _matching(r"[^/~\x00][^\x00]*", "a path in the repo; write one such as docker/Dockerfile")]
Server = Annotated[str, _matching(SERVER_NAME, "a server's name; use letters and digits, joined by one `-` or `_`")]
ServerPattern = Annotated[str, _matching(r"[\w*-]+", "a server's name; write its key under `mcp`, with any `*`")]
ServiceName = Annotated[str, _matching(SERVICE_NAME, "a service's name; use letters, digits, `-`, `_` and `.`")]
Folder = Annotated[str, _matching(r"(/[^/\x00:,]+)+/?", "an absolute path to a folder; write one such as /data")]
Port = Annotated[str, AfterValidator(check_port), WithJsonSchema({"type": ["integer", "string"]})]
Transport = Annotated[str, AfterValidator(check_transport), WithJsonSchema({"enum": list(TRANSPORTS)})]
Words = Annotated[
    list[Value], WithJsonSchema({"type": ["string", "array"], "items": {"type": ["string", "number", "boolean"]}})
]
Headers = Annotated[
    dict[
        Annotated[str, _matching(r"[\w!#$%&'*+.^`|~-]+", "a header's name; write one such as Authorization")],
        Annotated[str, AfterValidator(check_header_value), WithJsonSchema({"type": ["string", "number", "boolean"]})],
    ],
    AfterValidator(check_headers),
]
Count = Annotated[int, Field(gt=0, le=10**15)]
Amount = Annotated[float, Field(gt=0, le=10**9)]
Memory = Annotated[int, BeforeValidator(_size(_LEAST_MEMORY, "4g")), _SIZE_SCHEMA]
Size = Annotated[int, BeforeValidator(_size(1, "100m")), _SIZE_SCHEMA]


class Keys(BaseModel):
    """The base of every section of a file: frozen, and with no unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, allow_inf_nan=False)


def described(description: str, default: Any = None, alias: str | None = None) -> Any:
    """Declares a key of a file. Its description is what editors and the manual show."""
    return Field(default, description=description, alias=alias)


class ServiceKeys(Keys):
    """One service under `sandbox.services`."""

    image: Image | None = described("The image of its own container. Without one, it runs in the sandbox.")
    command: str | list[Value] | None = described(
        "In the sandbox, a line of bash. With an image, words in place of its `CMD`, which no shell reads."
    )
    entrypoint: list[Value] | None = described("In place of the image's entrypoint.")
    env: dict[Annotated[str, _matching(r"[^=\x00]+", "a variable's name")], Value] = described("Variables to set.", {})
    ready: int | Text | None = described("A port that listens, or a command that succeeds, once it is ready.")
    timeout: Amount | None = described("The most seconds until it is ready; by default 120.")
    aliases: list[ServiceName] = described("Further names by which it is reached.", [])
    data: list[Folder] = described("Folders whose content lasts, besides `/data` and the image's volumes.", [])
    user: Text | None = described("In place of the image's user.")
    workdir: Folder | None = described("In place of the image's working folder.")

    @field_validator("command", "ready", mode="before")
    @classmethod
    def _as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        """Reads what YAML has typed by itself: `true` is a program, and a number in quotes is still a port."""
        if isinstance(value, list) and info.field_name == "command":
            return [_word(each) for each in value]
        if isinstance(value, list | dict):
            raise ValueError("this takes one value; write a command as one line.")
        text = _word(value)
        if info.field_name == "ready" and isinstance(text, str) and re.fullmatch(r"-?[0-9.]{1,20}", text):
            if not (text.isdigit() and 1 <= int(text) <= 65535):
                raise ValueError(f"{text} is not a port; write a number from 1 to 65535, or a command.")
            return int(text)
        return text

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if not (self.image or self.command):
            raise ValueError("it has neither `image` nor `command`; add one.")
        if not self.image and (own := [key for key in ("entrypoint", "data", "user") if getattr(self, key)]):
            raise ValueError(f"`{own[0]}` is only for a service with an `image`; add one, or remove the key.")
        if self.image and isinstance(self.command, str):
            try:
                shlex.split(self.command)
            except ValueError:
                raise ValueError("its `command` has a quote that is never closed; close it.") from None
        return self


def _word(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, bool | int | float) else value


class SandboxKeys(Keys):
    """A policy's `sandbox` section."""

    image: Image | None = described("The container's image. A file sets this or `dockerfile`, not both.")
    dockerfile: RepoPath | None = described("A Dockerfile to build the image from, relative to the repo.")
    build_context: RepoPath | None = described("The folder that the Dockerfile copies from; by default its own.")
    build_args: dict[Variable, Value] = described("Values for the Dockerfile's `ARG` lines.", {})
    build_target: Stage | None = described("The Dockerfile's stage to build; by default the last.")
    devcontainer: RepoPath | None = described(
        "Which devcontainer to use: a folder in `.devcontainer`, or a file's path."
    )
    packages: list[Package] = described("System packages to add to the image.", [])
    setup: list[Text] = described("Commands that run before the first model request.", [])
    setup_env: list[Variable] = described("Host variables that only set-up sees.", [])
    setup_hosts: list[Host] = described("Hosts that only set-up reaches, even at a private address.", [])
    start: list[Text] = described("Commands that run each time a container starts, under the agent's rules.", [])
    compose: RepoPath | None = described("A Compose file, whose services that name an image are started.")
    services: Annotated[dict[ServiceName, ServiceKeys], Field(max_length=MAX_SERVICES)] = described(
        "Programs that run beside the agent, such as a database, and are reached by name or as `localhost`.", {}
    )
    ports: list[Port] = described("Ports to publish on this machine's 127.0.0.1, as `PORT` or `HOSTPORT:PORT`.", [])
    workspace_aliases: list[Alias] = described(
        "Further paths in the container that show the workspace, such as `/app`.", []
    )
    cache_inputs: list[Glob] = described("Files whose change makes set-up run again.", [])
    include: list[Glob] = described("Files that git ignores, to bring into the sandbox.", [])
    env: dict[Variable, Value] = described("Variables to set in the sandbox.", {})
    pass_env: list[Variable] = described(
        "Host variables that the agent's commands see; masked in results and logs.", []
    )
    memory: Memory | None = described("The most memory; by default `4g`, and at least `32m`.")
    cpus: Annotated[float, Field(ge=0.01, le=4096)] | None = described("The most processor cores; by default 2.")
    pids: Annotated[int, Field(ge=32, le=10**15)] | None = described(
        "The most processes and threads; by default 1,024, and at least 32."
    )
    runtime: Runtime | None = described("The container runtime, such as `runsc`.")

    @model_validator(mode="after")
    def _one_image(self) -> Self:
        if self.image and self.dockerfile:
            raise ValueError("`image` and `dockerfile` are both set; keep one.")
        return self


class LimitKeys(Keys):
    """A policy's `limits` section."""

    steps: Count | None = described("The most model requests; by default 200.")
    tokens: Count | None = described("The most tokens, in and out.")
    cost_usd: Amount | None = described("The highest cost, in US dollars.")
    seconds: Amount | None = described("The longest time, in seconds.")
    output_file_bytes: Size | None = described("The most output of one command; by default `1g`.")


class HookKeys(Keys):
    """A policy's `hooks` section."""

    after_edit: list[Text] = described(
        'Commands to run in the sandbox after a call changed files, which are `"$@"`.', []
    )


class ServerKeys(Keys):
    """One server under a policy's `mcp`."""

    hints: ClassVar[dict[str, str]] = FOREIGN_KEYS

    type: Transport | None = described("The transport; by default `stdio`, or `http` for a `url`.")
    command: Words = described("The program, or a list of it and its arguments. It runs in the sandbox.", [])
    args: list[Value] = described("The program's arguments. `${NAME}` is a variable that commands have.", [])
    env: dict[Variable, Value] = described("Variables to set for the program.", {})
    cwd: Value = described("The program's working folder; by default the workspace.", "")
    url: Annotated[str, AfterValidator(check_url)] | None = described("A remote server, which the host connects to.")
    headers: Headers = described(
        "Headers for a remote server. `${NAME}` is a variable of the host's, and stays there.", {}
    )
    description: Value = described("A comment.", "")
    disabled: bool = described("Leaves this entry out.", False)

    @model_validator(mode="before")
    @classmethod
    def _command_as_words(cls, keys: Any) -> Any:
        """Reads a `command` that is text: as the program if there are `args`, and otherwise as a whole line."""
        if not isinstance(keys, dict) or not isinstance(line := _word(keys.get("command")), str):
            return keys
        if keys.get("args") and line.strip():
            return keys | {"command": [line.strip()]}
        words = split_command(line)
        return keys | {"command": words[:1], "args": words[1:]}

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.command) == bool(self.url):
            has = "both `command` and `url`; keep one" if self.url else "neither `command` nor `url`; add one"
            raise ValueError(f"it has {has}.")
        if self.type and (self.type == "stdio") != bool(self.command):
            wanted = "url" if self.command else "command"
            raise ValueError(f"a server of type {self.type} needs a `{wanted}`; correct the type, or remove it.")
        if self.url and (own := [key for key in ("args", "env", "cwd") if getattr(self, key)]):
            raise ValueError(f"`{own[0]}` is only for a `command`; remove it, and give any token under `headers`.")
        if self.command and self.headers:
            raise ValueError("`headers` is only for a `url`; remove it, and give any token under `env`.")
        for text in (*self.command[:1], *self.args, *self.env.values(), self.cwd):
            respelt(text)
        return self


class ExampleKeys(Keys):
    """One item of a policy's `examples`."""

    call: Call = Field(description="A call, such as `bash(git push origin main)`.")
    expect: Verdict = Field(description="The decision that it must get.")


class PolicyFile(Keys):
    """The top-level keys of any policy file."""

    version: Version | None = described("The format's version.")
    extends: Text | None = described("A preset (`default`, `ci`, `review`), or a file relative to this one.")
    mode: Mode | None = described("What the agent may do where no rule matches; by default `ask`.")
    approve: Approve | None = described(
        "With `effects`, commands run unasked, and in `ask` mode their changes need a yes."
    )
    allow: list[AllowRule] = described("Rules for what needs no approval, such as `bash(pytest *)`.", [])
    ask: list[AskRule] = described("Rules for what always needs approval. Ask beats allow.", [])
    deny: list[DenyRule] = described("Rules for what is refused. Deny beats ask and allow.", [])
    sandbox: SandboxKeys | None = described("The container: its image, set-up, variables and caps.")
    limits: LimitKeys | None = described("Budgets for one run.")
    hooks: HookKeys | None = described("Commands that run by themselves.")
    mcp: dict[Server, ServerKeys] = described("MCP servers by name. Their tools are called `SERVER__TOOL`.", {})
    examples: list[ExampleKeys] = described("Decisions that `agent-box policy check` verifies.", [])


class OrganisationFile(PolicyFile):
    """A policy file with the keys that only an organisation may set."""

    max_mode: Mode | None = described("Only in an organisation's policy: the freest mode that anyone may use.")
    models: Annotated[list[Annotated[str, AfterValidator(_model)]], Field(min_length=1)] | None = described(
        "Only in an organisation's policy: the allowed models (`PROVIDER/NAME`, with `*`) and addresses."
    )
    audit_log: Text | None = described(
        "Only in an organisation's policy: a JSON Lines file that records every session."
    )
    hosts: list[Host] | None = described("Only in an organisation's policy: the only hosts that may be reached.")
    images: list[ImagePattern] | None = described(
        "Only in an organisation's policy: the only images to run or build on."
    )
    mcp_servers: list[ServerPattern] | None = described(
        "Only in an organisation's policy: the only MCP servers, by name."
    )
    lock_allow: bool | None = described(
        "Only in an organisation's policy: only its own allow rules and `approve` count."
    )


def json_schema() -> str:
    """Returns the JSON Schema of a policy file, as text."""
    schema = OrganisationFile.model_json_schema()
    for model in (schema, *schema["$defs"].values()):
        model.pop("description", None)  # the class's docstring, which is not written for a policy's author
        for key in model["properties"].values():
            key.pop("title", None)
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(head | schema | {"title": "agent-box policy"}, indent=2) + "\n"


if __name__ == "__main__":
    print(json_schema(), end="")
