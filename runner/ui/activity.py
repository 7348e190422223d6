"""The rows under the transcript that say what is going on now."""

import time

from rich.text import Text

from agent_box.runner.log import events as ev
from agent_box.runner.model.types import CallChunk, ReasoningChunk, TextChunk
from agent_box.runner.ui.rows import one_row, output_rows
from agent_box.runner.ui.subagents import SubagentRows
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import plural, shorten

_FRAMES = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_TAIL_ROWS = 6
_VAGUE = ("Working", "Preparing the sandbox", "Setting up")  # a detail says more than these


class Activity:
    """Follows events to say what the session is doing, and for how long it has been at work."""

    def __init__(self) -> None:
        self._doing = "Working"
        self._detail = ""  # of a build or a start, which may go on while the model thinks
        self._tail = ""
        self._since = time.monotonic()
        self._tool = ""  # the call that the model is writing
        self._written = 0  # characters of its arguments so far
        self.subagents = SubagentRows()

    def take(self, event: ev.Event | ev.Live) -> None:
        """Updates the activity from one event."""
        self.subagents.take(event)
        if ev.agent_of(event):
            return
        match event:
            case ev.TurnStarted():
                self._doing = "Preparing the sandbox"
            case ev.Preparing(transient=True):
                self._detail = on_one_line(shorten(event.line, 45)).expandtabs(1)
            case ev.Preparing():
                self._doing = "Setting up"
                self._detail = ""
            case ev.SandboxStarted():
                self._detail = ""
            case ev.StepStarted():
                self._doing = "Compacting" if event.purpose == "summary" else "Waiting for the model"
            case ev.Streaming(chunk=ReasoningChunk()):
                self._doing = "Thinking"
            case ev.Streaming(chunk=TextChunk()):
                self._doing = "Writing"
            case ev.Streaming(chunk=CallChunk(name=name, arguments=arguments)):
                if name:
                    self._tool = on_one_line(shorten(name, 20))
                    self._written = 0
                self._written += len(arguments)
                size = f", {self._written / 1000:.1f} kB" if self._written >= 1000 else ""
                self._doing = f"Writing a call to {self._tool}{size}"
            case ev.Waiting():
                self._doing = f"Retrying in {event.seconds} s"
            case ev.CallStarted() | ev.CommandStarted():
                self._doing = "Running"
            case ev.Running():
                self._tail = event.tail
            case ev.CallFinished() | ev.CommandFinished() | ev.ModelReplied() | ev.SetUpFinished():
                self._doing = "Working"
                self._tail = ""

    def tail(self) -> list[Text]:
        """Returns the last rows of the running command's output."""
        return output_rows(self._tail, _TAIL_ROWS, counted=False)

    def spinner(self, hint: str) -> Text:
        """Returns the row with the spinner, the activity and the time so far."""
        elapsed = time.monotonic() - self._since
        minutes, seconds = divmod(int(elapsed), 60)
        clock = f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
        frame = _FRAMES[int(elapsed * 10) % len(_FRAMES)]
        doing = self._detail if self._detail and self._doing in _VAGUE else self._doing
        if at_work := self.subagents.at_work:
            doing = f"{plural(at_work, 'subagent')} at work"
        return one_row((f"{frame} {doing}", "cyan"), (f" · {clock} · {hint}", "dim"))
