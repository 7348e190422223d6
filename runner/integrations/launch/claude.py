"""Confines Claude Code, whose flags can list all the tools, servers and settings that it has."""

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from agent_box.runner.integrations.launch import relay
from agent_box.runner.integrations.launch.arguments import Takes
from agent_box.runner.integrations.launch.program import SERVER, Program, complaint
from agent_box.runner.util.errors import UsageError

_OPTIONS: dict[str, Takes] = {
    "-p --print": "nothing",
    "-c --continue": "nothing",
    "-r --resume": "optional value",
    "--fork-session": "nothing",
    "--session-id": "value",
    "--no-session-persistence": "nothing",
    "-n --name": "value",
    "--model": "value",
    "--fallback-model": "value",
    "--effort": "value",
    "--autocompact": "value",
    "--max-budget-usd": "value",
    "--max-turns": "value",
    "--system-prompt": "value",
    "--append-system-prompt": "value",
    "--input-format": "value",
    "--output-format": "value",
    "--json-schema": "value",
    "--include-partial-messages": "nothing",
    "--replay-user-messages": "nothing",
    "--disable-slash-commands": "nothing",
    "--ax-screen-reader": "nothing",
    "--verbose": "nothing",
    "--debug-file": "path",
    "-h --help": "nothing",
    "-v --version": "nothing",
}
_SETTINGS = {
    "disableAgentView": True,  # whose sessions would start without these flags
    "env": {"ENABLE_TOOL_SEARCH": "false"},  # or it may hide our tools behind a search tool, which is off
}
_CONFINING = {
    "--tools": "",
    "--strict-mcp-config": None,
    "--setting-sources": "user",
    "--allowedTools": f"mcp__{SERVER}",  # since our policy does the asking
    "--disallowedTools": "mcp__ide",  # an editor's server, which can run code
    "--no-chrome": None,
}
_APPEND = "--append-system-prompt"


class Claude(Program):
    """Claude Code."""

    name = "claude"
    title = "Claude Code"
    tested = "2.1.358"
    allowed: Mapping[str, Takes] = _OPTIONS

    @property
    def settings_folder(self) -> Path:
        return Path(os.environ.get("CLAUDE_CONFIG_DIR") or os.path.expanduser("~/.claude"))

    def prepare(self, folder: Path, scratch: Path) -> None:
        done = self.ask(folder, "--help")
        if done.returncode:
            raise self.refusal(f"`claude --help` failed ({complaint(done)})")
        options, _, commands = done.stdout.partition("\nCommands:")
        listed = re.findall(r"--[\w-]+", options)
        if missing := [flag for flag in (*_CONFINING, "--mcp-config", "--settings", _APPEND) if flag not in listed]:
            raise self.refusal(f"it has no {', '.join(missing)}")
        names = "|".join(re.findall(r"^  ([a-z][\w|-]*)", commands, re.MULTILINE)).split("|")
        if (words := self.arguments.words) and (len(words) > 1 or words[0] in names):
            raise UsageError(
                "Claude Code's subcommands are not confined, so only a prompt is passed on; "
                "put the prompt in quotes, or run `claude` itself."
            )

    def command(self, folder: Path, scratch: Path, server: Sequence[str], instructions: str) -> list[str]:
        # `alwaysLoad` holds the first request back until our tools are known, but on a screen only the hook does.
        servers = {"mcpServers": {SERVER: {"command": server[0], "args": server[1:], "alwaysLoad": True}}}
        hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": shlex.join([*server, relay.WAIT])}]}]}
        users = [value or "" for name, value in self.arguments.options if name == _APPEND]
        prompt = scratch / "prompt.md"  # a command line is short, and open to all users
        prompt.write_text("\n\n".join([instructions, *users]), encoding="utf-8", errors="replace")
        return [
            str(self.path),
            *(word for word in self.arguments.spelt() if not word.startswith(_APPEND)),
            *(word for option in _CONFINING.items() for word in option if word is not None),
            *("--settings", json.dumps({**_SETTINGS, "hooks": hooks})),
            *("--mcp-config", json.dumps(servers)),
            *(f"{_APPEND}-file", str(prompt)),
            "--",
            # With the space, a prompt of one word can't be a subcommand that the help page leaves out.
            *(f"{word} " if re.fullmatch(r"[\w-]+", word) else word for word in self.arguments.words),
        ]
