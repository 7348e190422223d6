"""Keeps the model informed: the request's header at the start of a turn, and facts as they change."""

import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import date

from agent_box.policies.decision import Mode
from agent_box.runner.agent.prompt.checkpoint_files import CheckpointFiles
from agent_box.runner.agent.prompt.facts import MODES, state_facts
from agent_box.runner.agent.prompt.instructions import MAX_BYTES, nested_instructions, top_instructions
from agent_box.runner.agent.prompt.sections import Section
from agent_box.runner.agent.prompt.skills import find_skills, skill_list
from agent_box.runner.agent.prompt.system import subagent_prompt, system_prompt
from agent_box.runner.log import events as ev
from agent_box.runner.log.context import in_context
from agent_box.runner.log.history import BYTES_PER_TOKEN
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.types import ModelInfo, ToolSpec
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.paths import parents
from agent_box.sandbox.engine import WORKSPACE

_COMMAND_CHARACTERS = 2000
_BARE_WORD = re.compile(r"""[^\s;&|<>()'"=:]+""")
_SHELL_WORD = re.compile(r"""(?:"[^"]*"|'[^']*'|\\.|[^\s;&|<>()'"=:\\])+""")
_CHANGED = "The repository's instructions have changed"


class Briefing:
    """Logs what the model must know besides the conversation."""

    def __init__(
        self,
        log: SessionLog,
        sections: Sequence[Section],
        prompt: Callable[[Sequence[Section], Sequence[str], str], str] = system_prompt,
    ) -> None:
        self._prompt = prompt
        self._log = log
        self._sections = sections
        self._room = 0  # bytes for the repo's instructions

    def set_header(self, model: ModelInfo, tools: tuple[ToolSpec, ...]) -> ev.HeaderSet:
        """Logs the model, the system prompt and the tools, if any of them has changed."""
        log = self._log
        self._name_replaced_sections()
        old = log.history.header
        first = old.instructions if old else self.repo_instructions(model)  # a change is told as a fact
        system = log.mask(self._prompt(self._sections, [tool.name for tool in tools], first))
        header = ev.HeaderSet(
            provider=model.provider,
            model=model.name,
            system=system,
            tools=tools,
            settings=dict(model.settings),
            instructions=first,
        )
        if header != old:
            log.emit(header)
            tokens = log.history.header_bytes // BYTES_PER_TOKEN
            if tokens > model.context_window * 0.6:
                size = f"about {tokens:,} of the window's {model.context_window:,} tokens"
                log.emit(ev.Notice(f"The system prompt and tools alone take {size}; check --context-window."))
        return header

    def subagent_header(self, tools: tuple[ToolSpec, ...]) -> ev.HeaderSet:
        """Returns the header for a subagent, which has its parent's model and instructions."""
        header = self._log.history.header
        assert header, "a subagent is started by a reply"
        system = subagent_prompt(self._sections, [tool.name for tool in tools], header.instructions)
        return replace(header, system=self._log.mask(system), tools=tools, instructions="")

    def start_turn(
        self, model: ModelInfo, tools: tuple[ToolSpec, ...], mode: Mode, branch: str | None, more: Mapping[str, str]
    ) -> None:
        """Sets the header, and states the date, the mode, the user's branch, `more` and any new instructions."""
        known = self._log.history.facts
        header = self.set_header(model, tools)
        instructions = self.repo_instructions(model)
        facts = turn_facts(mode, branch, more)
        if header.instructions in header.system and (instructions != header.instructions or _CHANGED in known):
            facts[_CHANGED] = instructions or "there are none now"
        state_facts(self._log, facts)

    def before_step(self, more: Mapping[str, str]) -> None:
        """States a new date, what is new in `more`, and the instructions of the folders that the last step used."""
        log = self._log
        state_facts(log, {"Date": _today(), **more})
        paths = [change.path for change in log.trees.step_changes]
        paths += [path for call in log.history.step_calls if not call.subagent for path in _paths_in(call)]
        room = self._room // 2
        files = CheckpointFiles(log.store, log.trees)
        for folder in sorted({folder for path in paths for folder in (*parents(path), path)} - {"", "."}):
            if folder in log.history.instructed_folders or room <= 0 or not folder.isprintable():
                continue
            if posixpath.basename(folder) == ".claude":  # its CLAUDE.md is that of the folder above
                continue
            if text := nested_instructions(files, room, folder):
                log.emit(ev.MessageAdded(in_context(text), "context", instructions_of=folder))
                room -= len(text.encode())
        self._report(files)

    def repo_instructions(self, model: ModelInfo) -> str:
        """Returns the repo's instructions and its list of skills, as of the last checkpoint."""
        log = self._log
        self._room = model.context_window * BYTES_PER_TOKEN // 8
        files = CheckpointFiles(log.store, log.trees)
        parts = (top_instructions(files, self._room), skill_list(find_skills(files), min(self._room // 2, MAX_BYTES)))
        self._report(files)
        return log.mask("\n\n".join(filter(None, parts)))

    def _name_replaced_sections(self) -> None:
        parts = [section.name for section in self._sections if not section.whole]
        if parts and any(section.whole for section in self._sections):
            self._log.notify_once(f"Not used, since --system-prompt replaces the whole prompt: {name_list(parts)}.")

    def _report(self, files: CheckpointFiles) -> None:
        for problem in files.problems:
            self._log.notify_once(problem)


def turn_facts(mode: Mode, branch: str | None, more: Mapping[str, str]) -> dict[str, str]:
    """Returns the facts with which a turn starts. An empty one does not apply."""
    return {"Date": _today(), "Mode": MODES[mode], "The user's git branch": branch or "", **more}


def _paths_in(call: ev.CallStarted) -> list[str]:
    """Returns a file tool's path, or each word of a command: one that names no folder comes to nothing."""
    words = _words(call.target[:_COMMAND_CHARACTERS]) if call.tool == "bash" else [call.target]
    return [posixpath.normpath(word).removeprefix(f"{WORKSPACE}/") for word in words]


def _words(command: str) -> list[str]:
    """Returns a command's words, as they stand and from the folder of the last `cd`. Quoted text is also split."""
    words = _BARE_WORD.findall(command)
    folder = ""
    previous = ""
    for found in _SHELL_WORD.findall(command):
        word = re.sub(r"""['"\\]""", "", found)
        words += [word, posixpath.join(folder, word)]
        if previous == "cd":
            folder = posixpath.normpath(words[-1])
        previous = word
    return words


def _today() -> str:
    return date.today().isoformat()
