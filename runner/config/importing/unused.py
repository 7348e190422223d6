"""Names the files of Claude Code and Codex in a repo that have no effect here."""

import os
from collections.abc import Iterator

from agent_box.runner.config.files import RepoFiles, Unreadable
from agent_box.runner.config.importing.reading import LOCAL_SETTINGS, SETTINGS
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.guidance import FURTHER_FILES, MAIN_FILES, SKILL_FOLDERS, spellings

_FOLDERS = (".claude", ".codex")
_RULES = ".claude/rules"
_OVERRIDE = "AGENTS.override.md"
# What agent-box reads, and Claude Code's own checkouts, which are no settings.
_NOT_NAMED = {
    path.lower()
    for path in (SETTINGS, LOCAL_SETTINGS, *FURTHER_FILES, *SKILL_FOLDERS, ".claude/commands", ".claude/worktrees")
}
_AS_SKILLS = "subagents can't be defined here; make each a skill, as .agents/skills/NAME/SKILL.md"
_AS_HOOKS = "these hooks are not run; one that lints or formats can become hooks.after_edit"
_AS_MEMORY = "subagents keep no memory here; put what matters in your instructions"
_INSTEAD = {
    ".claude/agents": _AS_SKILLS,
    ".claude/agent-memory": _AS_MEMORY,
    ".claude/agent-memory-local": _AS_MEMORY,
    ".claude/hooks": _AS_HOOKS,
    ".claude/output-styles": "pass the one that you use with --instructions",
    ".claude/workflows": "write each as a task file, for `agent-box task`",
    ".worktreeinclude": "list the ignored files that the sandbox needs in sandbox.include",
    ".codex/agents": _AS_SKILLS,
    ".codex/config.toml": "write its servers under `mcp` in the policy, and choose the mode and the model yourself",
    ".codex/environments": "put its set-up commands in sandbox.setup",
    ".codex/hooks": _AS_HOOKS,
    ".codex/hooks.json": _AS_HOOKS,
    ".codex/prompts": "move them to .agents/commands",
    ".codex/rules": "write them under `allow`, `ask` and `deny` in the policy, as in bash(git push *)",
    ".codex/skills": "move them to .agents/skills",
}


def unused_files(files: RepoFiles) -> Iterator[str]:
    """Yields a sentence on each such file or folder, with the way to get its effect where there is one."""
    yield from _unread_instructions(files)
    inside = (f"{folder}/{name}" for folder in _FOLDERS for name in files.entries(files.folder / folder))
    unknown = []
    for name in (*inside, ".worktreeinclude"):
        path = files.folder / name
        if name.lower() in (*_NOT_NAMED, _RULES) or not (os.path.isfile(path) or files.entries(path)):
            continue
        if name in _INSTEAD:
            yield f"{name}: {_INSTEAD[name]}."
        elif not path.name.startswith("."):
            unknown.append(name)
    if unknown:
        yield f"{name_list(unknown, 20)}: agent-box gives these no special meaning."


def _unread_instructions(files: RepoFiles) -> Iterator[str]:
    main, text = _main_instructions(files)
    rules = sorted(map(files.name, (files.folder / _RULES).rglob("*.md")))
    override = [_OVERRIDE] if _OVERRIDE in files.entries(files.folder) else []
    for name, paths in ((_RULES, rules), (_OVERRIDE, override)):
        words = (path.replace(" ", "\\ ") for path in paths)
        if lacking := [f"@{word}" for word in words if f"@{word}" not in text and f"@./{word}" not in text]:
            yield f"{name}: the model is not given this; to import it, add to {main}: {' '.join(lacking)}"


def _main_instructions(files: RepoFiles) -> tuple[str, str]:
    """Returns the name and text of the file that the model is given. A new AGENTS.md would displace a CLAUDE.md."""
    for name in (spelling for each in MAIN_FILES for spelling in spellings(each)):
        try:
            if data := files.read(files.folder / name).data:
                return name, data.decode(errors="replace")
        except Unreadable:
            continue
    return MAIN_FILES[0], ""
