"""Puts the policy's questions to the user, through the MCP client."""

from mcp.server.session import ServerSession
from mcp.shared.exceptions import MCPError
from pydantic import ValidationError

from agent_box.runner.enforcement.approver import Answer, Question, Unanswered
from agent_box.runner.ui.questions import ANSWERS, diff_text, title
from agent_box.runner.util.safe_text import on_one_line, spelt_out

_MOST_LINES = 200  # of a diff
_SESSION = {
    "edit": "Yes, and allow all edits in this session",
    "effects": "Yes, and run commands unasked in this session",
}


class ElicitingApprover:
    """An approver that asks with an elicitation. Without a client that has those, nobody is there to answer."""

    def __init__(self) -> None:
        self.client: ServerSession | None = None  # the one that made the latest call

    async def approve(self, question: Question) -> Answer:
        if not self.client:
            return Unanswered(reason="no MCP client is there to ask through")
        if not _shows_forms(self.client):
            return Unanswered(reason="this MCP client can't ask the user, since it has no elicitation")
        choices = _choices(question)
        # There is always a field, since a client may accept an empty form without showing it.
        field = {"type": "string", "title": "Allow?", "enum": [*choices], "enumNames": [*choices.values()]}
        schema = {"type": "object", "properties": {"answer": field | {"default": "yes"}}}
        try:
            result = await self.client.elicit_form(_message(question), schema)
        except (MCPError, ValidationError):  # the client has left, or can't ask after all
            return Unanswered(reason="the MCP client gave no usable answer")
        if result.action == "cancel":
            return Answer(False, "the question was dismissed, or their agent could not show it")
        chosen = (result.content or {}).get("answer", "yes")
        return ANSWERS[chosen if result.action == "accept" and isinstance(chosen, str) and chosen in choices else "no"]


def _shows_forms(client: ServerSession) -> bool:
    offer = client.client_capabilities.elicitation if client.client_capabilities else None
    return offer is not None and (offer.form is not None or offer.url is None)  # an empty offer means forms


def _choices(question: Question) -> dict[str, str]:
    """Returns the answers on offer, each with its label."""
    choices = {"yes": "Yes"}
    if question.session:
        choices["session"] = _SESSION[question.session]
    if question.always:
        choices["always"] = f"Yes, and always allow {on_one_line(', '.join(question.always))}"
    return choices | {"no": "No"}


def _message(question: Question) -> str:
    parts = [title(question)]
    if question.diff is not None:
        lines = diff_text(question).split("\n")
        parts += lines[:_MOST_LINES]
        if len(lines) > _MOST_LINES:
            parts.append(f"… and {len(lines) - _MOST_LINES:,} more lines, which are not shown.")
    elif question.tool != "net":
        parts.append(spelt_out(question.target))
    if question.reason:
        parts.append(f"Asked because of {on_one_line(question.reason)}.")
    return "\n".join(parts)
