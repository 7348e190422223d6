"""The timeline's rows: one line each, which unfolds."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from itertools import groupby

from agent_box.runner.log import events as ev
from agent_box.runner.log.turns import Group, Item, call_id_of
from agent_box.runner.model.types import ToolCall
from agent_box.runner.ui.call_order import in_call_order
from agent_box.runner.ui.report import markdown
from agent_box.runner.ui.report.diffs import Diffs
from agent_box.runner.ui.report.markup import Html, Quoter, dollars, duration, fold, in_and_out, join, tag
from agent_box.runner.ui.report.outline import PARTLY_FAILED, failed_calls, marks_in, marks_of, usage_of
from agent_box.runner.ui.report.pictures import Pictures
from agent_box.runner.ui.wording import News, call_target, grounds, news_line, outcome, set_up_outcome, undo_target
from agent_box.runner.util.text import name_list, plural
from agent_box.runner.workspace.tree import Change

FILES_IN_A_STEP = 50
_EVENTS_IN_A_STEP = 300
_WHO = {
    "agent": "Changed",
    "user": "The user changed",
    "setup": "Set-up or a check changed",
    "task": "The task changed",
    "shell": "The user's shell changed",
    "fork": "The fork put back",
}
_LINES = {"+": "span.added", "-": "span.removed", "@": "span.hunk", "…": "span.hunk"}


class Rows:
    """Renders the timeline's items, and lists of changed files, as HTML."""

    def __init__(self, quote: Quoter, diffs: Diffs, pictures: Pictures, *, unfolded: bool) -> None:
        self._quote = quote
        self._diffs = diffs
        self._pictures = pictures
        self._unfolded = unfolded

    def item(self, item: Item, anchor: str) -> Html:
        """Renders an item as a row, which unfolds if it has more to show."""
        first = item.events[0]
        marks = marks_of(item)
        if isinstance(first, ev.MessageAdded) and first.source == "user":
            prompt = tag("div.prose", self._quote.output(first.text))
            return tag("div.item.prompt", prompt, *self._pictures.of(first), id=anchor, data_marks=" ".join(marks))
        heading = (
            tag("span.number", "" if item.step is None else str(item.step)),
            tag("span.title", self.title(item)),
            tag("span.marks", *_badges(marks, item, None)),
            tag("span.figures", _figures(item)),
        )
        body = [*self._body(item)]
        if not any(body):
            return tag("div.item.plain", tag("div", *heading), id=anchor, data_marks=" ".join(marks))
        unfolded = self._unfolded and isinstance(first, ev.StepStarted | ev.CommandStarted) and not item.undone
        return fold("item", heading, *body, id=anchor, data_marks=" ".join(marks), open=unfolded)

    def title(self, item: Item) -> str:
        """Returns the line that stands for an item while it is folded."""
        match first := item.events[0]:
            case ev.StepStarted():
                return self._step_title(item.of_agent(None))
            case ev.CommandStarted():
                return tag("code", self._quote.line(first.command))
            case ev.MessageAdded():
                return "The runner told the model"
            case ev.SetUpFinished():
                return f"Set-up {set_up_outcome(first)} in {duration(first.seconds)}"
            case ev.Applied():
                return f"Applied {plural(len(first.changes), 'file')} to the working tree"
            case ev.Branched():
                return self._quote.line(f"Committed to {first.branch} as {first.commit[:12]}")
            case ev.Undone():
                return f"Undo to {undo_target(first)}"
            case ev.FilesChanged():
                return f"{_WHO[first.who]} {plural(len(first.changes), 'file')}"
            case ev.Decided():
                return self._quote.line(f"{first.tool}({first.target})")
            case ev.Notice():
                return self._quote.line(f"Note: {first.text}")
            case _ if isinstance(first, News):
                return self._quote.line(news_line(first))
        return first.type.replace("_", " ").capitalize()

    def files(self, changes: Sequence[Change], most: int = FILES_IN_A_STEP, *, unfolded: bool = True) -> Html:
        """Renders the first `most` changes with their diffs, and counts the rest."""
        shown = changes[: min(most, self._quote.allowance // 10)]
        rest = len(changes) - len(shown)
        more = tag("p.dim", f"… and {plural(rest, 'more file')}") if rest else None
        return join([*(self._file(change, unfolded and len(changes) <= 5) for change in shown), more])

    def _step_title(self, item: Group) -> str:
        if failures := item.every(ev.StepFailed):
            return self._quote.line(failures[0].error)
        if item.every(ev.Compacted):
            return "Compacted the conversation"
        if not (replies := item.every(ev.ModelReplied)):
            return "No reply was recorded"
        message = replies[0].message
        if not message.calls:
            return markdown.gist(message.text, self._quote) or "An empty reply"
        call = message.calls[0]
        started = (call_target(each) for each in item.every(ev.CallStarted) if each.call_id == call.id)
        target = next(started, None) or next(iter(_arguments(call).values()), "")
        more = f" and {len(message.calls) - 1:,} more" if len(message.calls) > 1 else ""
        return join([tag("b", self._quote.line(call.name)), " ", tag("code", self._quote.line(target)), more])

    def _body(self, item: Item) -> Iterator[str | None]:
        yield from self._events(item, None)
        first = item.events[0]
        if isinstance(first, ev.StepStarted):
            usage = usage_of(item)
            tokens = f"{usage.input_tokens:,} tokens in ({usage.cached_input_tokens:,} cached)"
            facts = (self._quote.line(first.model), tokens, f"{usage.output_tokens:,} out", dollars(usage.cost_usd))
            yield tag("p.dim.small", " · ".join(filter(None, facts)))

    def _events(self, group: Group, agent: str | None) -> Iterator[str | None]:
        """Renders one agent's events, call by call. A subagent's are folded under the call that started it."""
        events = in_call_order(group.of_agent(agent).events, agent)
        unseen: dict[str, ToolCall] = {}
        for event in events[:_EVENTS_IN_A_STEP]:
            if isinstance(event, ev.ModelReplied):
                unseen = {call.id: call for call in event.message.calls}
            if call := unseen.pop(call_id_of(event) or "", None):
                yield self._call(call)
            if isinstance(event, ev.CallStarted) and event.subagent and not agent:
                yield self._subagent(event.subagent, group.of_agent(event.subagent))
            elif not (isinstance(event, ev.Notice) and event is events[0] and len(event.text) < 60):
                yield from self._event(event)
        if (rest := len(events) - _EVENTS_IN_A_STEP) > 0:
            yield tag("p.dim", f"… {plural(rest, 'more event')} left out of this report")

    def _subagent(self, agent: str, work: Group) -> Html | None:
        if not work.events:
            return None
        usage = usage_of(work)
        counts = (plural(len(work.every(ev.StepStarted)), "step"), plural(len(work.every(ev.CallFinished)), "call"))
        figures = (*counts, in_and_out(usage) if usage.input_tokens else "", dollars(usage.cost_usd))
        heading = (
            tag("b", self._quote.line(f"Subagent {agent}")),
            *_badges(marks_in(work, agent), work, agent),
            tag("span.figures", " · ".join(filter(None, figures))),
        )
        return fold("subagent", heading, *self._events(work, agent))

    def _event(self, event: ev.Event) -> Iterator[str | None]:
        quote = self._quote
        match event:
            case ev.ModelReplied(message=message):
                if message.reasoning:
                    yield fold("aside", ["Reasoning"], tag("div.prose.dim", quote.output(message.reasoning)))
                if message.text:
                    yield markdown.reply(message.text, quote)
            case ev.MessageAdded() if event.source != "parent":  # which its call shows
                yield tag("pre", quote.output(event.text))
            case ev.StepFailed():
                again = "" if event.retry_in is None else f" Tried again after {duration(event.retry_in)}."
                yield tag("p", tag("b.bad", f"Failed ({event.kind}): "), quote.output(event.error), again)
            case ev.Compacted():
                yield markdown.reply(event.summary, quote)
            case ev.Decided():
                yield self._decision(event)
            case ev.CommandStarted():
                yield tag("pre.call", "$ ", quote.exact(event.command))
            case ev.CallFinished():
                name = "pre.bad" if event.is_error or event.exit_code else "pre"
                yield tag(name, quote.output(event.text)) if event.text else tag("p.dim.small", "No output")
                yield from self._pictures.of(event)
            case ev.CommandFinished():
                if event.text:
                    yield tag("pre" if event.exit_code == 0 else "pre.bad", quote.output(event.text))
                yield tag("p.small", "Stopped" if event.exit_code is None else f"Exit code {event.exit_code}")
            case ev.FilesChanged() | ev.Undone():
                yield self.files(event.changes)
            case ev.PackagesAdded():
                yield tag("p.dim.small", quote.line(news_line(event)))
            case ev.Applied():
                yield tag("p", quote.exact(name_list([change.path for change in event.changes], FILES_IN_A_STEP)))
            case ev.Notice():
                yield tag("p", quote.output(event.text))

    def _call(self, call: ToolCall) -> Html:
        arguments = _arguments(call)
        command = arguments.pop("command", None) if call.name == "bash" else None
        lines = [call.name if command is None else f"$ {command}"]
        for name, value in arguments.items():
            gap = "\n" if "\n" in value else " "
            lines.append(f"{name}:{gap}{value}")
        return tag("pre.call", self._quote.exact("\n".join(lines)))

    def _decision(self, event: ev.Decided) -> Html:
        why = self._quote.line(grounds(event))
        if event.verdict == "allow" and event.tool != "net":
            return tag("p.dim.small", "Allowed: ", why)
        word = tag("b" if event.allowed else "b.refused", outcome(event).capitalize(), ": ")
        return tag("p", word, tag("code", self._quote.line(f"{event.tool}({event.target})")), " ", why)

    def _file(self, change: Change, unfolded: bool) -> Html:
        diff = self._diffs[change]
        heading = (
            tag("code", self._quote.line(change.path)),
            tag("span.dim", _kind(change)),
            tag("span.good", f"+{diff.added:,}") if diff.added else None,
            tag("span.bad", f"-{diff.removed:,}") if diff.removed else None,
        )
        if not diff.hunks:
            return fold("file", heading, tag("p.dim", diff.note), open=unfolded)
        runs = groupby(self._quote.exact(diff.hunks).split("\n"), lambda line: _LINES.get(line[:1], "span"))
        return fold("file", heading, tag("pre.diff", *(tag(name, "\n".join(run)) for name, run in runs)), open=unfolded)


def _badges(marks: Sequence[str], group: Group, agent: str | None) -> Iterator[Html]:
    for mark in marks:
        words = mark
        if mark == PARTLY_FAILED:
            failed, calls = failed_calls(group, agent)
            words = f"{failed:,} of {calls:,} calls failed"
        yield tag(f"span.badge.{mark}", words)


def _kind(change: Change) -> str:
    if not change.after:
        return "deleted"
    if not change.before:
        return "new" if change.after.kind == "file" else f"new {change.after.kind}"
    return "" if change.before.kind == change.after.kind else f"{change.before.kind} → {change.after.kind}"


def _figures(item: Item) -> str:
    usage = usage_of(item)
    tokens = in_and_out(usage) if usage.input_tokens else ""
    time = duration(item.end - item.start) if len(item.events) > 1 else ""
    return " · ".join(filter(None, (tokens, dollars(usage.cost_usd), time)))


def _arguments(call: ToolCall) -> dict[str, str]:
    with contextlib.suppress(ValueError, RecursionError):
        given = json.loads(call.arguments)
        if isinstance(given, dict):
            return {k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in given.items()}
    return {"arguments": call.arguments}
