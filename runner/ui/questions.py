"""Words the policy's questions, wherever they are asked."""

from agent_box.runner.enforcement.approver import Answer, Question
from agent_box.runner.util.safe_text import on_one_line, spelt_out

_TITLES = {
    "bash": "The agent wants to run:",
    "job": "The agent wants to send this to a job:",
    "install": "The agent wants to install these system packages, which restarts the sandbox:",
    "delegate": "The agent wants to give this to a subagent:",
    "plan": "Carry this plan out?",
    "setup": "This set-up needs new volumes, so the sandbox's home folder, ignored files and /outputs would go:",
}
ANSWERS = {  # by the names that another program's menu gives back
    "yes": Answer(True),
    "session": Answer(True, session=True),
    "always": Answer(True, always=True),
    "no": Answer(False),
}


def title(question: Question) -> str:
    """Returns the sentence that opens a question."""
    target = on_one_line(question.target)
    if question.done:
        return f"A command changed {target}. Unless you allow it, that is rolled back."
    if question.tool == "net":
        return f"The sandbox wants to connect to {target}."
    if question.tool in _TITLES and question.diff is None:
        return _TITLES[question.tool]
    if question.diff is not None:
        return f"The agent wants to {question.tool} {target}:"
    who = f"Subagent {question.agent}" if question.agent else "The agent"
    return f"{who} wants to call {question.tool}:"


def diff_text(question: Question) -> str:
    """Returns a question's diff, with nothing in it that a screen would act on or hide."""
    return spelt_out((question.diff or "").replace("\r\n", "\n")) or "(no lines change)"
