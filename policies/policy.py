"""A policy after layering, and its decision on each command, path and host."""

import posixpath
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property

from agent_box.policies import hosts
from agent_box.policies.aliases import from_workspace
from agent_box.policies.ceilings import Ceilings
from agent_box.policies.decision import (
    MODES,
    Approve,
    Decision,
    Effect,
    Grant,
    Mode,
    Rule,
    RuleKind,
    Verdict,
    strictest,
)
from agent_box.policies.paths import PathRules, PathSet
from agent_box.policies.rules import literal_glob
from agent_box.policies.settings import Limits, McpServer, SandboxSettings
from agent_box.policies.shell.rules import CommandRules
from agent_box.policies.variants import with_variants

# Files that the user's shell, editor, coding agent, git or CI runs without being asked to.
SELF_RUNNING = (
    ".envrc", "mise.toml", ".mise.toml", "mise.*.toml", ".mise.*.toml", ".mise/", "**/.config/mise*",
    ".husky/", ".githooks/", ".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook.yaml",
    ".lefthook.yaml", "lefthook.toml", "lefthook.json", "lefthook-local.*", ".lefthook-local.*", ".lefthook/",
    ".nvim.lua", ".nvimrc", ".exrc", ".dir-locals.el", "**/.vscode/mcp.json", "**/.zed/debug.json",
    "**/.vscode/tasks.json", "**/.vscode/settings.json", "**/.vscode/launch.json", "*.code-workspace", ".idea/",
    "**/.zed/tasks.json", "**/.zed/settings.json", ".devcontainer/", ".devcontainer.json",
    ".mcp.json", "**/.claude/settings*.json", "**/.cursor/mcp.json", "**/.cursor/hooks.json",
    "**/.claude/hooks/", "**/.cursor/hooks/", "**/.cursor/cli.json", "/.github/hooks/",
    ".codex/", ".gemini/", ".qwen/", ".opencode/", "opencode.json", "opencode.jsonc", "crush.json", ".crush.json",
    ".aider.conf.yml", ".factory/", ".pi/", "**/.amazonq/*.json", "**/.amazonq/cli-agents/", "**/.clinerules/hooks/",
    "**/.continue/mcpServers/", "**/.junie/mcp/", "**/.kilocode/mcp.json", "**/.roo/mcp.json",
    "**/.kiro/agents/", "**/.kiro/hooks/", "**/.kiro/settings/", "**/.windsurf/hooks.json",
    "/.github/workflows/", "/.github/actions/", "/.gitea/workflows/", "/.forgejo/workflows/", "/.circleci/",
    "/.buildkite/", ".gitlab-ci.yml", "Jenkinsfile", "azure-pipelines.yml", "bitbucket-pipelines.yml", ".travis.yml",
)  # fmt: skip
# The origin of the ask rules for the user's live git hooks. Unlike other ask rules, they yield to an allow rule that
# names a place, and don't reach files that git ignores, which are never delivered.
LIVE_HOOKS = "your git hooks, which run on the host by themselves"
_OWN_FILES = Rule("deny", "edit", ".agent-box", "agent-box itself")

_DEFAULTS: dict[str, dict[Mode, Verdict]] = {
    "reading": {"read-only": "allow", "ask": "allow", "edit": "allow", "auto": "allow"},
    "edits": {"read-only": "deny", "ask": "ask", "edit": "allow", "auto": "allow"},
    "commands": {"read-only": "allow", "ask": "ask", "edit": "ask", "auto": "allow"},
    # A read-only workspace does not keep these from changing things elsewhere.
    "remote MCP tools": {"read-only": "ask", "ask": "ask", "edit": "ask", "auto": "allow"},
    "files that run on the host by themselves": {"read-only": "deny", "ask": "ask", "edit": "ask", "auto": "ask"},
    "the network": {"read-only": "deny", "ask": "ask", "edit": "ask", "auto": "ask"},
    "system packages": {"read-only": "deny", "ask": "ask", "edit": "ask", "auto": "ask"},
}
_EFFECTS: dict[str, Effect] = {
    "read": "read",
    "grep": "read",
    "glob": "read",
    "job": "read",
    "write": "edit",
    "edit": "edit",
    "install": "install",
    "delegate": "delegate",
}


@dataclass(frozen=True)
class Policy:
    """The rules and settings that govern a session, and the decisions that follow from them.

    Paths are relative to the workspace; an absolute one lies outside it, where no path rule reaches.
    """

    mode: Mode = "ask"
    rules: tuple[Rule, ...] = ()
    sandbox: SandboxSettings = field(default_factory=SandboxSettings)
    limits: Limits = field(default_factory=Limits)
    mcp: dict[str, McpServer] = field(default_factory=dict)
    after_edit: tuple[str, ...] = ()  # hooks
    approve: Approve = "commands"
    max_mode: Mode = "auto"  # the organisation's ceiling
    ceilings: Ceilings = field(default_factory=Ceilings)  # its others

    def with_grant(self, grant: Grant) -> "Policy | None":
        """Returns a copy with what an answer would allow for the session; None if it can't be, or already is."""
        if grant == "edit":
            return replace(self, mode="edit") if self.mode == "ask" and self.max_mode in MODES[2:] else None
        may_skip = self.mode in ("ask", "edit") and self.approve == "commands" and self.max_mode == "auto"
        return replace(self, approve="effects") if may_skip and not self.ceilings.lock_allow else None

    @property
    def modes(self) -> tuple[Mode, ...]:
        """The modes that the organisation lets a user choose."""
        return MODES[: MODES.index(self.max_mode) + 1]

    @property
    def ways_to_approve(self) -> tuple[Approve, ...]:
        """The values of `approve` that it lets a user choose."""
        if self.ceilings.lock_allow:
            return (self.approve,)
        return ("commands", "effects") if self.max_mode == "auto" or self.approve == "effects" else ("commands",)

    @cached_property
    def by_commands(self) -> "Policy":
        """The same policy, if commands were approved and not their effects."""
        return replace(self, approve="commands")

    def with_rules(self, rules: Iterable[Rule]) -> "Policy":
        """Returns a copy that also has `rules`."""
        return replace(self, rules=(*self.rules, *rules))

    def offers(self, tool: str, effect: Effect) -> bool:
        """Says whether the model is offered the tool, which it is unless the whole tool is denied."""
        return self.decide_tool(tool, effect).verdict != "deny"

    def decide_tool(self, tool: str, effect: Effect) -> Decision:
        """Decides on a tool as a whole, whatever its arguments."""
        if effect == "edit" and self.mode == "read-only":
            return self._default("edits")
        if effect == "install" and self.mode == "read-only":
            return self._default("system packages")
        if effect == "install" and (denial := self.ceilings.deny_builds()):
            return denial
        names = [("tool", tool)]
        if effect == "mcp":
            server, _, name = tool.partition("__")
            if server in self.mcp and (denial := self.ceilings.deny_server(server)):
                return denial
            names += [("mcp", server), ("mcp", f"{server}.*"), ("mcp", f"{server}.{name}"), ("mcp", "*")]
        ruled = strictest(*(Decision.by(rule) for name in names for rule in self._named.get(name, ())))
        if ruled:
            return ruled
        if effect in ("read", "delegate", "edit"):
            return self._default("edits" if effect == "edit" else "reading")
        if effect == "install":
            return self._default("system packages")
        always = {"mcp": (f"mcp({tool.replace('__', '.', 1)})",), "other": (tool,)}.get(effect, ())
        is_remote = effect == "mcp" and self.mcp.get(tool.partition("__")[0], McpServer()).url
        return replace(self._default("remote MCP tools" if is_remote else "commands"), always=always)

    def decide(self, tool: str, effect: Effect, target: str) -> Decision:
        """Decides on a call before it runs. `target` is its command line or path."""
        whole = self.decide_tool(tool, effect)
        part: Decision | None = None
        if effect == "command":
            part = self.commands.decide(target, self._command_default())
        elif effect == "input":
            part = self._decide_input(target)
        elif effect == "install":
            part = self._decide_packages(target.split(), whole)
        elif effect == "edit" and target.startswith("/tmp/") and whole.verdict == "ask" and not whole.rule:
            part = Decision("allow", "the default for the sandbox's /tmp")
        elif effect == "edit" and _configures_programs(target) and not whole.rule and not target.startswith("/tmp/"):
            part = strictest(self.decide_change(target), self._default("commands"))
        elif effect == "edit":
            always = () if whole.rule else _path_rule(target)
            part = self.decide_change(target) or replace(whole, always=always)
        elif tool == "grep" and (asking := self._asks_for_all_in(target)):
            part = strictest(_by(self._reads.match(target)), Decision.by(asking[0]))
        elif effect == "read" and not target.startswith("/") and target not in ("", "."):
            part = _by(self._reads.match(target))
        tightens = whole.verdict == "deny" or (whole.rule and whole.verdict == "ask")
        return strictest(whole if tightens else None, part) or whole

    def decide_change(self, path: str, *, link: bool = False) -> Decision | None:
        """Decides on a change to a path, however it was made. None if neither a rule nor the kind of file has a say."""
        if path.startswith("/"):
            return None
        hidden = self._reads.match(path, link=link)
        if hidden and hidden.verdict == "deny":
            return Decision.by(hidden)
        rule = self._edits.match(path, link=link)
        if not rule or (rule.verdict == "allow" and not rule.pattern.strip("*/")):
            rule = self._hooks.match(path, link=link) or rule
        ruled = _by(rule)
        if ruled or self._self_running.find(path, link=link) is None:
            return ruled
        return replace(self._default("files that run on the host by themselves"), always=_path_rule(path))

    @property
    def asks_about_effects(self) -> bool:
        """Whether commands run unasked, and their changes need a yes."""
        return (self.approve, self.mode) == ("effects", "ask")

    def decide_effect(self, path: str) -> Decision | None:
        """Decides on a change that no rule covers, by a command that nobody approved. None unless that is asked."""
        if not self.asks_about_effects:
            return None
        return Decision("ask", "--approve effects in ask mode", always=_path_rule(path))

    def decide_host(self, host: str, port: int) -> Decision:
        """Decides on a network connection."""
        if denial := self.ceilings.deny_host(host, port):
            return denial
        always = () if self.ceilings.lock_allow else (f"net({hosts.pattern_for(host, port)})",)
        rule = self._hosts.match(host, port)
        # An ask rule needs no trust, so it must not open a network that read-only mode keeps shut.
        if rule and not (rule.verdict == "ask" and self.mode == "read-only"):
            return Decision.by(rule)
        return replace(self._default("the network"), always=always)

    def explain(self, kind: RuleKind, target: str) -> Decision:
        """Returns the decision on a call that is written like a rule."""
        match kind:
            case "bash":
                return self.decide("bash", "command", target)
            case "edit" | "read":
                path = posixpath.normpath(posixpath.join("/workspace", target))
                inside = from_workspace(path, ["/workspace", *self.sandbox.workspace_aliases])
                return self.decide(kind, kind, inside or path)
            case "net":
                host, port = re.fullmatch(r"\[?(.*?)\]?(?::(\d+))?", target, re.DOTALL).groups()  # type: ignore[union-attr]
                return self.decide_host(host, int(port or 443))
            case "install":
                return self.decide("install", "install", target)
            case "mcp":
                denial = self.ceilings.deny_server(target.partition(".")[0])
                return denial or self.decide_tool(target.replace(".", "__", 1), "mcp")
            case "tool":
                return self.decide_tool(target, _EFFECTS.get(target, "mcp" if "__" in target else "command"))

    def unsearched(self, target: str) -> list[str]:
        """Returns the patterns of the files that a search in `target` must pass over, as nobody was asked for them."""
        asked = self._asks_for_all_in(target)
        return [rule.pattern for rule, _ in self._asking_reads if rule not in asked]

    def hides(self, path: str) -> bool:
        """Whether the path must never enter the sandbox."""
        rule = self._reads.match(path)
        return bool(rule and rule.verdict == "deny")

    def forbids(self, path: str) -> bool:
        """Whether a change to the path must never leave the sandbox."""
        decision = self.decide_change(path)
        return bool(decision and decision.rule and decision.verdict == "deny")

    @property
    def hides_anything(self) -> bool:
        """Whether any `read` rule denies."""
        return any(rule.verdict == "deny" for rule in self._of("read"))

    def guarded(self) -> list[str]:
        """Returns patterns for the paths whose changes must be seen even where git ignores them."""
        edits = [rule.pattern for rule in self._of("edit") if rule.verdict != "allow" and rule.origin != LIVE_HOOKS]
        patterns = [
            f"/{_OWN_FILES.pattern}",
            *edits,
            *(rule.pattern for rule in self._of("read") if rule.verdict == "deny"),
        ]
        return ["\\" + pattern if pattern.startswith("#") else pattern for pattern in patterns]

    def _decide_input(self, text: str) -> Decision:
        """Decides on what is typed into a job. That can do anything, so it fares as an unknown program would.

        In case the job is a shell, the deny and ask rules on commands bind it too.
        """
        default = self._command_default()
        as_command = self.commands.decide(text, default)
        guarded = as_command if as_command.rule and as_command.verdict != "allow" else None
        return replace(strictest(guarded, self.commands.decide("_", default)) or default, always=())

    def _decide_packages(self, names: Sequence[str], otherwise: Decision) -> Decision | None:
        rules = self._of("install")
        ruled = {
            name: strictest(*(Decision.by(rule) for rule in rules if fnmatchcase(name.lower(), rule.pattern)))
            for name in names
        }
        unruled = tuple(f"install({name})" for name, decision in ruled.items() if not decision)
        rest = replace(otherwise, always=() if otherwise.rule else unruled) if unruled else None
        return strictest(*ruled.values(), rest)

    def _asks_for_all_in(self, target: str) -> list[Rule]:
        """Returns the ask rules on `read` that cover this file, or everything in this folder."""
        if target.startswith("/"):
            return []
        inside = posixpath.normpath(posixpath.join(target, "\x01\x01"))  # a name that only a wildcard matches
        places = (inside,) if target in ("", ".") else (inside, target)
        return [rule for rule, paths in self._asking_reads if any(paths.find(each) is not None for each in places)]

    def _command_default(self) -> Decision:
        default = self._default("commands")
        return (
            Decision("allow", "--approve effects")
            if self.approve == "effects" and default.verdict == "ask"
            else default
        )

    def _default(self, subject: str) -> Decision:
        return Decision(_DEFAULTS[subject][self.mode], f"the default for {subject} in {self.mode} mode")

    def _of(self, kind: RuleKind) -> Sequence[Rule]:
        return list(with_variants(rule for rule in self.rules if rule.kind == kind))

    @cached_property
    def _named(self) -> dict[tuple[str, str], list[Rule]]:
        named: dict[tuple[str, str], list[Rule]] = {}
        for rule in (*self._of("tool"), *self._of("mcp")):
            named.setdefault((rule.kind, rule.pattern), []).append(rule)
        return named

    @cached_property
    def commands(self) -> CommandRules:
        """The `bash` rules, ready for matching."""
        # Allowing the whole tool allows every command, but, like any rule, no line that can't be analysed.
        whole = [rule for rule in self._named.get(("tool", "bash"), ()) if rule.verdict == "allow"]
        return CommandRules([*self._of("bash"), *(replace(rule, kind="bash", pattern="*") for rule in whole)])

    @cached_property
    def _edits(self) -> PathRules:
        return PathRules([_OWN_FILES, *(rule for rule in self._of("edit") if rule.origin != LIVE_HOOKS)])

    @cached_property
    def _hooks(self) -> PathRules:
        return PathRules([rule for rule in self.rules if rule.origin == LIVE_HOOKS])

    @cached_property
    def _reads(self) -> PathRules:
        return PathRules(self._of("read"))

    @cached_property
    def _asking_reads(self) -> list[tuple[Rule, PathSet]]:
        return [(rule, PathSet([rule.pattern], loose=True)) for rule in self._of("read") if rule.verdict == "ask"]

    @cached_property
    def _self_running(self) -> PathSet:
        return PathSet(SELF_RUNNING, loose=True)

    @cached_property
    def _hosts(self) -> hosts.HostRules:
        return hosts.HostRules(self._of("net"))


def _by(rule: Rule | None) -> Decision | None:
    return Decision.by(rule) if rule else None


def _configures_programs(path: str) -> bool:
    """Says whether a file there can name programs to run.

    A line in `.git/config` or `~/.gitconfig` can make `git status` run anything.
    """
    return ".git" in path.split("/") or path.startswith("/home/")


def _path_rule(path: str) -> tuple[str, ...]:
    """Returns the rule that allows this one path, if it can be written."""
    if path.startswith("/") or not path.isprintable() or path != path.strip():
        return ()
    return (f"edit({literal_glob(path)})",)
