"""Writes the reference's tables of commands, flags and keys from the source: `python -m scripts.reference`.

A table goes between `<!-- generated: NAME -->` and `<!-- end -->`. Its words are the help texts and the fields'
descriptions, so change them there.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from pathlib import Path
from typing import Any, get_args, get_type_hints

import typer
from pydantic import BaseModel

from agent_box.policies.schema import OrganisationFile, PolicyFile
from agent_box.runner.cli.commands import app
from agent_box.runner.config.schemas import UserFile
from agent_box.runner.workflows.tasks.file import TaskKeys

FOLDER = Path(__file__).parents[1] / "docs/reference"
REGION = re.compile(r"(?<=<!-- generated: )(.+?) -->\n.*?(?=<!-- end -->)", re.DOTALL)

# The pages that say more about commands and flags, and about keys.
COMMAND_LINKS = {
    "terminal.md": ["run"],
    "sessions.md": ["resume", "fork", "replay", "sessions", "prune", "diff", "apply", "undo", "export", "report"],
    "workspace.md": ["--changes", "--message", "--base"],
    "automation.md#task-files": ["task"],
    "automation.md#batches": ["batch"],
    "automation.md#checks": ["--check"],
    "automation.md#results-as-json": ["--output-schema"],
    "automation.md#best-of-n": ["--best-of"],
    "#approving-effects": ["--approve"],
    "#result": ["--output"],
    "policy.md": ["policy check", "policy show", "policy explain"],
    "policy.md#modes": ["--mode"],
    "policy.md#rules": ["--allow", "--deny"],
    "policy.md#trust": ["trust", "--policy", "--policy-ref"],
    "config.md": ["config get", "config set", "config path"],
    "models.md": ["doctor", "--model", "--max-steps", "--summary-model", "--context-window", "--reasoning"],
    "prompt.md": ["--instructions", "--system-prompt"],
    "tools.md": ["--attach"],
    "sandbox.md": ["--image"],
    "projects.md": ["init", "--setup"],
    "services.md": ["shell", "cp", "--publish"],
    "kubernetes.md": ["--engine"],
    "../guides/own-agent.md": ["mcp", "launch"],
    "../guides/editors.md": ["acp"],
}
KEY_LINKS = {
    "commands.md#approving-effects": ["approve"],
    "models.md": ["model", "providers", "model_overrides"],
    "tools.md": ["hooks.after_edit"],
    "sandbox.md": ["sandbox.image"],
    "projects.md": ["sandbox.devcontainer", "sandbox.setup", "sandbox.start", "sandbox.workspace_aliases"],
    "services.md": ["sandbox.services", "sandbox.compose", "sandbox.ports"],
    "mcp.md": ["mcp"],
    "#hosts": ["hosts"],
    "#images": ["images"],
    "#mcp_servers": ["mcp_servers"],
    "#lock_allow": ["lock_allow"],
    "../internals/formats.md#the-audit-log": ["audit_log"],
    "kubernetes.md": ["kubernetes"],
}
_EXPLAINED_ONCE = ("ID", "ID...", "PROMPT")  # arguments that the page describes for all commands together
_TYPES = {"string": "text", "integer": "number", "array": "list", "object": "mapping", "boolean": "true or false"}

Schema = dict[str, Any]
Command = Any  # typer's classes for commands and their parameters differ between its versions


def _table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (head, *rows)]
    lines.insert(1, "|---" * len(head) + "|")
    return "\n".join(lines)


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _linked(text: str, name: str, links: dict[str, list[str]] = COMMAND_LINKS) -> str:
    """Returns text as code, and as a link if some page says more about `name`."""
    page = next((page for page, names in links.items() if name in names), None)
    return f"[`{text}`]({page})" if page else f"`{text}`"


def _markdown(text: str) -> str:
    """Marks the flags, variables and quoted rules of a help text as code."""
    return re.sub(
        r"`[^`]*`|(?<![\w`])'([^']+)'|--[a-z-]+|AGENT_BOX_\w+", lambda m: f"`{m[1] or m[0].strip('`')}`", text
    )


def _commands(group: Command, prefix: str = "") -> Iterator[tuple[str, Command]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands(command, f"{name} ")
        else:
            yield prefix + name, command


def _is_flag(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "option")


def _spelling(command: Command, parameter: Any) -> str:
    """Returns an argument or a flag as it is typed, such as `PROMPT` or `--changes apply|keep`."""
    hint: Any = get_type_hints(command.callback).get(parameter.name)
    enums = [each for each in (hint, *get_args(hint)) if isinstance(each, type) and issubclass(each, Enum)]
    value = "|".join(choice.value for enum in enums for choice in enum) or parameter.metavar or ""
    if _is_flag(parameter):
        return f"{', '.join(parameter.opts)} {value}".strip()
    return value.strip("[]") or str(parameter.name).upper()


def _meaning(parameter: Any) -> str:
    default = f" Default: `{parameter.default}`." if parameter.default and "Default" not in parameter.help else ""
    return _markdown(parameter.help) + default


def _synopsis(name: str, command: Command) -> str:
    shown = [each for each in command.params if each.required or not _is_flag(each)]
    words = [(_spelling(command, each).split(", ")[-1], each.required) for each in shown]
    return " ".join([name, *(word if required else f"[{word}]" for word, required in words)])


def _command_tables() -> dict[str, str]:
    root: Command = typer.main.get_command(app)
    commands = dict(_commands(root))
    parameters = {
        name: [(_spelling(command, each), _meaning(each)) for each in command.params if each.name != "verbose"]
        for name, command in commands.items()
    }
    shared = [row for row in parameters["run"] if row[0].startswith("--")]
    own: dict[tuple[str, str], list[str]] = {}  # the commands that have each other argument or flag
    takers: dict[str, list[str]] = {}  # the commands that take each selection of the shared flags
    for name, rows in parameters.items():
        for row in rows:
            if row not in shared and row[0] not in _EXPLAINED_ONCE:
                own.setdefault(row, []).append(name)
        if taken := [row[0].split()[0] for row in shared if row in rows]:
            takers.setdefault("All" if len(taken) == len(shared) else _code(taken), []).append(name)
    overview = [(_linked(_synopsis(name, each), name), _markdown(each.help)) for name, each in commands.items()]
    return {
        "commands": _table(("Command", "What it does"), overview),
        "own flags": _table(
            ("Command", "Argument or flag", "Meaning"),
            [(_code(names), f"`{spelling}`", meaning) for (spelling, meaning), names in own.items()],
        ),
        "shared flags": _table(("Flag", "Meaning"), [(_linked(flag, flag.split()[0]), text) for flag, text in shared]),
        "who takes shared flags": _table(
            ("Command", "Flags of `run` that it takes"), [(_code(names), flags) for flags, names in takers.items()]
        ),
        "top flags": _table(("Flag", "Meaning"), [(_code(each.opts), _meaning(each)) for each in root.params]),
    }


def _forms(schema: Schema, definitions: Schema) -> list[Schema]:
    """Returns the forms that a value may take, other than null."""
    forms = [each for each in schema.get("anyOf", [schema]) if each.get("type") != "null"]
    return [definitions[each["$ref"].rpartition("/")[2]] if "$ref" in each else each for each in forms]


def _takes(form: Schema) -> str:
    if choices := form.get("enum", [form["const"]] if "const" in form else []):
        return _code(choices)
    kinds = form.get("type", "anything")
    if "string" in kinds and "boolean" in kinds:  # any scalar, read as the text that was written
        return "text"
    return " or ".join(_TYPES.get(kind, kind) for kind in ([kinds] if isinstance(kinds, str) else kinds))


def _keys(schema: Schema, definitions: Schema, path: str = "") -> Iterator[tuple[str, str, str]]:
    """Yields the path, the type and the description of every key under a value."""
    for form in _forms(schema, definitions):
        for name, key in form.get("properties", {}).items():
            full = f"{path}.{name}".lstrip(".")
            if "description" not in key:
                raise ValueError(f"The key {full} has no description; give its field one.")
            yield full, " or ".join(map(_takes, _forms(key, definitions))), key["description"]
            yield from _keys(key, definitions, full)
        for suffix, inner in ((".NAME", form.get("additionalProperties")), ("[]", form.get("items"))):
            if isinstance(inner, dict):
                yield from _keys(inner, definitions, path + suffix)


def _key_tables(
    name: str, model: type[BaseModel], sections: Sequence[str] = (), base: type[BaseModel] | None = None
) -> dict[str, str]:
    """Returns a table for each of a file's `sections`, and one for its other keys. Those of `base` are left out."""
    schema = model.model_json_schema()
    schema["properties"] = {k: v for k, v in schema["properties"].items() if not base or k not in base.model_fields}
    rows: dict[str, list[tuple[str, str, str]]] = {}
    for path, takes, description in _keys(schema, schema["$defs"]):
        section = max((each for each in sections if path.startswith(f"{each}.")), key=len, default="")
        key = _linked(path.removeprefix(f"{section}."), path, KEY_LINKS)
        meaning = description.removeprefix("Only in an organisation's policy: ")  # as the table's heading says
        rows.setdefault(section, []).append((key, takes, _markdown(meaning[0].upper() + meaning[1:])))
    return {f"{name} {section}".strip(): _table(("Key", "Takes", "Meaning"), each) for section, each in rows.items()}


def tables() -> dict[str, str]:
    """Returns every table, by the name of its region."""
    return (
        _command_tables()
        | _key_tables("policy", PolicyFile, ["sandbox", "sandbox.services.NAME", "limits", "mcp.NAME"])
        | _key_tables("organisation", OrganisationFile, base=PolicyFile)
        | _key_tables("config", UserFile, ["providers.NAME", "model_overrides.NAME", "kubernetes"], base=PolicyFile)
        | _key_tables("task", TaskKeys, ["inputs.NAME", "steps[]"])
    )


def filled(page: Path, contents: dict[str, str]) -> str:
    """Returns a page's text with each region filled in."""
    return REGION.sub(lambda m: f"{m[1]} -->\n\n{contents[m[1]]}\n\n", page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    current = tables()
    for each_page in FOLDER.glob("*.md"):
        each_page.write_text(filled(each_page, current), encoding="utf-8")
