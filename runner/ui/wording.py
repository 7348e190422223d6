"""The wording of events that the terminal, editors, the plain lines, the transcript and the report share."""

from collections.abc import Sequence

from agent_box.runner.log import events as ev
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.tree import Change

News = ev.PortPublished | ev.ServiceStarted | ev.PackagesAdded | ev.Visited | ev.Forked
GRANTS = {"edit": "edit mode", "effects": "--approve effects"}
COMPACTED = "The conversation so far was replaced by a summary."
_ANSWERS = {"yes": "approved", "no": "refused by the user", "unavailable": "nobody was there to approve"}


def outcome(decided: ev.Decided) -> str:
    """Says what became of the call, change or connection."""
    if decided.answer:
        return _ANSWERS[decided.answer]
    return "allowed" if decided.allowed else "denied"


def grounds(decided: ev.Decided) -> str:
    """Says why a decision was made, with the rule behind it and any that an "always" saved."""
    rule = f" [{decided.rule}]" if decided.rule and decided.rule not in decided.reason else ""
    saved = f"; from now on: {', '.join(decided.saved)}" if decided.saved else ""
    granted = f"; from now on: {GRANTS[decided.granted]}" if decided.granted else ""
    return decided.reason + rule + saved + granted


def set_up_line(finished: ev.SetUpFinished) -> str:
    """Announces the end of set-up, as it happens."""
    how = "restored from its cache" if finished.cached else "finished"
    return f"Set-up {how} in {finished.seconds:.1f} s."


def set_up_outcome(finished: ev.SetUpFinished) -> str:
    """Says how set-up went, as the verb of a sentence about a past session."""
    return "was restored from its cache" if finished.cached else "ran"


def retry_line(failed: ev.StepFailed) -> str:
    """Announces that a failed request is tried again, and when."""
    wait = f" in {failed.retry_in:.1f} s" if failed.retry_in else ""
    return f"{failed.error} Trying again{wait}."


def command_output(finished: ev.CommandFinished) -> str:
    """Returns the output of a check or of the user's command, with its exit code if it failed."""
    return finished.text + (f"\n[exit code {finished.exit_code}]" if finished.exit_code else "")


def shell_changes_line(changes: Sequence[Change]) -> str:
    """Names the files that the user changed in `agent-box shell`."""
    return f"Changed in your shell: {name_list([change.path for change in changes])}"


def kept_line(changes: Sequence[Change]) -> str:
    """Names a conversation's kept changes, and the commands for them."""
    return f"Not in the working tree: {name_list([change.path for change in changes], 10)}. See /diff and /apply."


def call_target(started: ev.CallStarted) -> str:
    """Says what a call works on."""
    if started.subagent:
        return f"{started.subagent}: {' '.join(started.target.split())}"
    return started.label or started.target


def subagent_line(event: ev.Event) -> str | None:
    """Words a subagent's event for the lines under its call. None for one that gets no line, such as a good result."""
    match event:
        case ev.CallStarted():
            return f"● {event.tool} {call_target(event)}"
        case ev.Decided() if not event.allowed:
            return f"✗ {event.tool} {event.target}: denied, {event.reason}"
        case ev.CallFinished(is_error=True, interrupted=False, details=ev.Details(denied=False)):
            return "✗ " + event.text.strip().partition("\n")[0]
        case ev.StepFailed() if event.retry_in is not None:
            return f"! {retry_line(event)}"
        case ev.Compacted():
            return "Compacted its conversation."
        case ev.Notice():
            return f"! {event.text}"
    return None


def news_line(event: News) -> str:
    """Announces a change in what surrounds the agent."""
    match event:
        case ev.PortPublished():
            return f"The sandbox's port {event.port} is at http://127.0.0.1:{event.host_port}"
        case ev.ServiceStarted():
            return f"The service {event.name} is ready."
        case ev.PackagesAdded():
            return f"To give every session these packages, add them to sandbox.packages: {', '.join(event.packages)}"
        case ev.Forked():
            return f"Forked from session {event.origin} at {_end_of(event.step)}."
        case ev.Visited():
            return (
                f"The user ran in the sandbox: {event.target}"
                if event.how == "shell"
                else f"The user copied out {event.target}"
            )


def undo_target(undone: ev.Undone) -> str:
    """Names the point that an undo went back to."""
    return _end_of(undone.to)


def _end_of(step: int) -> str:
    return f"the end of step {step}" if step else "the start"
