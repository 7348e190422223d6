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

    def start_turn(self, model: ModelInfo, tools: tuple[ToolSpec, ...], mode: Mode, branch: str | None) -> None:
        record = self._record
        room = model.context_window * BYTES_PER_TOKEN // 8
        instructions = record.mask(repo_instructions(record.store, record.trees.current, room))
        old = record.history.header
        first = old.instructions if old else instructions  # a change is told as a fact, so that the prompt stays fixed
        system = record.mask(system_prompt(self._sections, [tool.name for tool in tools], first))
        header = ev.HeaderSet(model.provider, model.name, system, tools, dict(model.settings), first)
        if header != old:
            record.emit(header)
        facts = {"Date": _today(), "Mode": MODES[mode]}
        if branch or _BRANCH in record.history.facts:
            facts[_BRANCH] = branch or "none"
        if first in system and (instructions != first or _CHANGED in record.history.facts):
            facts[_CHANGED] = instructions or "there are none now"
        state_facts(record, facts)

    def before_step(self) -> None:
        state_facts(self._record, {"Date": _today()})


def _today() -> str:
    return date.today().isoformat()
