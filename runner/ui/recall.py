"""Shows where a resumed conversation stood."""

from rich.text import Text

from agent_box.runner.log.history import History
from agent_box.runner.model.types import AssistantMessage, UserMessage
from agent_box.runner.ui.rows import said
from agent_box.runner.ui.view import View
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import name_list, plural, shorten

_EXCHANGES = 3
_CHARACTERS = 1200


def recall(view: View, history: History) -> None:
    """Shows the last few messages of the user's, each with a line on the agent's calls and with its answer."""
    for request, replies in _exchanges(history)[-_EXCHANGES:]:
        view.screen.gap()
        view.screen.add(said(request, most=4))
        if calls := [call.name for reply in replies for call in reply.calls]:
            line = f"● {plural(len(calls), 'call')}: {name_list(dict.fromkeys(calls))}"
            view.screen.add(Text(on_one_line(line), "dim"))
        if replies and not replies[-1].calls:
            view.reply(shorten(replies[-1].text, _CHARACTERS))


def _exchanges(history: History) -> list[tuple[str, list[AssistantMessage]]]:
    """Pairs each of the user's messages with the replies to it."""
    requests = set(history.requests)
    exchanges: list[tuple[str, list[AssistantMessage]]] = []
    replies: list[AssistantMessage] = []
    for message in history.messages:
        if isinstance(message, UserMessage) and message.text in requests:
            replies = []
            exchanges.append((message.text, replies))
        elif isinstance(message, AssistantMessage):
            replies.append(message)
    if requests and not exchanges:  # after a compaction, only the summary holds the last request
        return [(history.requests[-1], replies)]
    return exchanges
