"""Keeps the model informed: the request's header at the start of a turn, and facts as they change."""

from collections.abc import Sequence
from datetime import date

from agent_box.policies.decision import Mode
from agent_box.runner.model.types import ModelInfo, ToolSpec
from agent_box.runner.prompt.facts import MODES, state_facts
from agent_box.runner.prompt.repo import repo_instructions
from agent_box.runner.prompt.sections import Section
from agent_box.runner.prompt.system import system_prompt
from agent_box.runner.session import events as ev
from agent_box.runner.session.history import BYTES_PER_TOKEN
from agent_box.runner.session.record import Record

_BRANCH = "The user's git branch"
_CHANGED = "The repository's instructions have changed"


class Briefing:
    def __init__(self, record: Record, sections: Sequence[Section]) -> None:
        self._record, self._sections = record, sections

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

    def _instructions(self, model: ModelInfo) -> str:
        room = model.context_window * BYTES_PER_TOKEN // 8
        return self._record.mask(repo_instructions(self._record.store, self._record.trees.current, room))


def _today() -> str:
    return date.today().isoformat()
