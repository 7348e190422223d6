"""Converts one rule of Claude Code's `permissions`."""

import os
import re
from pathlib import Path

from agent_box.policies.decision import Rule, Verdict
from agent_box.policies.errors import PolicyError
from agent_box.policies.rules import parse_rule

_LAST_STAR = re.compile(r" ?:\*$|^([\w.-]+)\*$")  # which stands for any further words
_KINDS = {
    **dict.fromkeys(("edit", "write", "multiedit", "notebookedit"), "edit"),
    **dict.fromkeys(("read", "grep", "glob", "ls", "notebookread"), "read"),
}


class NotConverted(Exception):
    """A setting has no counterpart. The message says why."""


class NotNeeded(NotConverted):
    """A rule is about something that no agent can do here anyway."""


def convert_rule(text: str, verdict: Verdict, folder: Path) -> list[Rule]:
    """Returns the rules that do the same for the repo in `folder`. Raises `NotConverted`."""
    found = re.fullmatch(r"([\w*.-]+)\s*(?:\((.*)\))?", text.strip(), re.DOTALL)
    if not found:
        raise NotConverted("it is no rule")
    inside = (found[2] or "").strip()
    try:
        return [parse_rule(each, verdict, "") for each in _spellings(found[1], inside, verdict, folder)]
    except PolicyError as error:
        raise NotConverted(str(error).rstrip(".")) from None


def server_name(written: str) -> str:
    """Returns a server's name as a policy takes it; empty if nothing is left of it."""
    return re.sub(r"[-_]{2,}", "_", re.sub(r"[^A-Za-z0-9_-]", "_", written)).strip("-_")


def _spellings(tool: str, inside: str, verdict: Verdict, folder: Path) -> list[str]:
    name = tool.lower()
    if name == "bash":
        return ["bash"] if inside in ("", "*", ":*") else [f"bash({_LAST_STAR.sub(_as_words, inside)})"]
    if name == "webfetch":
        if inside.startswith("domain:"):
            return [f"net({inside.removeprefix('domain:').strip()})"]
        raise NotNeeded("there is no such tool here, and a net(HOST) rule binds every program")
    if name.startswith("mcp__"):
        server, _, member = tool[len("mcp__") :].partition("__")
        server = server if "*" in server else server_name(server)
        return [f"mcp({server}.{member})" if member not in ("", "*") else f"mcp({server})"]
    if name not in _KINDS:
        raise NotNeeded("agent-box has no such tool")
    if inside:
        return [f"{_KINDS[name]}({glob})" for glob in _globs(inside, folder)]
    if _KINDS[name] == "edit":
        return ["edit", "write"] if verdict == "allow" else ["edit(**)"]
    if name not in ("read", "grep", "glob"):
        raise NotNeeded("agent-box has no such tool")
    return [name]


def _as_words(star: re.Match[str]) -> str:
    return f"{star[1] or ''} *"


def _globs(written: str, folder: Path) -> list[str]:
    """Returns the patterns for a path. There, `//` starts at the machine's root, and `/` at the project's."""
    if written.startswith(("~/", "//")):
        absolute = os.path.expanduser(written) if written[0] == "~" else written[1:]
        above, anywhere, name = absolute.partition("**/")
        if anywhere and folder.is_relative_to(above):
            written = anywhere + name
        elif f"{absolute}/".startswith(f"{folder}/"):
            written = absolute[len(str(folder)) :] or "**"
        else:
            raise NotNeeded("the sandbox sees nothing outside the repo")
    elif written.startswith("../"):
        raise NotNeeded("the sandbox sees nothing outside the repo")
    braces = re.fullmatch(r"([^{}]*)\{([^{}]*,[^{}]*)\}([^{}]*)", written)
    return [braces[1] + choice + braces[3] for choice in braces[2].split(",")] if braces else [written]
