"""The conversation, derived from the log. Every request is made from this and nothing else."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from agent_box.runner.log import events as ev
from agent_box.runner.model.types import AssistantMessage, Message, Request, ToolCall, ToolResult, UserMessage

BYTES_PER_TOKEN = 4
MAX_IMAGES = 20  # in a request; with more, providers take only smaller ones, or none
_KEPT_IMAGES = 4  # by a compaction
_IMAGE_BYTES = 2000 * BYTES_PER_TOKEN  # what one counts as, until the model has counted
_IMAGE_GONE = "\n[The picture is no longer shown, to make room for later ones.]"
_MESSAGE_OVERHEAD = 60  # bytes of role, id and braces


class History:
    """A read-only view of the conversation: its messages, what outlives a compaction, and the next request's size."""

    def __init__(self, session: str = "") -> None:
        self._session = session
        self._subagents: dict[str, History] = {}
        self._steps = 0
        self._header: ev.HeaderSet | None = None
        self._messages: list[Message] = []
        self._answered = False
        self._unanswered: list[ToolCall] = []
        self._running: dict[str, ev.CallStarted] = {}
        self._step_calls: list[ev.CallStarted] = []
        self._requests: list[str] = []
        self._facts: dict[str, str] = {}
        self._instructed: dict[str, None] = {}
        self._changed: dict[str, None] = {}
        self._outputs: dict[str, str] = {}
        self._lessons: frozenset[str] = frozenset()
        self._header_bytes = 0
        self._message_bytes = 0
        self._density = 1.0
        self._measured = (0, 0)  # the model's latest count, and our guess for the same request

    @property
    def session(self) -> str:
        """The session's id, by which some providers keep their cache."""
        return self._session

    @property
    def subagents(self) -> Mapping[str, "History"]:
        """The conversation of each subagent whose call has no result yet, by its id."""
        return self._subagents

    @property
    def steps(self) -> int:
        """How many requests this conversation has made."""
        return self._steps

    @property
    def header(self) -> ev.HeaderSet | None:
        """The model, system prompt and tools in force."""
        return self._header

    @property
    def messages(self) -> Sequence[Message]:
        """The messages since the last compaction."""
        return self._messages

    @property
    def answered(self) -> bool:
        """Whether the model has had the last word, apart from facts that were stated since."""
        return self._answered

    @property
    def report(self) -> str | None:
        """A subagent's answer to its parent; None if it has given none."""
        return self._messages[-1].text if self._answered else None

    @property
    def unanswered(self) -> Sequence[ToolCall]:
        """The last reply's calls that have no result yet."""
        return self._unanswered

    @property
    def running(self) -> ev.CallStarted | None:
        """The first of the unanswered calls that have started."""
        return next(iter(self._running.values()), None)

    @property
    def step_calls(self) -> Sequence[ev.CallStarted]:
        """The calls that the latest step has started."""
        return self._step_calls

    @property
    def requests(self) -> Sequence[str]:
        """The user's own messages, or a subagent's task, those before a compaction included."""
        return self._requests

    @property
    def facts(self) -> Mapping[str, str]:
        """The latest value of each fact that the model was told."""
        return self._facts

    @property
    def instructed_folders(self) -> Collection[str]:
        """The folders whose instructions are among the messages."""
        return self._instructed.keys()

    @property
    def changed(self) -> Collection[str]:
        """The paths that the agent has changed, in the order of their first change."""
        return self._changed.keys()

    @property
    def outputs(self) -> Mapping[str, str]:
        """Each managed file, and the target of the call that made it."""
        return self._outputs

    @property
    def header_bytes(self) -> int:
        """The size of the system prompt and the tools."""
        return self._header_bytes

    @property
    def message_bytes(self) -> int:
        """The size of the messages."""
        return self._message_bytes

    @property
    def density(self) -> float:
        """How many tokens this model counts for each that we guess, and at least 1."""
        return self._density

    @property
    def guessed_tokens(self) -> int:
        """The next request's size, from its bytes alone."""
        return (self._header_bytes + self._message_bytes) // BYTES_PER_TOKEN

    @property
    def tokens(self) -> int:
        """The next request's size, as far as possible by the model's own count."""
        counted, guessed = self._measured
        return counted + int((self.guessed_tokens - guessed) * self._density)

    @property
    def can_shrink(self) -> bool:
        """Whether there is a reply for a compaction to replace."""
        return any(isinstance(message, AssistantMessage) for message in self._messages)

    def request(self) -> Request:
        """Returns the next request to the model."""
        assert self._header, "a header is logged before the first request"
        return Request(self._header.system, self._header.tools, self._messages, self._session, lessons=self._lessons)

    def take(self, event: ev.Event) -> None:
        """Moves on by one event. Only whoever reads or writes the log calls this."""
        agent = ev.agent_of(event)
        if agent is None:
            self._take_own(event)
        elif agent in self._subagents:
            self._subagents[agent]._take_own(event)

    def _take_own(self, event: ev.Event) -> None:
        match event:
            case ev.SessionStarted():
                self._session = event.session
            case ev.HeaderSet():
                self._set_header(event)
            case ev.MessageAdded():
                self._take_message(event)
            case ev.StepStarted():
                self._steps += 1
                self._step_calls = []
            case ev.ModelReplied():
                self._measure(event.usage.input_tokens)
                self._add(event.message)
                self._unanswered = list(event.message.calls)
                self._answered = not event.message.calls
            case ev.StepFailed():
                self._lessons = self._lessons.union(event.lessons)
            case ev.CallStarted():
                self._running[event.call_id] = event
                self._step_calls.append(event)
                if event.subagent:
                    self._subagents[event.subagent] = History(self._session)
            case ev.CallFinished():
                self._finish_call(event)
            case ev.FilesChanged(who="agent"):
                self._changed |= dict.fromkeys(change.path for change in event.changes)
            case ev.Compacted():
                images = self._images_to_keep()
                self._messages = []
                self._instructed = {}
                self._message_bytes = 0
                self._measured = (0, 0)
                self._add(UserMessage(event.text, images=images))

    def _take_message(self, event: ev.MessageAdded) -> None:
        self._add(UserMessage(event.text, images=event.images))
        self._facts |= event.facts
        if event.source != "context":
            self._requests.append(event.text)
        if event.instructions_of is not None:
            self._instructed[event.instructions_of] = None
        elif not event.facts:
            self._answered = False

    def _measure(self, counted: int) -> None:
        guessed = self.guessed_tokens
        if counted >= guessed / 2:  # less means that the server dropped part of it, or did not count
            self._measured = (counted, guessed)
            self._density = min(max(counted / max(guessed, 1), 1), 4)

    def _set_header(self, header: ev.HeaderSet) -> None:
        old = self._header
        self._header = header
        self._header_bytes = _size(header.system) + _size([vars(tool) for tool in header.tools])
        self._measured = (0, 0)
        if old and _server(old) != _server(header):
            self._lessons = frozenset()
        if old and (old.system, old.tools) != (header.system, header.tools):
            # Signed reasoning is bound to the system prompt and the tools, and would now be refused.
            self._messages = [replace(m, native=None) if isinstance(m, AssistantMessage) else m for m in self._messages]

    def _finish_call(self, event: ev.CallFinished) -> None:
        self._add(ToolResult(event.call_id, event.text, event.is_error, images=event.images))
        started = self._running.pop(event.call_id, None)
        if event.output:
            self._outputs[event.output] = started.target if started else ""
        if started and started.subagent:
            self._subagents.pop(started.subagent, None)
        self._unanswered = [call for call in self._unanswered if call.id != event.call_id]

    def _add(self, message: Message) -> None:
        self._messages.append(message)
        self._message_bytes += _MESSAGE_OVERHEAD + _size(message.text)
        if isinstance(message, AssistantMessage):
            self._message_bytes += sum(2 * _MESSAGE_OVERHEAD + _size(call.arguments) for call in message.calls)
            if message.native:
                self._message_bytes += _size(message.reasoning)
        elif message.images:
            self._message_bytes += _IMAGE_BYTES * len(message.images)
            self._make_room_for_images()

    def _make_room_for_images(self) -> None:
        """Drops the oldest results' pictures, then the user's. Many go at once, since each time costs the cache."""
        shown = [(place, each) for place, each in enumerate(self._messages) if not isinstance(each, AssistantMessage)]
        count = sum(len(message.images) for _, message in shown)
        if count <= MAX_IMAGES:
            return
        for place, message in sorted(shown[:-1], key=lambda pair: isinstance(pair[1], UserMessage)):
            if message.images and count > MAX_IMAGES // 2:
                count -= len(message.images)
                self._message_bytes -= _IMAGE_BYTES * len(message.images)
                self._messages[place] = replace(message, text=message.text + _IMAGE_GONE, images=())

    def _images_to_keep(self) -> tuple[ev.Image, ...]:
        """Returns the latest pictures that no summary could stand for: the user's, and those not yet looked at."""
        images: list[ev.Image] = []
        unseen = True
        for message in reversed(self._messages):
            if isinstance(message, AssistantMessage):
                unseen = False
            elif unseen or isinstance(message, UserMessage):
                images[:0] = message.images
        return tuple(images[-_KEPT_IMAGES:])


def _server(header: ev.HeaderSet) -> tuple[object, ...]:
    address = header.settings.get("base_url")
    return header.provider, header.model, address and address.value


def _size(value: object) -> int:
    return len(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
