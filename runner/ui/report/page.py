"""Puts the page together, within a limit of size."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import chain

from agent_box import __version__
from agent_box.runner.archive.bundle.leaks import Leaks
from agent_box.runner.log import events as ev
from agent_box.runner.log.stored import Stored
from agent_box.runner.log.trees import agents_changes
from agent_box.runner.log.turns import Item, LoggedTurn
from agent_box.runner.ui.report import markdown, overview
from agent_box.runner.ui.report.diffs import Diffs
from agent_box.runner.ui.report.items import FILES_IN_A_STEP, Rows
from agent_box.runner.ui.report.markup import Html, Quoter, date, dollars, duration, fold, in_and_out, tag
from agent_box.runner.ui.report.outline import outline, total, usage_of
from agent_box.runner.ui.report.pictures import Pictures
from agent_box.runner.util.text import plural
from agent_box.runner.workspace.tree import Change

MAX_BYTES = 10 << 20
# In characters of one text.
_MOST_ALLOWANCE = 32_000
_LEAST_ALLOWANCE = 500
_MOST_ROWS = 6000
_UNFOLDED_ROWS = 20
_FILES = 500


def render(stored: Stored, environ: Mapping[str, str], max_bytes: int = MAX_BYTES) -> bytes:
    """Returns a session's report as one HTML page.

    A page that is too large is made again with shorter texts, and then without the middle of its timeline.
    """
    leaks = Leaks(stored.events, environ)
    with stored.open_store() as store:
        changes = agents_changes(store, stored.events)
        stepwise = (e.changes[:FILES_IN_A_STEP] for e in stored.events if isinstance(e, ev.FilesChanged | ev.Undone))
        diffs = Diffs(store, chain(changes[:_FILES], *stepwise), leaks)
        pictures = Pictures(store, stored.events, max_bytes // 2)
    turns = outline(stored)
    allowance = _MOST_ALLOWANCE
    rows = _MOST_ROWS
    while True:
        page = bytearray()
        for piece in _Page(stored, turns, changes, diffs, pictures, Quoter(leaks, allowance), rows).pieces():
            page += piece.encode()
            if len(page) > max_bytes and rows:
                break
        else:
            return bytes(page)
        if allowance > _LEAST_ALLOWANCE:
            allowance //= 2
        else:
            rows //= 2


class _Page:
    """One attempt at the page, with a given allowance for texts and number of rows."""

    def __init__(
        self,
        stored: Stored,
        turns: list[LoggedTurn],
        changes: Sequence[Change],
        diffs: Diffs,
        pictures: Pictures,
        quote: Quoter,
        rows: int,
    ) -> None:
        self._stored = stored
        self._turns = turns
        self._changes = changes
        self._quote = quote
        items = [item for turn in turns for item in turn.items]
        self._items = items
        self._rows = Rows(quote, diffs, pictures, unfolded=len(items) <= _UNFOLDED_ROWS)
        self._anchors = {
            id(item): f"row-{place}" if item.step is None else f"step-{item.step}"
            for place, item in enumerate(items)
            if place < rows // 2 or len(items) - place <= rows // 2
        }

    def pieces(self) -> Iterator[str]:
        """Yields the page's HTML in order, so that the caller can stop once it is too large."""
        style, script = (files(__package__).joinpath(name).read_text("utf-8") for name in ("page.css", "page.js"))
        policy = f"default-src 'none'; img-src data:; style-src {_source(style)}; script-src {_source(script)}"
        yield '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        yield f"""<meta http-equiv="Content-Security-Policy" content="{policy}; base-uri 'none'; form-action 'none'">"""
        yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
        yield f"{tag('title', 'agent-box session ', self._stored.id)}<style>{style}</style></head><body>\n"
        yield from filter(None, self._summary())
        yield f"<main>{overview.toolbar([item for item in self._items if id(item) in self._anchors])}\n"
        for turn in self._turns:
            yield from self._turn(turn)
        footer = tag("footer.dim.small", f"Made by agent-box {__version__} from the session's log.")
        yield f"</main>{footer}<script>{script}</script></body></html>\n"

    def _summary(self) -> Iterator[str | None]:
        items = self._items
        quote = self._quote
        yield overview.header(self._stored, self._turns, quote)
        yield overview.totals(self._turns, items, len(self._changes))
        outcomes = (item.outcome for item in items if not item.undone)
        replies = [outcome.message for outcome in outcomes if isinstance(outcome, ev.ModelReplied)]
        if replies and replies[-1].text:
            reply = markdown.reply(replies[-1].text, quote)
            yield fold("section", [tag("h2", "Last reply")], reply, open=True)
        if changes := self._changes:
            listed = self._rows.files(changes, _FILES, unfolded=len(items) <= _UNFOLDED_ROWS)
            heading = tag("h2", f"Changes ({plural(len(changes), 'file')})")
            yield fold("section", [heading], listed, open=len(changes) < 13)
        yield overview.denials(items, self._anchors, quote)
        yield tag("section", tag("h2", "Timeline"), overview.chart(items), overview.step_map(items, self._anchors))
        if quote.allowance < _MOST_ALLOWANCE:
            yield tag("p.dim.small", f"To keep this page small, texts are cut to {quote.allowance:,} characters.")
        if left_out := len(items) - len(self._anchors):
            yield tag("p.error", f"The middle {left_out:,} rows are left out; `agent-box show` prints them all.")

    def _turn(self, turn: LoggedTurn) -> Iterator[str]:
        if turn.items and not any(id(item) in self._anchors for item in turn.items):
            return
        yield f'<section class="turn">{_turn_heading(turn)}\n'
        skipping = False
        for item in turn.items:
            if anchor := self._anchors.get(id(item)):
                yield self._rows.item(item, anchor) + "\n"
            elif not skipping:
                yield tag("p.error", "Rows are left out here.")
            skipping = not anchor
        if turn.ending and turn.ending.error:
            yield tag("p.error", self._quote.output(turn.ending.error))
        yield "</section>\n"


def _turn_heading(turn: LoggedTurn) -> Html:
    if not turn.number:
        return tag("h3", "Before the first turn")
    steps: list[Item] = [item for item in turn.items if item.step is not None]
    usage = total(usage_of(item) for item in steps)
    mode = turn.run.mode if turn.run else ""
    facts = (date(turn.start), mode, plural(len(steps), "step"), in_and_out(usage), dollars(usage.cost_usd))
    return tag(
        "h3",
        f"Turn {turn.number} ",
        overview.status(turn),
        tag("span.badge.undone", "undone") if turn.undone else None,
        tag("span.figures", " · ".join(filter(None, (*facts, duration(turn.end - turn.start))))),
    )


def _source(text: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'"
