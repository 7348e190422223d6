"""The conversation, derived from the log. Every request is made from this and nothing else."""

from agent_box.runner.model.types import Message, Request, ToolCall, ToolResult, UserMessage
from agent_box.runner.session import events as ev


class History:
    def __init__(self) -> None:
        self.session = ""
        self.header: ev.HeaderSet | None = None
        self.messages: list[Message] = []
        self.step = 0
        self.unanswered: list[ToolCall] = []
        self.call_running = False  # whether the first unanswered call has started

    def take(self, event: ev.Event) -> None:
        match event:
            case ev.SessionStarted():
                self.session = event.session
            case ev.HeaderSet():
                self.header = event
            case ev.MessageAdded():
                self.messages.append(UserMessage(event.text))
            case ev.StepStarted():
                self.step = event.step
            case ev.ModelReplied():
                self.messages.append(event.message)
                self.unanswered = list(event.message.calls)
            case ev.CallStarted():
                self.call_running = True
            case ev.CallFinished():
                self.messages.append(ToolResult(event.call_id, event.text, event.is_error))
                self.unanswered = [call for call in self.unanswered if call.id != event.call_id]
                self.call_running = False

    def request(self) -> Request:
        assert self.header, "a header is logged before the first request"
        return Request(self.header.system, self.header.tools, self.messages, self.session)
