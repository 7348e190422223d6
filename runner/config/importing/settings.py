"""Converts Claude Code's project settings and `.mcp.json`, for `init`."""

import re
from dataclasses import dataclass, field
from typing import Any

from agent_box.policies.decision import STRICTEST_FIRST, Mode, Rule
from agent_box.policies.errors import PolicyError
from agent_box.policies.rules import SERVER_NAME
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.config.importing.reading import (
    LOCAL_SETTINGS,
    SERVERS,
    SETTINGS,
    as_object,
    as_texts,
    read_object,
)
from agent_box.runner.config.importing.rules import NotConverted, convert_rule

_MODES: dict[str, Mode | None] = {"default": None, "acceptedits": "edit", "plan": "read-only"}
_VARIABLE = re.compile(r"\$\{(\w+)(?::-([^{}]*))?\}")


@dataclass
class Imported:
    """What was converted, and a sentence on each thing that was not."""

    files: list[str] = field(default_factory=list)
    mode: Mode | None = None
    rules: list[Rule] = field(default_factory=list)
    mcp: dict[str, dict[str, Any]] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)

    @property
    def widening(self) -> list[str]:
        """The lines of the policy that let the agent do more."""
        allowed = (f"allow {rule.text}" for rule in self.rules if rule.verdict == "allow")
        servers = (f"mcp {name}: {' '.join(server['command'])}" for name, server in self.mcp.items())
        return [*["mode edit"] * (self.mode == "edit"), *allowed, *servers]


def import_settings(files: RepoFiles) -> Imported:
    """Converts all that has a counterpart. A file that can't be read is named, and stops nothing."""
    imported = Imported()
    for name, take in ((SETTINGS, _take_settings), (LOCAL_SETTINGS, _take_denials), (SERVERS, _take_servers)):
        try:
            if keys := read_object(files, name):
                take(imported, keys, name, files)
                imported.files.append(name)
        except PolicyError as error:
            imported.left_out.append(str(error))
    imported.rules = list(dict.fromkeys(imported.rules))
    return imported


def _take_settings(imported: Imported, keys: dict[str, Any], name: str, files: RepoFiles) -> None:
    permissions = as_object(keys.pop("permissions", None), f"{name}: permissions")
    for verdict in STRICTEST_FIRST:
        for text in as_texts(permissions.pop(verdict, None)):
            try:
                imported.rules += convert_rule(text, verdict, files.folder)
            except NotConverted as why:
                imported.left_out.append(f"{name}: {verdict} {text}: {why}.")
    if (mode := str(permissions.get("defaultmode")).lower()) in _MODES:
        imported.mode = _MODES[mode]
        del permissions["defaultmode"]
    if others := [*(f"permissions.{key}" for key in permissions), *(key for key in keys if key != "$schema")]:
        imported.left_out.append(f"{name}: {', '.join(others)}.")


def _take_denials(imported: Imported, keys: dict[str, Any], name: str, files: RepoFiles) -> None:
    """Takes only the deny rules of one person's own settings, since the policy is for everybody."""
    permissions = as_object(keys.pop("permissions", None), f"{name}: permissions")
    _take_settings(imported, {"permissions": {"deny": permissions.pop("deny", None)}}, name, files)
    if keys or permissions:
        imported.left_out.append(f"{name}: all but its deny rules, since it is yours alone; your config can take them.")


def _take_servers(imported: Imported, keys: dict[str, Any], name: str, files: RepoFiles) -> None:
    servers = keys.get("mcpservers", keys)
    as_object(servers, f"{name}: mcpServers")
    for server, entry in servers.items():
        try:
            imported.mcp[server] = _server(server, as_object(entry, f"{name}: {server}"))
        except (NotConverted, PolicyError) as why:
            imported.left_out.append(f"{name}: the server {server}: {str(why).rstrip('.')}.")
            continue
        if variables := sorted({found[1] for found in _VARIABLE.finditer(str(entry)) if found[2] is None}):
            imported.left_out.append(
                f"{name}: the server {server} gets {', '.join(variables)} only by sandbox.pass_env."
            )


def _server(name: str, entry: dict[str, Any]) -> dict[str, Any]:
    if not re.fullmatch(SERVER_NAME, name):
        raise NotConverted("a name here has only letters and digits, joined by one `-` or `_`")
    if not isinstance(entry.get("command"), str) or not entry["command"].strip():
        raise NotConverted("only a server that a command starts can run in the sandbox")
    command = [_with_defaults(word) for word in (entry["command"], *as_texts(entry.get("args")))]
    if any(map(_VARIABLE.search, command)):
        raise NotConverted("no variable is filled in on a server's command line; have a script read it")
    env = entry.get("env") if isinstance(entry.get("env"), dict) else None
    values = {
        key: _with_defaults(str(value).lower() if isinstance(value, bool) else str(value))
        for key, value in (env or {}).items()
    }
    if any("\0" in word for word in (*command, *values.values())) or not all(
        re.fullmatch(r"[A-Za-z_]\w*", key, re.ASCII) for key in values
    ):
        raise NotConverted("its command or variables hold what no program can be given")
    return {"command": command, **({"env": values} if values else {})}


def _with_defaults(text: str) -> str:
    return _VARIABLE.sub(lambda found: found[0] if found[2] is None else found[2], text)
