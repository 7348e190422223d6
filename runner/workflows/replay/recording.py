"""A log, arranged as the turns and steps that a replay walks through."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from agent_box.runner.log import events as ev
from agent_box.runner.workspace.tree import Change

# What came from outside the loop, and so is copied, not made again.
Input = (
    ev.WorkspaceOpened | ev.GitSet | ev.IgnoreRulesSet | ev.HeaderSet | ev.MessageAdded | ev.FilesChanged | ev.Undone
)


@dataclass
class Call:
    """What happened from one result to the next."""

    decisions: list[ev.Decided] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    started: ev.CallStarted | None = None
    finished: ev.CallFinished | None = None

    def take(self, event: ev.Event) -> None:
        match event:
            case ev.Decided():
                self.decisions.append(event)
            case ev.FilesChanged():
                self.changes += event.changes
            case ev.CallStarted():
                self.started = event
            case ev.CallFinished():
                self.finished = event


@dataclass
class Step:
    started: ev.StepStarted
    outcome: ev.ModelReplied | ev.StepFailed | ev.Compacted | None = None  # None if the runner died
    calls: list[Call] = field(default_factory=list)
    rest: Call = field(default_factory=Call)  # after the last result, such as what the turn's last scan found

    @property
    def answers(self) -> bool:
        return isinstance(self.outcome, ev.ModelReplied) and not self.outcome.message.calls


@dataclass
class Command:
    """A check, or a task's `run` step."""

    started: ev.CommandStarted
    effects: Call = field(default_factory=Call)
    finished: ev.CommandFinished | None = None


@dataclass
class Turn:
    title: str
    run: ev.RunStarted
    items: list[Input | Step | Command]


def turns(events: Iterable[ev.Event]) -> list[Turn]:
    found: list[Turn] = []
    items: list[Input | Step | Command] = []
    run = step = command = None
    for event in events:
        if isinstance(event, ev.RunStarted):
            run = event
        elif isinstance(event, ev.TurnStarted) and run:
            items, command = [] if found else items, None
            found.append(Turn(event.title, run, items))
        elif isinstance(event, ev.CommandStarted):
            items.append(command := Command(event))
        elif command and isinstance(event, ev.CommandFinished):
            command.finished, command = event, None
        elif command and isinstance(event, ev.Decided | ev.FilesChanged):
            command.effects.take(event)
        elif isinstance(event, ev.StepStarted):
            items.append(step := Step(event))
        elif isinstance(event, Input) and not (isinstance(event, ev.FilesChanged) and event.who == "agent" and step):
            items.append(event)
        elif step and isinstance(event, ev.ModelReplied | ev.StepFailed | ev.Compacted):
            step.outcome = event
        elif step:
            step.rest.take(event)
            if step.rest.finished:
                step.calls.append(step.rest)
                step.rest = Call()
    return [turn for turn in found if turn.items]
