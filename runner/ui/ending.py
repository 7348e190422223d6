"""What a run or a turn came to, as lines of text, each with a style for a terminal."""

from collections.abc import Container, Iterable

from agent_box.runner.log import events as ev
from agent_box.runner.util.text import name_list, plural

Lines = Iterable[tuple[str, str]]


def run_ending(result: ev.Result, applied: Container[str]) -> Lines:
    """Yields the lines that end a run: its changes, status, spending and any error."""
    yield from _outcome(result, applied, f"agent-box diff {result.session}, then agent-box apply {result.session}")
    yield f"Session {result.session}: {result.status}, {spending(result)}", "dim"
    if result.error:
        yield f"agent-box: {result.error}", "red"
    if result.divergence:
        yield from ((f"  {line}", "") for line in result.divergence.what.split("\n")[1:])


def turn_ending(result: ev.Result, applied: Container[str]) -> Lines:
    """Yields the lines that end a turn of a conversation: any error, its changes and its spending."""
    if result.status == "interrupted":
        yield "Interrupted. Say what to do instead, or to go on.", "yellow"
    elif result.status == "conflict":
        yield result.error or "", "red"
        yield "If your edits are in the way, just say so here: they reach the agent with your next message.", ""
    elif result.error:
        yield result.error, "red"
    yield from _outcome(result, applied, "/diff to see the changes, /apply to take them, /undo to drop the turn")
    if result.steps:
        yield spending(result), "dim"


def spending(result: ev.Result) -> str:
    """Words a result's steps, tokens and cost."""
    if not (result.usage.input_tokens or result.usage.output_tokens or result.cost_usd):
        return plural(result.steps, "step")  # the model counted nothing
    tokens = f"{result.usage.input_tokens:,} tokens in, {result.usage.output_tokens:,} out"
    cost = "" if result.cost_usd is None else f", {dollars(result.cost_usd)}"
    return f"{plural(result.steps, 'step')}, {tokens}{cost}"


def dollars(cost: float) -> str:
    """Writes a cost, with four decimals if it is under a dollar."""
    return f"${cost:,.2f}" if cost >= 1 else f"${cost:.4f}"


def _outcome(result: ev.Result, applied: Container[str], next_step: str) -> Lines:
    delivered = [path for path in result.changed_files if path in applied]
    kept = [path for path in result.changed_files if path not in applied]
    if delivered:
        yield f"Changed {plural(len(delivered), 'file')}: {name_list(delivered, 10)}", "green"
    if result.branch:
        yield f"Committed to the branch {result.branch}: {name_list(kept, 10)}", "green"
    elif kept:
        yield f"Kept in the session, not applied: {name_list(kept, 10)}", "yellow"
        yield f"Next: {next_step}", ""
    if result.replayed and result.status == "completed":
        yield "No divergence from the recording.", "green"
    if result.denials:
        yield f"Denied: {name_list([f'{each.tool}({each.target})' for each in result.denials])}", "red"
