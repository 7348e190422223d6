"""Passes on to an outside agent what our own model would read in its system prompt and between results."""

from collections.abc import Callable, Sequence

from agent_box.runner.agent.prompt.briefing import turn_facts
from agent_box.runner.agent.prompt.facts import listing
from agent_box.runner.agent.prompt.system import outside_prompt
from agent_box.runner.api.runtime import Runtime
from agent_box.runner.api.surroundings import surroundings
from agent_box.runner.log import events as ev
from agent_box.runner.log.context import in_context
from agent_box.runner.model.supplied import OutsideModel
from agent_box.runner.util.text import name_list

_UNDONE = "Since your last call the user has used undo, so what you remember of these files is out of date: {paths}"
_MOST_PATHS = 50


class OutsideBriefing:
    """Knows what the agent has been told, and keeps the rest for its next result."""

    def __init__(self, runtime: Callable[[], Runtime]) -> None:
        self._runtime = runtime
        self._facts: dict[str, str] = {}  # as the agent knows them
        self._instructions: str | None = None  # the repo's, as it knows them; None if it may have missed any
        self._has_had_a_turn = False
        self._news: list[str] = []

    def opening(self, cut_at: int | None) -> str:
        """Returns the text for the start of the agent's conversation. Of that it may read only `cut_at` characters."""
        runtime = self._runtime()
        resolved = runtime.resolved
        log = runtime.invocation.log
        mode = runtime.invocation.approvals.policy.mode
        facts = turn_facts(mode, resolved.source.branch(), surroundings(resolved, None))
        self._facts = {name: value for name, value in facts.items() if value}
        instructions = runtime.briefing.repo_instructions(OutsideModel.info) if log.trees.opened else ""
        tools = [tool.name for tool in runtime.tools.specs()]
        text = log.mask(outside_prompt(resolved.sections, tools, f"{listing(self._facts)}\n\n{instructions}"))
        self._instructions = None if cut_at and len(text) > cut_at else instructions
        return text

    async def start_turn(self) -> None:
        """Logs a turn's header and facts. The first turn also makes up for what the agent has missed."""
        runtime = self._runtime()
        if not self._has_had_a_turn:
            self._has_had_a_turn = True
            if self._instructions != runtime.briefing.repo_instructions(OutsideModel.info):
                self.add(self.opening(None))
            if paths := _undone_since_last_call(runtime.invocation.log.events()):
                self.add(_UNDONE.format(paths=name_list(paths, _MOST_PATHS)))
        await runtime.brief_for_turn(None)

    def hear(self, event: ev.Event | ev.Live) -> None:
        """Keeps a message that was logged for the model, unless it only states facts that the agent knows."""
        if isinstance(event, ev.MessageAdded) and not (event.facts and event.facts.items() <= self._facts.items()):
            self._facts |= event.facts
            self._news.append(event.text)

    def add(self, text: str) -> None:
        """Keeps a message that is for this agent alone."""
        self._news.append(in_context(text))

    def take_news(self) -> tuple[str, ...]:
        """Returns the messages that wait, and forgets them."""
        news = tuple(self._news)
        self._news.clear()
        return news


def _undone_since_last_call(events: Sequence[ev.Event]) -> list[str]:
    """Returns the files that an undo has changed. It rewinds the log, but not an outside agent's own conversation."""
    paths: set[str] = set()
    for event in reversed(events):
        if isinstance(event, ev.Undone):
            paths.update(change.path for change in event.changes)
        elif isinstance(event, ev.ModelReplied) and event.message.provider == OutsideModel.info.provider:
            return sorted(paths)
    return []
