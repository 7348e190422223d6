"""What the runner tells the model in the user's role."""

from agent_box.runner.log import events as ev
from agent_box.runner.log.subagent_log import AgentLog


def tell(log: AgentLog, text: str) -> None:
    """Adds a message from the runner to the conversation."""
    log.emit(ev.MessageAdded(in_context(text), "context"))


def in_context(text: str) -> str:
    """Wraps text in the tag that marks it as the runner's. A file's or branch's name in it can't close the tag."""
    return "<context>\n" + text.replace("</context", "<\\/context") + "\n</context>"
