"""Checks for the optional parts of an installation."""

import importlib.metadata
import importlib.util
import json
import shlex
import sys
from pathlib import Path
from urllib.parse import unquote

from agent_box.runner.util.errors import UsageError

_MODULES = {"mcp": ("mcp", "mcp_types"), "acp": ("acp",), "inspect": ("inspect_ai",), "socks": ("socksio",)}


def require_extra(extra: str, wanted_by: str) -> None:
    """Raises `UsageError`, with the command that installs it, unless an extra is there."""
    if not _is_installed(extra):
        raise UsageError(f"{wanted_by} needs the `{extra}` extra; install it with:\n  {install_command(extra)}")


def socks_advice() -> str:
    """Says, as a phrase, what the host's HTTP clients lack for a SOCKS proxy, and how to install it."""
    return f"a SOCKS proxy needs the socksio package, so run `{install_command('socks')}`"


def install_command(extra: str) -> str:
    """Returns the command that adds an extra to this installation, from the place where that came from."""
    extras = ",".join(name for name in _MODULES if name == extra or _is_installed(name))
    distribution = importlib.metadata.distribution("agent-box")
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    url = origin.get("url", "file:///path/to/agent-box")
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    is_path = url.startswith("file://")
    wanted = [f"{unquote(url.removeprefix('file://'))}[{extras}]" if is_path else f"agent-box[{extras}] @ {url}"]
    if origin.get("dir_info", {}).get("editable"):
        wanted.insert(0, "--editable")
    if Path(sys.prefix, "pipx_metadata.json").exists():
        return shlex.join(["pipx", "install", "--force", *wanted])
    if Path(sys.prefix, "uv-receipt.toml").exists():
        return shlex.join(["uv", "tool", "install", "--force", *wanted])
    return shlex.join([sys.executable, "-m", "pip", "install", *wanted])


def _is_installed(extra: str) -> bool:
    return all(map(importlib.util.find_spec, _MODULES[extra]))
