"""Puts the policy's questions to the editor."""

import asyncio
from typing import Any

from acp import RequestError, schema
from acp.interfaces import Client
from pydantic import ValidationError

from agent_box.runner.enforcement.approver import Answer, Question, Unanswered
from agent_box.runner.integrations.acp.calls import KINDS, Calls, Card, title
from agent_box.runner.integrations.acp.files import Content, HostFiles, text_content
from agent_box.runner.integrations.acp.markdown import code, literal
from agent_box.runner.integrations.acp.outbox import Outbox
from agent_box.runner.ui import questions
from agent_box.runner.util.safe_text import on_one_line, spelt_out

_SESSION = {"edit": "Allow all edits in this session", "effects": "Run commands unasked in this session"}


class Permissions:
    """An approver that asks by `session/request_permission`."""

    def __init__(self, client: Client, session: str, outbox: Outbox, calls: Calls, files: HostFiles) -> None:
        self._client = client
        self._session = session
        self._outbox = outbox
        self._calls = calls
        self._files = files

    async def approve(self, question: Question) -> Answer:
        """Asks, on the call's own card if the question is whether it may start. Only an offered yes allows it."""
        calls = self._calls
        waiting = None if question.done else calls.waiting(question.agent, question.call_id, question.tool)
        card = waiting or Card(question.tool)
        fields: dict[str, Any] = {"status": "pending", "content": self._content(question)}
        fields["kind"] = KINDS.get(card.tool, "other")
        fields |= calls.name(card, question.target, question.agent) if waiting else {"title": _heading(question)}
        calls.show(card, **fields)
        answer = None
        try:
            await self._outbox.flush()
            answer = await self._ask(schema.ToolCallUpdate(tool_call_id=card.id, **fields), _options(question))
            return answer
        finally:
            if not waiting:
                calls.show(card, status="completed" if answer and answer.allowed else "failed")

    async def _ask(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> Answer:
        try:
            response = await self._client.request_permission(session_id=self._session, tool_call=call, options=options)
        except ConnectionError:
            return Unanswered(reason="the editor has left")
        except (RequestError, ValidationError):
            self._outbox.notice("The editor gave no usable answer to a question, so nothing was allowed.")
            return Unanswered(reason="the editor gave no usable answer")
        if not isinstance(response.outcome, schema.AllowedOutcome):
            await asyncio.sleep(0)  # so that a `session/cancel` that came with this ends the turn first
            return Answer(False, "the question was dismissed")
        chosen = response.outcome.option_id
        return questions.ANSWERS[chosen if chosen in (option.option_id for option in options) else "no"]

    def _content(self, question: Question) -> list[Content]:
        """Returns all that is being approved, since a title is cut to size, and why it is asked."""
        shown = [text_content(literal(questions.title(question)))]
        if question.diff is not None:
            shown += self._files.proposal(question.target, questions.diff_text(question))
        elif question.tool not in ("net", "plan"):
            shown.append(text_content(code(spelt_out(question.target))))
        if question.reason:
            shown.append(text_content(literal(f"Asked because of {on_one_line(question.reason)}.")))
        return shown


def _heading(question: Question) -> str:
    if question.done:
        return title("Keep the change to", question.target)
    return title({"plan": "Carry the plan out", "net": "Connect to"}.get(question.tool, question.tool), question.target)


def _options(question: Question) -> list[schema.PermissionOption]:
    """Returns the terminal's choices. Some editors show one of each kind, so the narrower `allow_always` is first."""
    option = schema.PermissionOption
    options = [option(option_id="yes", name="Allow", kind="allow_once")]
    if question.always:
        name = f"Always allow in this repo: {on_one_line(', '.join(question.always))}"
        options.append(option(option_id="always", name=name, kind="allow_always"))
    if question.session:
        options.append(option(option_id="session", name=_SESSION[question.session], kind="allow_always"))
    return [*options, option(option_id="no", name="Roll back" if question.done else "Deny", kind="reject_once")]
