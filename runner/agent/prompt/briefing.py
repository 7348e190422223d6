"""Keeps the model informed: the request's header at the start of a turn, and facts as they change."""

import posixpath
import re
from collections.abc import Sequence
from datetime import date

from agent_box.policies.decision import Mode
from agent_box.runner.agent.prompt.facts import MODES, state_facts, tell
from agent_box.runner.agent.prompt.repo import MAX_BYTES, repo_instructions
from agent_box.runner.agent.prompt.sections import Section
from agent_box.runner.agent.prompt.skills import skills
from agent_box.runner.agent.prompt.system import system_prompt
from agent_box.runner.log import events as ev
from agent_box.runner.log.history import BYTES_PER_TOKEN, NESTED
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.types import ModelInfo, ToolSpec
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.paths import parents
from agent_box.sandbox.engine import WORKSPACE

_COMMAND_CHARACTERS = 2000
_BARE_WORD = re.compile(r"""[^\s;&|<>()'"=:]+""")
_SHELL_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s;&|<>()'"=:\\])+""")
_BRANCH = "The user's git branch"
_CHANGED = "The repository's instructions have changed"


class Briefing:
    def __init__(self, log: SessionLog, sections: Sequence[Section]) -> None:
        self._log, self._sections = log, sections
        self._room, self._warned = 0, False

    def set_header(self, model: ModelInfo, tools: tuple[ToolSpec, ...]) -> ev.HeaderSet:
        log, old = self._log, self._log.history.header
        first = old.instructions if old else self._instructions(model)  # a change is told as a fact
        system = log.mask(system_prompt(self._sections, [tool.name for tool in tools], first))
        header = ev.HeaderSet(model.provider, model.name, system, tools, dict(model.settings), first)
        if header != old:
            log.emit(header)
            if (tokens := log.history.header_bytes // BYTES_PER_TOKEN) > model.context_window * 0.6:
                size = f"about {tokens:,} of the window's {model.context_window:,} tokens"
                log.emit(ev.Notice(f"The system prompt and tools alone take {size}; check --context-window."))
        return header

    def start_turn(self, model: ModelInfo, tools: tuple[ToolSpec, ...], mode: Mode, branch: str | None) -> None:
        log, header, instructions = self._log, self.set_header(model, tools), self._instructions(model)
        first, system = header.instructions, header.system
        facts = {"Date": _today(), "Mode": MODES[mode]}
        if branch or _BRANCH in log.history.facts:
            facts[_BRANCH] = branch or "none"
        if first in system and (instructions != first or _CHANGED in log.history.facts):
            facts[_CHANGED] = instructions or "there are none now"
        state_facts(log, facts)

    def before_step(self) -> None:
        state_facts(self._log, {"Date": _today()})
        self._bring_nested_instructions()

    def _bring_nested_instructions(self) -> None:
        """Those of each folder that the last step worked in, unless the history already holds them."""
        log, history = self._log, self._log.history
        paths = [change.path for change in log.trees.step_changes]
        paths += [path for call in history.step_calls for path in _paths_in(call)]
        room = self._room // 2
        for folder in sorted({folder for path in paths for folder in (*parents(path), path)} - {"", "."}):
            if NESTED + folder in history.facts or room <= 0 or not folder.isprintable():
                continue
            if text := repo_instructions(log.store, log.trees.current, room, folder):
                tell(log, text, {NESTED + folder: "read them again before you work there"})
                room -= len(text.encode())

    def _instructions(self, model: ModelInfo) -> str:
        log, self._room = self._log, model.context_window * BYTES_PER_TOKEN // 8
        listing, faulty = skills(log.store, log.trees.current, min(self._room // 2, MAX_BYTES))
        if faulty and not self._warned:
            self._warned = True
            log.emit(
                ev.Notice(f"Not offered as skills, for lack of a `description` between --- lines: {name_list(faulty)}")
            )
        parts = (repo_instructions(log.store, log.trees.current, self._room), listing)
        return log.mask("\n\n".join(filter(None, parts)))


def _paths_in(call: ev.CallStarted) -> list[str]:
    """A file tool's path, or each word of a command: one that names no folder of the repo comes to nothing."""
    words = _words(call.target[:_COMMAND_CHARACTERS]) if call.tool == "bash" else [call.target]
    return [posixpath.normpath(word).removeprefix(f"{WORKSPACE}/") for word in words]


def _words(command: str) -> list[str]:
    """Each as it stands, and from the folder of the last `cd`. Quoted text counts whole and in its parts."""
    words, folder, previous = _BARE_WORD.findall(command), "", ""
    for found in _SHELL_WORD.findall(command):
        word = re.sub(r"""['"\\]""", "", found)
        words += [word, posixpath.join(folder, word)]
        if previous == "cd":
            folder = posixpath.normpath(words[-1])
        previous = word
    return words


def _today() -> str:
    return date.today().isoformat()
