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
from agent_box.runner.log.session_log import Record
from agent_box.runner.model.types import ModelInfo, ToolSpec
from agent_box.runner.util.text import some
from agent_box.runner.workspace.paths import parents
from agent_box.sandbox.engine import WORKSPACE

_COMMAND_CHARACTERS = 2000
_BARE_WORD = re.compile(r"""[^\s;&|<>()'"=:]+""")
_SHELL_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s;&|<>()'"=:\\])+""")
_BRANCH = "The user's git branch"
_CHANGED = "The repository's instructions have changed"


class Briefing:
    def __init__(self, record: Record, sections: Sequence[Section]) -> None:
        self._record, self._sections = record, sections
        self._room, self._warned = 0, False

    def set_header(self, model: ModelInfo, tools: tuple[ToolSpec, ...]) -> ev.HeaderSet:
        record, old = self._record, self._record.history.header
        first = old.instructions if old else self._instructions(model)  # a change is told as a fact
        system = record.mask(system_prompt(self._sections, [tool.name for tool in tools], first))
        header = ev.HeaderSet(model.provider, model.name, system, tools, dict(model.settings), first)
        if header != old:
            record.emit(header)
            if (tokens := record.history.header_bytes // BYTES_PER_TOKEN) > model.context_window * 0.6:
                size = f"about {tokens:,} of the window's {model.context_window:,} tokens"
                record.emit(ev.Notice(f"The system prompt and tools alone take {size}; check --context-window."))
        return header

    def start_turn(self, model: ModelInfo, tools: tuple[ToolSpec, ...], mode: Mode, branch: str | None) -> None:
        record, header, instructions = self._record, self.set_header(model, tools), self._instructions(model)
        first, system = header.instructions, header.system
        facts = {"Date": _today(), "Mode": MODES[mode]}
        if branch or _BRANCH in record.history.facts:
            facts[_BRANCH] = branch or "none"
        if first in system and (instructions != first or _CHANGED in record.history.facts):
            facts[_CHANGED] = instructions or "there are none now"
        state_facts(record, facts)

    def before_step(self) -> None:
        state_facts(self._record, {"Date": _today()})
        self._bring_nested_instructions()

    def _bring_nested_instructions(self) -> None:
        """Those of each folder that the last step worked in, unless the history already holds them."""
        record, history = self._record, self._record.history
        paths = [change.path for change in record.trees.step_changes]
        paths += [path for call in history.step_calls for path in _paths_in(call)]
        room = self._room // 2
        for folder in sorted({folder for path in paths for folder in (*parents(path), path)} - {"", "."}):
            if NESTED + folder in history.facts or room <= 0 or not folder.isprintable():
                continue
            if text := repo_instructions(record.store, record.trees.current, room, folder):
                tell(record, text, {NESTED + folder: "read them again before you work there"})
                room -= len(text.encode())

    def _instructions(self, model: ModelInfo) -> str:
        record, self._room = self._record, model.context_window * BYTES_PER_TOKEN // 8
        listing, faulty = skills(record.store, record.trees.current, min(self._room // 2, MAX_BYTES))
        if faulty and not self._warned:
            self._warned = True
            record.emit(
                ev.Notice(f"Not offered as skills, for lack of a `description` between --- lines: {some(faulty)}")
            )
        parts = (repo_instructions(record.store, record.trees.current, self._room), listing)
        return record.mask("\n\n".join(filter(None, parts)))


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
