"""Decides what becomes of a reply that has tool calls only in its text."""

from dataclasses import dataclass, replace

from agent_box.runner.log.subagent_log import AgentLog
from agent_box.runner.model.assemble import spare_id
from agent_box.runner.model.text_calls import SERVER_FIX, find_text_calls
from agent_box.runner.model.types import AssistantMessage, ToolCall

_RUN = f"The model writes its tool calls as text, so they are read from there. To be surer, {SERVER_FIX}."
_LEFT = f"The answer holds what looks like a tool call, which was not run. If it should have been, {SERVER_FIX}."


@dataclass
class TextCallJudge:
    """Has the model confirm its first call in text, since it may only be quoting one. Later ones just run."""

    log: AgentLog
    asked: bool = False  # whether the model has been told, since its last usable reply
    _is_habit: bool = False

    def usable(self, message: AssistantMessage, step: int) -> AssistantMessage | None:
        """Returns the reply to act on, with any calls that it means. None if the model must be asked again."""
        header = self.log.history.header
        found = find_text_calls(message.text, header.tools) if header and not message.calls else None
        if found is None:
            return message
        if found.calls and (self.asked or self._is_habit):
            self._is_habit = True
            self.log.notify_once(_RUN)
            calls = tuple(ToolCall(spare_id(step, number), *call) for number, call in enumerate(found.calls))
            return replace(message, text=found.words, calls=calls)
        if found.certainty == "quoted" or (found.certainty == "doubtful" and self.asked):
            self.log.notify_once(_LEFT)
            return message
        self.asked = True
        return None
