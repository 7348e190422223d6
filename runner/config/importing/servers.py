"""Converts one server of `.mcp.json`."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agent_box.policies import hosts
from agent_box.policies.placeholders import PLACEHOLDER, with_defaults
from agent_box.policies.reading import server_of
from agent_box.policies.schema import ServerKeys
from agent_box.policies.servers import FOREIGN_KEYS, endpoint, is_written_out
from agent_box.policies.settings import McpServer
from agent_box.runner.config.importing.reading import as_object, as_texts
from agent_box.runner.config.importing.rules import NotConverted, server_name
from agent_box.sandbox.egress.addresses import RUNNER, reach
from agent_box.sandbox.engine import WORKSPACE

_SYNONYMS = {"serverurl": "url", "httpurl": "url", "transport": "type", "transporttype": "type", "environment": "env"}
_PERSONAL_PATH = re.compile(r"[A-Za-z]:[\\/]|/(?:Users|home|mnt|Applications|opt/homebrew)/|~/")


@dataclass
class Converted:
    """A server as a policy has it, with the tools to deny and a phrase on each thing that its user must know."""

    name: str
    keys: dict[str, Any] = field(default_factory=dict)
    denied_tools: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def server(self) -> McpServer:
        """The server that the keys describe."""
        return server_of(ServerKeys.model_validate(self.keys))


def convert_server(name: str, given: Any, folder: Path) -> Converted:
    """Converts an entry for the repo in `folder`. Raises `NotConverted`, or `PolicyError` if it is no object."""
    keys = as_object(given, "its entry")
    converted = Converted(server_name(name))
    if not converted.name:
        raise NotConverted("a name here needs ASCII letters or digits")
    if converted.name != name:
        converted.notes.append(f"it is called {converted.name} here")
    entry = {_SYNONYMS.get(key, key): value for key, value in keys.items() if value != ""}
    written = {_SYNONYMS.get(key, key): spelling for key, spelling in keys.written.items()}
    if _text(entry.pop("disabled", False)) == "true" or _text(entry.pop("enabled", True)) == "false":
        raise NotConverted("it is disabled")
    entry.pop("description", None)
    converted.denied_tools = as_texts(entry.pop("disabledtools", None)) + as_texts(entry.pop("excludetools", None))
    if entry.get("tools") == ["*"]:
        del entry["tools"]
    if "type" in entry:
        converted.keys["type"] = entry.pop("type")
    if "command" in entry:
        _take_program(converted, entry, folder)
    else:
        _take_address(converted, entry)
    try:
        server = converted.server
    except ValidationError as error:
        first = error.errors()[0]
        cause = first["ctx"]["error"] if first["type"] == "value_error" else first["msg"]
        raise NotConverted(": ".join(map(str, (*first["loc"][:1], cause)))) from None
    converted.notes += _needs(server)
    for key in entry:
        converted.notes.append(f"`{written[key]}` is left out: {FOREIGN_KEYS.get(key, 'it has no use here')}")
    return converted


def _take_program(converted: Converted, entry: dict[str, Any], folder: Path) -> None:
    def moved(value: Any) -> Any:
        """Returns a value as text, with the repo's place on this machine as the sandbox has it."""
        if isinstance(value, list):
            return list(map(moved, value))
        if isinstance(value, dict):
            return {key: moved(each) for key, each in value.items() if each is not None}
        return re.sub(rf"(?<![^=:]){re.escape(str(folder))}(?=/|$)", WORKSPACE, _text(value))

    keys: dict[str, Any] = {key: moved(entry.pop(key)) for key in ("command", "args", "env", "cwd") if key in entry}
    if "args" in keys and (args := as_texts(keys["args"])):
        if keys["command"] in ("cmd", "cmd.exe") and len(args) > 1 and args[0].lower() == "/c":
            _, keys["command"], *args = args  # how Windows starts npx
        keys["args"] = args
    converted.keys |= keys


def _take_address(converted: Converted, entry: dict[str, Any]) -> None:
    def variable_for(*words: str) -> str:
        name = re.sub(r"[^A-Za-z0-9]+", "_", "_".join(words)).strip("_").upper()
        return f"${{{name if name[:1].isalpha() else f'MCP_{name}'}}}"

    def without_inputs(value: Any) -> str:
        return re.sub(r"\$\{input:([^{}]*)\}", lambda found: variable_for(found[1]), _text(value))

    if "url" in entry:
        url = without_inputs(entry.pop("url"))
        origin = re.match(rf"(?:{PLACEHOLDER.pattern}|//|[^/?#])*", url)[0]  # type: ignore[index]
        converted.keys["url"] = with_defaults(origin) + url[len(origin) :]
    if isinstance(entry.get("headers"), dict):
        headers = {name: without_inputs(value) for name, value in entry.pop("headers").items() if value is not None}
        for name, value in headers.items():
            if is_written_out(name, value):
                variable = variable_for(converted.name, "token" if name.lower() == "authorization" else name)
                scheme = re.match(r"(?i)\s*(?:(?:bearer|basic|token) +)?", value)[0]  # type: ignore[index]
                headers[name] = scheme + variable
                converted.notes.append(f"the token in {name} is not copied; put it in {variable[2:-1]}")
        converted.keys["headers"] = headers


def _needs(server: McpServer) -> list[str]:
    """Says what else the server needs before it can work."""
    if server.url:
        host, port = endpoint(server.url)
        if host in ("localhost", RUNNER) or reach(host) == "private":
            return [f"its address is private, so it needs the rule allow net({hosts.pattern_for(host, port)})"]
        return []
    needs = []
    if wanted := server.wanted_variables:
        needs.append(f"it gets {', '.join(wanted)} only by sandbox.pass_env")
    if secrets := [name for name, value in server.env.items() if is_written_out(name, value)]:
        needs.append(f"{', '.join(secrets)} is written out, so logs will hold it; use a variable and sandbox.pass_env")
    if paths := [word for word in (*server.command, *server.args, server.cwd) if _PERSONAL_PATH.match(word)]:
        needs.append(f"the sandbox has no {paths[0]}; install the server by sandbox.setup, and correct the path")
    elif server.command[0] in ("docker", "podman"):
        needs.append("the sandbox runs no containers; install the server by sandbox.setup, or give its `url`")
    elif server.command[0] in ("npx", "uvx", "bunx", "pipx"):
        needs.append(f"{server.command[0]} must be in the image, and needs a net rule for whatever it downloads")
    return needs


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
