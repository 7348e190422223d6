"""Puts the events of calls that ran together in an order to read: call by call, each with its subagent's."""

from collections.abc import Iterable, Iterator

from agent_box.runner.log import events as ev
from agent_box.runner.log.turns import call_id_of


class CallOrder:
    """Holds a call's events back until the calls before it in the reply have their results."""

    def __init__(self, agent: str | None = None) -> None:
        """`agent` is the subagent whose calls are meant; None for the session's own agent."""
        self._agent = agent
        self._held: dict[str, list[ev.Event]] = {}  # for each call that has not been shown to its end, in order
        self._callers: dict[str | None, str] = {}  # the id of each subagent's call

    def take(self, event: ev.Event) -> list[ev.Event]:
        """Returns the events that can be shown now that this one has come."""
        agent = ev.agent_of(event)
        is_own = agent == self._agent
        if is_own and isinstance(event, ev.ModelReplied | ev.TurnFinished):
            rest = self.rest()
            if isinstance(event, ev.ModelReplied):
                self._held = {call.id: [] for call in event.message.calls}
            return [*rest, event]
        if isinstance(event, ev.CallStarted) and event.subagent:
            self._callers[event.subagent] = event.call_id
        call_id = call_id_of(event) if is_own else self._callers.get(agent)
        if call_id not in self._held:
            return [event]
        self._held[call_id].append(event)
        return list(self._release())

    def rest(self) -> list[ev.Event]:
        """Returns all that is held, for when no more results will come."""
        rest = [event for events in self._held.values() for event in events]
        self._held = {}
        self._callers = {}
        return rest

    def _release(self) -> Iterator[ev.Event]:
        while self._held:
            first, events = next(iter(self._held.items()))
            self._held[first] = []
            yield from events
            if not any(isinstance(event, ev.CallFinished) and event.agent == self._agent for event in events):
                return
            del self._held[first]


def in_call_order(events: Iterable[ev.Event], agent: str | None = None) -> list[ev.Event]:
    """Returns a step's or a subagent's events in that order."""
    order = CallOrder(agent)
    return [*(shown for event in events for shown in order.take(event)), *order.rest()]
