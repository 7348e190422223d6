"""The parts of a log that a replay walks through."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from agent_box.runner.log import events as ev
from agent_box.runner.log.turns import Group, Item, LoggedTurn, StepOutcome, call_id_of, group_turns
from agent_box.runner.model.assemble import Assembler
from agent_box.runner.model.types import CallChunk, Chunk, Finish, ModelInfo, ReasoningChunk, TextChunk, ToolCall, Usage

# What came from outside the loop, and so is copied, not made again.
Input = (
    ev.WorkspaceOpened
    | ev.GitSet
    | ev.IgnoreRulesSet
    | ev.GuidanceAboveSet
    | ev.HeaderSet
    | ev.MessageAdded
    | ev.FilesChanged
    | ev.Undone
)
_PLAYED = Input | ev.StepStarted | ev.CommandStarted


@dataclass(frozen=True)
class RecordedRequest:
    """A request to the model, with its reply as chunks, and its outcome as a replay logs it."""

    started: ev.StepStarted
    chunks: list[Chunk]
    outcome: StepOutcome

    @property
    def agent(self) -> str | None:
        """The subagent that made it."""
        return self.started.agent


@dataclass(eq=False)
class RecordedCall:
    """A call, with all that was logged about it."""

    request: ToolCall
    number: int
    agent: str | None
    events: Group = field(default_factory=Group)

    @property
    def result(self) -> ev.CallFinished | None:
        """Its result; None if the runner was killed, and never resumed."""
        return self.events.one(ev.CallFinished)


@dataclass(frozen=True)
class CallEnd:
    """The point at which a call's result was logged."""

    call: RecordedCall
    result: ev.CallFinished

    @property
    def agent(self) -> str | None:
        """The subagent that made the call."""
        return self.call.agent


Move = RecordedRequest | RecordedCall | CallEnd | ev.FilesChanged | ev.HeaderSet | ev.MessageAdded


def recorded_turns(events: Sequence[ev.Event]) -> list[LoggedTurn]:
    """Returns the turns that have anything to play. What was logged before the first turn is part of it."""
    before, *turns = group_turns(events)
    if turns:
        turns[0].items[:0] = before.items
    played: list[LoggedTurn] = []
    resumed = False
    for turn in turns:
        resumed |= turn.resumed
        if turn.run and played_items(turn):
            played.append(replace(turn, resumed=resumed))
            resumed = False
    return played


def played_items(turn: LoggedTurn) -> list[Item]:
    """Returns a turn's inputs, steps and commands."""
    return [item for item in turn.items if isinstance(item.events[0], _PLAYED)]


def moves(step: Item) -> list[Move]:
    """Returns what happened in a step, its subagents included, in the log's order. A call stands where it began.

    Calls that overlapped only read, so to run them one by one in this order gives each the files that it saw.
    """
    found: list[Move] = []
    requests: dict[str | None, ev.StepStarted] = {}  # by agent: the one that has no outcome yet
    calls: dict[tuple[str | None, str | None], RecordedCall] = {}  # by agent and id
    for event in step.events:
        agent = ev.agent_of(event)
        call = calls.get((agent, call_id_of(event)))
        if call and isinstance(event, ev.CallStarted | ev.CallFinished) and not call.result:
            if not call.events.one(ev.CallStarted):
                found.append(call)
            if isinstance(event, ev.CallFinished):
                found.append(CallEnd(call, event))
        if call:
            call.events.events.append(event)
        elif isinstance(event, ev.StepStarted):
            requests[agent] = event
        elif isinstance(event, StepOutcome) and agent in requests:
            request = RecordedRequest(requests.pop(agent), *_repeated_outcome(event))
            found.append(request)
            made = request.outcome.message.calls if isinstance(request.outcome, ev.ModelReplied) else ()
            calls |= {(agent, each.id): RecordedCall(each, number, agent) for number, each in enumerate(made, 1)}
        elif isinstance(event, ev.HeaderSet | ev.MessageAdded) or (
            isinstance(event, ev.FilesChanged) and event.who in ("shell", "user")
        ):
            found.append(event)
    if killed := requests.get(None):
        error = "The recorded run was killed during this request."
        found.insert(0, RecordedRequest(killed, [], ev.StepFailed(killed.step, error, "fatal", Usage(), [])))
    return found


def is_answer(step: Item) -> bool:
    """Whether a step's reply ended the agent's work, by having no calls."""
    return isinstance(step.outcome, ev.ModelReplied) and not step.outcome.message.calls


def _repeated_outcome(outcome: StepOutcome) -> tuple[list[Chunk], StepOutcome]:
    """Returns a step's reply as chunks, and its outcome as a replay logs it: using no tokens.

    The reply is assembled like any other, since a bundle's may be malformed. Raises `ModelError` if it is too large.
    """
    if not isinstance(outcome, ev.ModelReplied):
        return [], replace(outcome, usage=Usage())
    message = outcome.message
    chunks: list[Chunk] = [ReasoningChunk(message.reasoning), TextChunk(message.text)]
    chunks += [CallChunk(index, call.id, call.name, call.arguments) for index, call in enumerate(message.calls)]
    chunks.append(Finish("tool_calls" if message.calls else "stop", native=message.native))
    assembler = Assembler(ModelInfo(message.provider, message.model), outcome.step)
    for chunk in chunks:
        assembler.add(chunk)
    return chunks, replace(outcome, message=assembler.reply().message, usage=Usage())
