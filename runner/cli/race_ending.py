"""What a race came to, as lines of text, each with a style for a terminal."""

from agent_box.runner.log import events as ev
from agent_box.runner.ui.ending import Lines, spending
from agent_box.runner.ui.labelled import label
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import plural, shorten
from agent_box.runner.workflows.best_of.candidate import Candidate, leader
from agent_box.runner.workflows.best_of.race import Race

_ERROR_CHARACTERS = 400


def outcome(candidate: Candidate) -> tuple[str, str]:
    """Says in a few words whether a candidate passed, and with how large a change."""
    if (size := candidate.size) is None:
        status = candidate.result.status
        words = "failed the check" if _failed_check(candidate.result) else status
        return f"✗ {words}", "yellow" if status == "interrupted" else "red"
    change = f"{plural(size.lines, 'line')}, {plural(size.files, 'file')}" if size.files else "no change"
    return f"✓ {change}", "green"


def joint_spending(race: Race) -> str:
    """Words the steps, tokens and cost of all candidates together."""
    totals = race.budget.totals
    return spending(ev.Result("", "completed", steps=totals.steps, usage=totals.tokens, cost_usd=totals.cost_usd))


def standings(race: Race, result: ev.Result) -> Lines:
    """Yields a line for each candidate, with any error that is not said elsewhere, and then the verdict."""
    width = len(label(len(race.candidates)))
    said = {None, result.error}
    for each in race.candidates:
        words, style = outcome(each)
        steps = plural(each.result.steps, "step")
        yield f"{label(each.number):>{width}} {each.result.session}  {words}, {steps}", style
        if (error := each.result.error) and error not in said and not _failed_check(each.result):
            said.add(error)
            yield f"{'':{width}} {on_one_line(shorten(error, _ERROR_CHARACTERS))}", "dim"
    winner = leader(race.candidates)
    if result.status == "interrupted":
        yield "The race was interrupted, so nothing was delivered.", "bold"
    elif winner:
        yield f"Candidate {winner.number} has the smallest change that passes the check.", "bold"
    else:
        yield "No candidate passed, so nothing was delivered.", "bold"


def afterword(race: Race, result: ev.Result, *, applied: bool) -> Lines:
    """Yields the lines that follow the result's own: the whole cost, and the way to the other candidates."""
    if len(race.candidates) == 1:
        return
    yield f"All {len(race.candidates)} candidates: {joint_spending(race)}", ""
    yield "The others are kept, for agent-box diff ID, apply ID or resume ID.", "dim"
    if applied:
        yield f"To take one of them instead, first run: agent-box undo {result.session}", "dim"


def _failed_check(result: ev.Result) -> bool:
    return result.status == "failed" and bool(result.check)
