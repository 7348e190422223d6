"""Converts Claude Code's project settings and `.mcp.json`, for `init`."""

from dataclasses import dataclass, field

from agent_box.policies.decision import STRICTEST_FIRST, Mode, Rule
from agent_box.policies.errors import PolicyError
from agent_box.policies.rules import parse_rule
from agent_box.policies.settings import McpServer
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.config.importing.reading import (
    LOCAL_SETTINGS,
    SERVERS,
    SETTINGS,
    Keys,
    as_object,
    as_texts,
    read_object,
)
from agent_box.runner.config.importing.rules import NotConverted, convert_rule
from agent_box.runner.config.importing.servers import Converted, convert_server
from agent_box.runner.config.importing.unused import unused_files

_MODES: dict[str, Mode | None] = {"default": None, "acceptedits": "edit", "plan": "read-only"}


@dataclass
class Imported:
    """What was converted, and a sentence on each thing that was not."""

    files: list[str] = field(default_factory=list)
    mode: Mode | None = None
    rules: list[Rule] = field(default_factory=list)
    mcp: dict[str, Converted] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # on what was converted, but may not work as it stands
    left_out: list[str] = field(default_factory=list)

    @property
    def widening(self) -> list[str]:
        """The lines of the policy that let the agent do more."""
        allowed = (f"allow {rule.text}" for rule in self.rules if rule.verdict == "allow")
        servers = (f"mcp {name}: {_summary(each.server)}" for name, each in self.mcp.items())
        mode = ["mode edit"] if self.mode == "edit" else []
        return [*mode, *allowed, *servers]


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
    imported.left_out += unused_files(files)
    imported.rules = list(dict.fromkeys(imported.rules))
    return imported


def _summary(server: McpServer) -> str:
    if server.url:
        return f"{server.url}, which receives {', '.join(server.received_variables) or 'no variable'}"
    return " ".join((*server.command, *server.args))


def _take_settings(imported: Imported, keys: Keys, name: str, files: RepoFiles) -> None:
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
    keys.pop("$schema", None)
    if others := [*(f"permissions.{key}" for key in permissions.as_written()), *keys.as_written()]:
        imported.left_out.append(f"{name}: {', '.join(others)}.")


def _take_denials(imported: Imported, keys: Keys, name: str, files: RepoFiles) -> None:
    """Takes only the deny rules of one person's own settings, since the policy is for everybody."""
    permissions = as_object(keys.pop("permissions", None), f"{name}: permissions")
    _take_settings(imported, Keys({"permissions": {"deny": permissions.pop("deny", None)}}), name, files)
    if keys or permissions:
        imported.left_out.append(f"{name}: all but its deny rules, since it is yours alone; your config can take them.")


def _take_servers(imported: Imported, keys: Keys, name: str, files: RepoFiles) -> None:
    servers = keys.get("mcpservers") or keys.get("servers") or keys.as_written()
    as_object(servers, f"{name}: mcpServers")
    for written, entry in servers.items():
        try:
            converted = convert_server(written, entry, files.folder)
            if converted.name in imported.mcp:
                raise NotConverted(f"another is already called {converted.name}")
            denials = [parse_rule(f"mcp({converted.name}.{tool})", "deny", "") for tool in converted.denied_tools]
        except (NotConverted, PolicyError) as why:
            imported.left_out.append(f"{name}: the server {written}: {str(why).rstrip('.')}.")
            continue
        imported.mcp[converted.name] = converted
        imported.rules += denials
        imported.notes += [f"{name}: the server {written}: {note.rstrip('.')}." for note in converted.notes]
