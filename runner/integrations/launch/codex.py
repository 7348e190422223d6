"""Confines Codex, whose tools and servers must be turned off one by one."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from agent_box.runner.integrations.launch.arguments import Takes
from agent_box.runner.integrations.launch.codex_probe import HARMLESS, recording_requests, tools_in
from agent_box.runner.integrations.launch.program import SERVER, Program, complaint
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import name_list, shorten

_OPTIONS: dict[str, Takes] = {
    "-m --model": "value",
    "-c --config": "value",
    "--oss": "nothing",
    "--local-provider": "value",
    "-i --image": "path",
    "--last": "nothing",
    "--include-non-interactive": "nothing",
    "--no-alt-screen": "nothing",
    "--ephemeral": "nothing",
    "--skip-git-repo-check": "nothing",
    "--json": "nothing",
    "--color": "value",
    "--output-schema": "path",
    "-o --output-last-message": "path",
    "-h --help": "nothing",
    "-V --version": "nothing",
}
_KEYS = (  # that `--config` may set
    *("model", "model_provider", "model_providers", "openai_base_url", "service_tier", "personality"),
    *("model_reasoning_effort", "model_reasoning_summary", "model_verbosity", "model_context_window"),
)
_FEATURES_OFF = (
    *("shell_tool", "unified_exec", "shell_snapshot", "view_image", "image_generation", "request_permissions_tool"),
    *("apps", "plugins", "tool_suggest", "skill_mcp_dependency_install", "workspace_dependencies"),
    *("browser_use", "computer_use", "multi_agent", "multi_agent_v2", "memories"),
)
_SETTINGS = {
    **{f"features.{name}": False for name in _FEATURES_OFF},
    "agents.enabled": False,  # a subagent's role can bring settings of its own
    "skills.include_instructions": False,  # they name files on the host, which it can't read
    "web_search": "disabled",
    "sandbox_mode": "read-only",  # for whatever tool might be left
    "approval_policy": "on-request",  # under `never` it declines our questions unseen
    "approvals_reviewer": "user",  # and not a model
}
_MAX_INSTRUCTION_BYTES = 127 << 10  # they go in one argument, of which Linux takes 128 KiB
_EXEC = ("exec", "e")
_CALL_SECONDS = 7 * 24 * 3600  # the session bounds its calls, and a question may wait for long


class Codex(Program):
    """Codex."""

    name = "codex"
    title = "Codex"
    tested = "0.169.0"
    allowed: Mapping[str, Takes] = _OPTIONS

    def __init__(self, arguments: Sequence[str]) -> None:
        super().__init__(arguments)
        self._users_settings = [value or "" for name, value in self.arguments.options if name == "--config"]
        for setting in self._users_settings:
            key = setting.partition("=")[0].strip()
            if key.partition(".")[0] not in _KEYS:
                raise UsageError(
                    f"The setting {shorten(key, 60)!r} is not passed on to Codex, since it could give it tools or "
                    f"servers on the host; leave it out. These are: {', '.join(_KEYS)}."
                )
        self._words = list(self.arguments.words)
        self._subcommands: list[str] = []
        for names in (_EXEC, ("resume", "fork")):
            if self._words and self._words[0] in names:
                self._subcommands.append(self._words.pop(0))
        self._settings: dict[str, Any] = dict(_SETTINGS)

    @property
    def settings_folder(self) -> Path:
        return Path(os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex"))

    def prepare(self, folder: Path, scratch: Path) -> None:
        if self._words and f"\n  {self._words[0]} " in self.ask(folder, *self._subcommands[:1], "--help").stdout:
            raise UsageError(
                f"`codex {self._words[0]}` is not confined; only exec, resume and fork are. Run `codex` itself for it."
            )
        # Or trust in our own empty folder would be asked for, and saved in the user's config.
        self._settings["projects"] = {str(folder): {"trust_level": "trusted"}}
        try:
            servers = self._json(folder, "mcp", "list", "--json")
            self._settings["mcp_servers"] = {server["name"]: {"enabled": False} for server in servers}
            catalog = self._json(folder, "debug", "models")
            for model in catalog["models"]:
                # No setting turns `apply_patch` off, and it reads the host's files even where it can't write them.
                # Without the search, our tools are listed outright, and so is any other for the probe to see.
                model.update(apply_patch_tool_type=None, supports_search_tool=False)
        except (LookupError, TypeError, AttributeError):
            raise self.refusal("its list of servers or of models has a form that we don't know") from None
        (scratch / "models.json").write_text(json.dumps(catalog))
        self._settings["model_catalog_json"] = str(scratch / "models.json")
        self._require_no_tools(folder)

    def command(self, folder: Path, scratch: Path, server: Sequence[str], instructions: str) -> list[str]:
        if len(toml(instructions).encode(errors="replace")) > _MAX_INSTRUCTION_BYTES:
            raise UsageError(
                f"Codex can be given at most {_MAX_INSTRUCTION_BYTES >> 10} KiB of instructions; "
                "shorten the repo's, or those from --instructions."
            )
        servers = dict(self._settings["mcp_servers"])
        name = SERVER
        while name in servers:  # or the user's entry would be merged with ours
            name += "_"
        servers[name] = {
            "command": server[0],
            "args": server[1:],
            "required": True,
            "default_tools_approval_mode": "approve",  # since our policy does the asking
            "tool_timeout_sec": _CALL_SECONDS,
        }
        is_exec = any(name in _EXEC for name in self._subcommands)
        given = [word for word in self.arguments.spelt() if not word.startswith(("--config=", "--skip-git"))]
        return [
            str(self.path),
            *self._flags({"mcp_servers": servers, "developer_instructions": instructions}),
            f"--cd={folder}",  # even if a resumed conversation began elsewhere
            *self._subcommands,
            "--skip-git-repo-check" if is_exec else "--no-daemon",  # a shared server has settings of its own
            *given,
            "--",
            *self._words,
        ]

    def _flags(self, more: Mapping[str, Any]) -> list[str]:
        ours = (f"{key}={toml(value)}" for key, value in {**self._settings, **more}.items())
        return [f"--config={setting}" for setting in (*self._users_settings, *ours)]

    def _json(self, folder: Path, *subcommand: str) -> Any:
        done = self.ask(folder, *self._flags({}), *subcommand)
        try:
            return json.loads(done.stdout)
        except ValueError:
            raise self.refusal(f"`codex {' '.join(subcommand)}` failed ({complaint(done)})") from None

    def _require_no_tools(self, folder: Path) -> None:
        """Has Codex send one request to a model of ours, which needs no log-in, and looks at the tools in it."""
        model = [word for word in self.arguments.spelt() if word.startswith("--model=")]
        with recording_requests() as (url, requests):
            settings = {
                "model_provider": "agent_box_probe",
                "model_providers.agent_box_probe": {"name": "probe", "base_url": url},
                "features.hooks": False,
                "notify": [],
            }
            done = self.ask(folder, *self._flags(settings), "exec", "--skip-git-repo-check", "--ephemeral", *model, ".")
        if not requests:
            raise self.refusal(f"it would not show which tools it has ({complaint(done)})")
        if left := sorted({tool for request in requests for tool in tools_in(request)} - HARMLESS):
            raise self.refusal(f"with all turned off that we know of, it still offers {name_list(left, 10)}")


def toml(value: object) -> str:
    """Writes a value as TOML, on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{toml(key)} = {toml(each)}" for key, each in value.items()) + "}"
    # JSON's strings, numbers and lists of them are TOML's, but for this one character.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
