"""The top of the page: the totals, the denials, a map of the steps and the filters."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from agent_box.runner.log import events as ev
from agent_box.runner.log.stored import Stored
from agent_box.runner.log.turns import Item, LoggedTurn
from agent_box.runner.ui.report.markup import Html, Quoter, brief, date, dollars, duration, fold, join, tag
from agent_box.runner.ui.report.outline import MARKS, marks_of, total, usage_of
from agent_box.runner.ui.wording import outcome
from agent_box.runner.util.text import plural

_DENIALS = 100
_POINTS = 2000


def status(turn: LoggedTurn | None) -> Html:
    """Renders the badge that says how a turn ended."""
    word = turn.ending.status if turn and turn.ending else "unfinished"
    return tag("span.badge.changed" if word == "completed" else "span.badge.failed", word.replace("_", " "))


def header(stored: Stored, turns: Sequence[LoggedTurn], quote: Quoter) -> Html:
    """Renders the session's title, status and main facts."""
    last = turns[-1] if turns else None
    title = next((each.title for each in stored.events if isinstance(each, ev.TurnStarted) and each.title), "")
    models = dict.fromkeys(e.model for e in stored.events if isinstance(e, ev.StepStarted) and e.model)
    images = dict.fromkeys(e.image for e in stored.events if isinstance(e, ev.SandboxStarted))
    facts = {
        "Started": date(stored.times[0]),
        "Repo": str(stored.repo),
        "Model": ", ".join(models),
        "Mode": ", ".join(dict.fromkeys(turn.run.mode for turn in turns if turn.run)),
        "Image": ", ".join(images),
        "Replay of": stored.started.replays,
        "Fork of": stored.started.forks,
        "Branch": next((e.branch for e in reversed(stored.events) if isinstance(e, ev.Branched)), None),
    }
    return tag(
        "header",
        tag("p.dim", "agent-box session ", tag("code", quote.line(stored.id)), " ", status(last)),
        tag("h1", quote.line(" ".join(title.split())) or "A session"),
        tag("dl", *(tag("div", tag("dt", k), tag("dd", quote.line(v))) for k, v in facts.items() if v)),
        tag("p.error", quote.output(last.ending.error)) if last and last.ending and last.ending.error else None,
    )


def totals(turns: Sequence[LoggedTurn], items: Sequence[Item], files: int) -> Html:
    """Renders the tiles for steps, time, tokens, cost, files and the last check."""
    usages = [usage_of(item) for item in items]
    usage = total(usages)
    unpriced = sum(each.cost_usd is None and each.input_tokens > 0 for each in usages)
    checks = [e.exit_code for item in items for e in item.every(ev.CommandFinished) if e.who == "check"]
    steps = [item for item in items if item.step is not None]
    undone = sum(item.undone for item in steps)
    in_turns = f"in {plural(sum(turn.number > 0 for turn in turns), 'turn')}"
    nested = sum(bool(started.agent) for item in steps for started in item.every(ev.StepStarted))
    remarks = (in_turns, f"{undone:,} undone" if undone else "", f"{nested:,} more by subagents" if nested else "")
    tiles = [
        ("Steps", f"{len(steps):,}", ", ".join(filter(None, remarks))),
        ("Time", duration(sum(max(turn.end - turn.start, 0) for turn in turns)), "within turns"),
        ("Tokens in", brief(usage.input_tokens), f"{brief(usage.cached_input_tokens)} cached"),
        ("Tokens out", brief(usage.output_tokens), ""),
        ("Cost", dollars(usage.cost_usd) or "unknown", f"no price for {plural(unpriced, 'step')}" if unpriced else ""),
        ("Files changed", f"{files:,}", ""),
    ]
    if checks:
        tiles.append(("Last check", "passed" if checks[-1] == 0 else "failed", f"of {plural(len(checks), 'run')}"))
    return tag(
        "div.tiles", *(tag("div", tag("span", name), tag("b", value), tag("span", note)) for name, value, note in tiles)
    )


def denials(items: Sequence[Item], anchors: dict[int, str], quote: Quoter) -> Html | None:
    """Lists each different denial once, with a link to the first time that it happened. None if there are none."""
    places: defaultdict[tuple[str, str], list[Item]] = defaultdict(list)
    for item in items:
        for each in item.every(ev.Decided):
            if not each.allowed:
                places[f"{each.tool}({each.target})", f"{outcome(each)}: {each.reason}"].append(item)
    rows = []
    for (call, why), where in list(places.items())[:_DENIALS]:
        code = tag("code", quote.line(call))
        anchor = anchors.get(id(where[0]))
        times = f" ({len(where):,} times)" if len(where) > 1 else ""
        rows.append(tag("li", tag("a", code, href=f"#{anchor}") if anchor else code, times, " ", quote.line(why)))
    if len(places) > _DENIALS:
        rows.append(tag("li.dim", f"… and {len(places) - _DENIALS:,} more"))
    heading = tag("h2", f"Denials ({sum(map(len, places.values())):,})")
    return fold("section", [heading], tag("ul", *rows), open=len(rows) <= 8) if rows else None


def chart(items: Sequence[Item]) -> Html | None:
    """Draws the size of each request, in which the growth of the conversation and its compactions show.

    None for under ten requests.
    """
    sizes = [size for item in items if (size := usage_of(item.of_agent(None)).input_tokens) > 0]
    if len(sizes) < 10:
        return None
    stride = math.ceil(len(sizes) / _POINTS)
    peak = max(sizes)
    heights = [100 * max(sizes[start : start + stride]) // peak for start in range(0, len(sizes), stride)]
    shape = tag("path", d="M0 100" + "".join(f"V{100 - height}h1" for height in heights) + "V100z")
    label = f"Input tokens of each request, first to last; the largest had {peak:,}"
    drawing = tag("svg", shape, viewBox=f"0 0 {len(heights)} 100", preserveAspectRatio="none", aria_hidden="true")
    return tag("figure", drawing, tag("figcaption.dim.small", label))


def step_map(items: Sequence[Item], anchors: dict[int, str]) -> Html:
    """Renders a small link for each step and command, coloured by its gravest mark."""
    cells = []
    for item in items:
        if id(item) in anchors and isinstance(item.events[0], ev.StepStarted | ev.CommandStarted):
            marks = marks_of(item)
            name = ".".join(["a", *(["undone"] if item.undone else marks[:1])])
            label = ", ".join(["Command" if item.step is None else f"Step {item.step}", *marks])
            cells.append(tag(name, href=f"#{anchors[id(item)]}", title=label, tabindex="-1"))
    return tag("nav.map.dense" if len(cells) > 200 else "nav.map", *cells, aria_label="Steps")


def toolbar(items: Sequence[Item]) -> Html:
    """Renders the search box, buttons and filters.

    It is hidden until the script runs, since nothing in it works without.
    """
    counts = Counter(mark for item in items for mark in marks_of(item))
    chips = (
        tag(f"button.badge.{mark}", f"{mark.replace('-', ' ')} {counts[mark]:,}", data_mark=mark, aria_pressed="false")
        for mark in MARKS
        if counts[mark]
    )
    search = Html('<input id="search" type="search" placeholder="Search, or #step" aria-label="Search, or #step">')
    buttons = join([tag("button", "Unfold", id="unfold"), tag("button", "Fold", id="fold"), tag("a", "Top", href="#")])
    return tag("div.toolbar", search, buttons, tag("div.chips", *chips, tag("output.dim", id="count")), hidden=True)
