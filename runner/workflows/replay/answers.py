"""Answers a replay's questions as the user did in the recording."""

from collections.abc import Iterable

from agent_box.runner.enforcement.approver import Answer, Question, Unanswered
from agent_box.runner.log import events as ev


class RecordedAnswers:
    """An approver that knows the answers of the call that is being repeated, and those about any earlier host."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], ev.Decided] = {}
        self._saved: set[str] = set()  # by the recording's "always" answers, which may have been wider than today's

    def expect(self, decisions: Iterable[ev.Decided]) -> None:
        """Takes the recorded decisions of the next call."""
        hosts = {key: decided for key, decided in self._known.items() if decided.tool == "net"}
        self._known = hosts | {(each.tool, each.target): each for each in decisions}
        self._saved.update(rule for each in self._known.values() for rule in each.saved)

    def forget(self) -> None:
        """Drops every answer, since none holds for a live model."""
        self._known = {}

    async def approve(self, question: Question) -> Answer | None:
        decided = self._known.get((question.tool, question.target))
        if decided and decided.verdict == "allow" and decided.rule in self._saved:
            return Answer(True)
        if decided is None or decided.answer is None:
            return None
        if decided.answer == "unavailable":
            return Unanswered(reason=decided.comment)
        return Answer(decided.allowed, decided.comment, always=bool(decided.saved), session=bool(decided.granted))
