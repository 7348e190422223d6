"""The parts of a log that a replay walks through."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from agent_box.runner.log import events as ev
from agent_box.runner.log.turns import Item, LoggedTurn, StepOutcome, group_turns
from agent_box.runner.model.assemble import Assembler
from agent_box.runner.model.types import CallChunk, Chunk, Finish, ModelInfo, ReasoningChunk, TextChunk, Usage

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


def users_changes(step: Item) -> defaultdict[str | None, list[ev.FilesChanged]]:
    """Returns what the user changed within a step, by the id of the call that came next, if one did."""
    before: defaultdict[str | None, list[ev.FilesChanged]] = defaultdict(list)
    for event in step.events:
        if isinstance(event, ev.FilesChanged) and event.who in ("shell", "user"):
            before[None].append(event)
        elif isinstance(event, ev.CallStarted | ev.CallFinished):
            before[event.call_id] += before.pop(None, [])
    return before


def is_answer(step: Item) -> bool:
    """Whether a step's reply ended the agent's work, by having no calls."""
    return isinstance(step.outcome, ev.ModelReplied) and not step.outcome.message.calls


def repeated_outcome(number: int, outcome: StepOutcome | None) -> tuple[list[Chunk], StepOutcome]:
    """Returns a step's reply as chunks, and its outcome as a replay logs it: using no tokens.

    The reply is assembled like any other, since a bundle's may be malformed. Raises `ModelError` if it is too large.
    """
    if outcome is None:
        return [], ev.StepFailed(number, "The recorded run was killed during this request.", "fatal", Usage(), [])
    if not isinstance(outcome, ev.ModelReplied):
        return [], replace(outcome, usage=Usage())
    message = outcome.message
    chunks: list[Chunk] = [ReasoningChunk(message.reasoning), TextChunk(message.text)]
    chunks += [CallChunk(index, call.id, call.name, call.arguments) for index, call in enumerate(message.calls)]
    chunks.append(Finish("tool_calls" if message.calls else "stop", native=message.native))
    assembler = Assembler(ModelInfo(message.provider, message.model), number)
    for chunk in chunks:
        assembler.add(chunk)
    return chunks, replace(outcome, message=assembler.reply().message, usage=Usage())
