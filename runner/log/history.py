"""The conversation, derived from the log. Every request is made from this and nothing else."""

import json
from dataclasses import replace

from agent_box.runner.log import events as ev
from agent_box.runner.model.types import AssistantMessage, Message, Request, ToolCall, ToolResult, UserMessage

BYTES_PER_TOKEN = 4
NESTED = "There are instructions in "  # starts the name of a fact that lasts only as long as its message
_MESSAGE_OVERHEAD = 60  # bytes of role, id and braces


class History:
    started: ev.SessionStarted

    def __init__(self) -> None:
        self.session = ""
        self.header: ev.HeaderSet | None = None
        self.messages: list[Message] = []
        self.turn_completed, self.in_task = True, False
        self._answered = False
        self.step = self.jobs = self.commands = 0
        self.branches: dict[str, str] = {}  # the commit at which this session left each
        self.head: ev.HeadMoved | None = None
        self.unanswered: list[ToolCall] = []
        self.running: ev.CallStarted | None = None  # the first unanswered call, once it has started
        self.step_calls: list[ev.CallStarted] = []
        # What outlives a compaction.
        self.requests: list[str] = []
        self.facts: dict[str, str] = {}
        self.changed: dict[str, None] = {}
        self.outputs: dict[str, str] = {}  # each managed file, and what made it
        # The size of the next request.
        self.header_bytes = self.message_bytes = 0
        self.density = 1.0  # how many more tokens this model counts than we guess, if it counts more
        self._measured = (0, 0)  # the model's latest count, and our guess for the same request

    def take(self, event: ev.Event) -> None:
        match event:
            case ev.SessionStarted():
                self.session, self.started = event.session, event
            case ev.HeaderSet():
                self._set_header(event)
            case ev.MessageAdded():
                self._add(UserMessage(event.text))
                self.facts |= event.facts
                if event.source == "user":
                    self.requests.append(event.text)
                self._answered &= bool(event.facts)
            case ev.TurnStarted():
                self.in_task = event.task
            case ev.TurnFinished():
                self.turn_completed = event.status == "completed"
                self.in_task &= not self.turn_completed
            case ev.StepStarted():
                self.step, self.turn_completed, self.step_calls = event.step, False, []
            case ev.ModelReplied():
                self._measure(event.usage.input_tokens)
                self._add(event.message)
                self.unanswered, self._answered = list(event.message.calls), not event.message.calls
            case ev.CommandStarted():
                self.commands += 1
            case ev.JobStarted():
                self.jobs = event.job
            case ev.Branched():
                self.branches[event.branch] = event.commit
            case ev.HeadMoved():
                self.head = event
            case ev.CallStarted():
                self.running = event
                self.step_calls.append(event)
            case ev.CallFinished():
                self._finish_call(event)
            case ev.FilesChanged(who="agent"):
                self.changed |= dict.fromkeys(change.path for change in event.changes)
            case ev.Compacted():
                self.facts = {name: value for name, value in self.facts.items() if not name.startswith(NESTED)}
                self.messages, self.message_bytes, self._measured = [], 0, (0, 0)
                self._add(UserMessage(event.text))

    def request(self) -> Request:
        assert self.header, "a header is logged before the first request"
        return Request(self.header.system, self.header.tools, self.messages, self.session)

    @property
    def guessed_tokens(self) -> int:
        """The next request's size, from its bytes alone."""
        return (self.header_bytes + self.message_bytes) // BYTES_PER_TOKEN

    @property
    def tokens(self) -> int:
        """The next request's size, as far as possible by the model's own count."""
        counted, guessed = self._measured
        return counted + int((self.guessed_tokens - guessed) * self.density)

    @property
    def answered(self) -> bool:
        """Whether the model has had the last word, apart from facts that were stated since."""
        return self._answered

    @property
    def can_shrink(self) -> bool:
        return any(isinstance(message, AssistantMessage) for message in self.messages)

    def _measure(self, counted: int) -> None:
        guessed = self.guessed_tokens
        if counted >= guessed / 2:  # less means that the server dropped part of it, or did not count
            self._measured, self.density = (counted, guessed), min(max(counted / max(guessed, 1), 1), 4)

    def _set_header(self, header: ev.HeaderSet) -> None:
        old, self.header = self.header, header
        self.header_bytes = _size(header.system) + _size([vars(tool) for tool in header.tools])
        self._measured = (0, 0)
        if old and (old.system, old.tools) != (header.system, header.tools):
            # Signed reasoning is bound to the system prompt and the tools, and would now be refused.
            self.messages = [replace(m, native=None) if isinstance(m, AssistantMessage) else m for m in self.messages]

    def _finish_call(self, event: ev.CallFinished) -> None:
        self._add(ToolResult(event.call_id, event.text, event.is_error))
        if event.output:
            self.outputs[event.output] = self.running.target if self.running else ""
        self.unanswered = [call for call in self.unanswered if call.id != event.call_id]
        self.running = None

    def _add(self, message: Message) -> None:
        self.messages.append(message)
        self.message_bytes += _MESSAGE_OVERHEAD + _size(message.text)
        if isinstance(message, AssistantMessage):
            self.message_bytes += sum(2 * _MESSAGE_OVERHEAD + _size(call.arguments) for call in message.calls)
            self.message_bytes += _size(message.reasoning) if message.native else 0


def _size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
