"""Progress as plain lines."""

import shutil
from typing import TextIO

from agent_box.runner.model.types import TextChunk
from agent_box.runner.phrases import count, shorten, some
from agent_box.runner.session import events as ev
from agent_box.runner.ui.safe import emit, on_one_line

_RESULT_LINES = 4
_WIDTH = 200


class PlainProgress:
    """With `quiet`, only what the user must know. With `stream`, the model's words as they come."""

    def __init__(self, out: TextIO, *, quiet: bool = False, stream: bool = False) -> None:
        self._out, self._quiet, self._stream = out, quiet, stream
        self._mid_line = False
        self._applied: set[str] = set()

    def __call__(self, event: ev.Event | ev.Live) -> None:
        match event:
            case ev.Notice():
                self._line(f"note: {event.text}")
            case ev.Preparing():
                self._line(f"  {event.line}")
            case ev.StepFailed(retry_in=float() | int() as seconds):
                self._line(f"{event.error} Trying again{f' in {seconds:.1f} s' if seconds else ''}.")
            case ev.Waiting() if self._stream:
                self._out.write(f"\r  retrying in {event.seconds} s ")
                self._out.flush()
                self._mid_line = True
            case _ if self._quiet:
                pass
            case ev.Streaming(chunk=TextChunk(text)) if self._stream and text:
                emit(text, self._out, end="")
                self._mid_line = not text.endswith("\n")
            case ev.ModelReplied() if not self._stream and event.message.calls and event.message.text.strip():
                self._line(event.message.text.strip())
            case ev.StepStarted(purpose="summary"):
                self._line("Compacting the conversation.")
            case ev.StepStarted() | ev.ModelReplied() | ev.StepFailed():
                self._end_line()
            case ev.SetUpFinished():
                self._line(
                    f"Set-up {'restored from its cache' if event.cached else 'finished'} in {event.seconds:.1f} s."
                )
            case ev.CommandStarted():
                self._row(on_one_line(f"● {event.who} {event.command[:_WIDTH]}"))
            case ev.CommandFinished():
                self._result([*event.text.splitlines(), *([f"[exit code {event.exit_code}]"] if event.exit_code else [])])
            case ev.CallStarted():
                self._row(on_one_line(f"● {event.tool} {event.target[:_WIDTH]}"))
            case ev.Decided() if not event.allowed:
                self._row(on_one_line(f"✗ {event.tool} {event.target[:_WIDTH]}"))
            case ev.CallFinished():
                self._result(event.text.splitlines())
            case ev.Applied():
                self._applied.update(change.path for change in event.changes)

    def summary(self, result: ev.Result) -> None:
        if not self._quiet:
            self._line("")
            applied = [path for path in result.changed_files if path in self._applied]
            kept = [path for path in result.changed_files if path not in self._applied]
            if applied:
                self._line(f"Changed {count(len(applied), 'file')}: {some(applied, 10)}")
            if result.branch:
                self._line(f"Committed to the branch {result.branch}: {some(kept, 10)}")
            elif kept:
                self._line(f"Kept in the session, not applied: {some(kept, 10)}")
                self._line(f"Next: agent-box diff {result.session}, then agent-box apply {result.session}")
            if result.replayed and result.status == "completed":
                self._line("No divergence from the recording.")
            if result.denials:
                self._line(f"Denied: {some([f'{each.tool}({each.target})' for each in result.denials])}")
            tokens = f"{result.usage.input_tokens:,} tokens in, {result.usage.output_tokens:,} out"
            tokens += "" if result.cost_usd is None else f", ${result.cost_usd:.4f}"
            self._line(f"Session {result.session}: {result.status}, {count(result.steps, 'step')}, {tokens}")
        if result.error:
            self._line(f"agent-box: {result.error}")
        if result.divergence and not self._quiet:
            for line in result.divergence.what.split("\n")[1:]:
                self._line(f"  {line}")

    def _result(self, lines: list[str]) -> None:
        if len(lines) > _RESULT_LINES + 1:
            lines = [f"… {count(len(lines) - _RESULT_LINES, 'more line')}", *lines[-_RESULT_LINES:]]
        for line in lines:
            self._row(f"  │ {line.expandtabs(4)}")

    def _row(self, text: str) -> None:
        self._line(shorten(text, shutil.get_terminal_size().columns if self._stream else _WIDTH))

    def _line(self, text: str) -> None:
        self._end_line()
        emit(text, self._out)

    def _end_line(self) -> None:
        if self._mid_line:
            emit("", self._out)
        self._mid_line = False


def describe_undo(undone: ev.Undone) -> str:
    where = f"the end of step {undone.to}" if undone.to else "the start"
    restored = [change.path for change in undone.writes]
    tree = f"Restored in the working tree: {some(restored, 10)}" if restored else "The working tree is as it was."
    return f"The session is back at {where}, with {count(len(undone.changes), 'file')} changed. {tree}"
