"""A batch's progress: a line for each entry that ends and, at a terminal, a table of those under way."""

import contextlib
import json
import sys
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from agent_box.runner.ui.ending import dollars
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import plural, shorten
from agent_box.runner.workflows.batch.runner import Batch

_ROWS = 15


class BatchProgress:
    """Words a batch's progress, and counts how its entries ended."""

    def __init__(self, total: int) -> None:
        self._total = total
        self.statuses: Counter[str] = Counter()

    def line(self, result: dict[str, Any]) -> str:
        """Counts an entry's result, and returns its line."""
        self.statuses[result["status"]] += 1
        mark = "✓" if result["status"] == "completed" else "✗"
        facts = [f"{result['status']} earlier" if result.get("skipped") else result["status"]]
        if result["session"]:
            facts.append(f"{plural(len(result['changed_files']), 'file')} changed")
        if result.get("branch"):
            facts.append(f"on the branch {on_one_line(result['branch'])}")
        where = f" (session {result['session']})" if result["session"] else ""
        error = f"\n  {on_one_line(shorten(result['error'], 400))}" if result["error"] else ""
        data = f"\n  {on_one_line(shorten(json.dumps(result['data']), 400))}" if "data" in result else ""
        return f"{mark} {on_one_line(shorten(result['id'], 60))}: {', '.join(facts)}{where}{data}{error}"

    def note(self, entry: str, text: str) -> str:
        """Returns the line for a notice of an entry's session."""
        return f"note: {on_one_line(shorten(entry, 60))}: {on_one_line(text)}"

    def summary(self, batch: Batch) -> str:
        """Says how many entries have ended, and what they used."""
        done = ", ".join(f"{number} {status}" for status, number in self.statuses.most_common())
        totals = batch.budget.totals
        spent = f"{totals.tokens.input_tokens + totals.tokens.output_tokens:,} tokens"
        cost = "" if totals.cost_usd is None else f", {dollars(totals.cost_usd)}"
        return f"{self.statuses.total()} of {self._total} ended{f' ({done})' if done else ''}; {spent}{cost}"

    @contextlib.contextmanager
    def shown(self, batch: Batch) -> Iterator[None]:
        """At a terminal, shows the table while the block runs. Whatever is printed meanwhile goes above it."""
        if not sys.stderr.isatty():
            yield
            return
        console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
        table = partial(self._table, batch)
        with Live(console=console, get_renderable=table, transient=True, redirect_stdout=sys.stdout.isatty()):
            yield

    def _table(self, batch: Batch) -> RenderableType:
        table = Table(box=None, pad_edge=False, expand=True, header_style="dim")
        table.add_column("ID", no_wrap=True, max_width=24)
        table.add_column("STEP", justify="right", no_wrap=True)
        table.add_column("TIME", justify="right", no_wrap=True)
        table.add_column("DOING", no_wrap=True, ratio=1)
        active = list(batch.active.items())  # this is drawn from another thread
        for name, each in active[:_ROWS]:
            cells = name, str(each.step), f"{time.monotonic() - each.started:.0f} s", each.doing
            table.add_row(*(Text(on_one_line(cell)) for cell in cells))
        pause = f"; rate-limited for {left:.0f} s" if (left := batch.seconds_paused) else ""
        return Group(table, Text(f"{len(active)} running, {self.summary(batch)}{pause}", "bold"))
