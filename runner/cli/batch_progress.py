"""A batch's progress: a line for each entry that ends and, at a terminal, a table of those under way."""

import contextlib
import sys
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from agent_box.runner.ui.ending import dollars
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import plural, shorten
from agent_box.runner.workflows.batch.runner import Batch

if TYPE_CHECKING:
    from rich.console import RenderableType

_ROWS = 15


class BatchProgress:
    def __init__(self, total: int) -> None:
        self._total = total
        self.statuses: Counter[str] = Counter()

    def line(self, result: dict[str, Any]) -> str:
        self.statuses[result["status"]] += 1
        mark = "✓" if result["status"] == "completed" else "✗"
        facts = [result["status"] + " earlier" * bool(result.get("skipped"))]
        facts += [f"{plural(len(result['changed_files']), 'file')} changed"] if result["session"] else []
        where = f" (session {result['session']})" if result["session"] else ""
        error = f"\n  {on_one_line(shorten(result['error'], 400))}" if result["error"] else ""
        return f"{mark} {on_one_line(shorten(result['id'], 60))}: {', '.join(facts)}{where}{error}"

    def summary(self, batch: Batch) -> str:
        done = ", ".join(f"{number} {status}" for status, number in self.statuses.most_common())
        totals = batch.totals
        spent = f"{totals.tokens.input_tokens + totals.tokens.output_tokens:,} tokens"
        cost = "" if totals.cost_usd is None else f", {dollars(totals.cost_usd)}"
        return f"{self.statuses.total()} of {self._total} ended{f' ({done})' if done else ''}; {spent}{cost}"

    @contextlib.contextmanager
    def shown(self, batch: Batch) -> Iterator[None]:
        """Whatever is printed meanwhile goes above the table."""
        if not sys.stderr.isatty():
            yield
            return
        from rich.console import Console
        from rich.live import Live

        console = Console(file=sys.stderr, markup=False, highlight=False, emoji=False)
        table = partial(self._table, batch)
        with Live(console=console, get_renderable=table, transient=True, redirect_stdout=sys.stdout.isatty()):
            yield

    def _table(self, batch: Batch) -> "RenderableType":
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        table = Table(box=None, pad_edge=False, expand=True, header_style="dim")
        table.add_column("ID", no_wrap=True, max_width=24)
        table.add_column("STEP", justify="right", no_wrap=True)
        table.add_column("TIME", justify="right", no_wrap=True)
        table.add_column("DOING", no_wrap=True, ratio=1)
        active = list(batch.active.items())  # this is drawn from another thread
        for name, each in active[:_ROWS]:
            cells = name, str(each.step), f"{time.monotonic() - each.started:.0f} s", each.doing
            table.add_row(*(Text(on_one_line(cell)) for cell in cells))
        pause = f"; rate-limited for {left:.0f} s" if (left := batch.pace.seconds_left) else ""
        return Group(table, Text(f"{len(active)} running, {self.summary(batch)}{pause}", "bold"))
