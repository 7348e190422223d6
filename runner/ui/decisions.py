"""Words a logged decision, for the transcript and the report."""

from agent_box.runner.log import events as ev

_ANSWERS = {"yes": "approved", "no": "refused by the user", "unavailable": "nobody was there to approve"}


def outcome(decided: ev.Decided) -> str:
    """Says what became of the call, change or connection."""
    if decided.answer:
        return _ANSWERS[decided.answer]
    return "allowed" if decided.allowed else "denied"


def grounds(decided: ev.Decided) -> str:
    """Says why, with the rule behind it and any that an "always" saved."""
    rule = f" [{decided.rule}]" if decided.rule and decided.rule not in decided.reason else ""
    saved = f"; from now on: {', '.join(decided.saved)}" if decided.saved else ""
    return decided.reason + rule + saved
