"""Sessions side by side on a terminal: a column for each, with its latest calls."""

import math
from collections import deque
from collections.abc import Sequence

from rich.table import Table
from rich.text import Text

from agent_box.runner.log import events as ev
from agent_box.runner.ui.rows import one_row, output_rows
from agent_box.runner.ui.wording import call_target
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import shorten

_LEAST_WIDTH = 24
_GAP = 2
_MOST_ROWS = 8  # under a lane's title
_CHARACTERS = 200


class Lane:
    """A subscriber that keeps what one session is doing, and its latest calls."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._step = 0
        self._doing = "starting"
        self._outcome: tuple[str, str] | None = None
        self._rows: deque[Text] = deque(maxlen=_MOST_ROWS)
        self._tail: list[Text] = []  # of the running command's output

    def __call__(self, event: ev.Event | ev.Live) -> None:
        match event:
            case ev.Preparing():
                self._tail = output_rows(event.line, 1, counted=False)
            case ev.SandboxStarted():
                self._tail = []
            case ev.StepStarted() if not event.agent:
                self._step = event.step
                self._doing = "thinking"
            case ev.Waiting():
                self._doing = f"retry in {event.seconds} s"
            case ev.CallStarted():
                self._doing = "running"
                self._add(("● ", "cyan"), event.tool, call_target(event))
            case ev.CommandStarted():
                self._doing = "checking"
                self._add(("● ", "cyan"), event.who, event.command)
            case ev.Running():
                self._tail = output_rows(event.tail, 1, counted=False)
            case ev.CallFinished() | ev.CommandFinished():
                self._tail = []
                if event.exit_code:
                    self._rows.append(one_row((f"  exit code {event.exit_code}", "red")))
            case ev.Decided() if not (event.allowed or event.for_set_up):
                self._add(("✗ ", "red"), event.tool, event.target)

    def settle(self, outcome: str, style: str) -> None:
        """Shows how the session ended, in place of what it is doing."""
        self._outcome = (outcome, style)
        self._tail = []

    def rows(self, most: int) -> list[Text]:
        """Returns the title and the latest of what has happened, in so many rows."""
        step = f"step {self._step}, " if self._step else ""
        title = one_row((f"{self._name} ", "bold"), self._outcome or (step + self._doing, "cyan"))
        latest = [*self._rows, *self._tail]
        return [title, *latest[max(len(latest) - most + 1, 0) :]]

    def _add(self, mark: tuple[str, str], tool: str, target: str) -> None:
        self._rows.append(one_row(mark, on_one_line(shorten(f"{tool} {target.strip()}", _CHARACTERS)).expandtabs(1)))


def side_by_side(lanes: Sequence[Lane], width: int, height: int) -> Table:
    """Lays lanes out in as many columns as fit. The rest go in bands below, and each gets fewer rows."""
    bands = math.ceil(len(lanes) / max((width + _GAP) // (_LEAST_WIDTH + _GAP), 1))
    columns = math.ceil(len(lanes) / bands)
    spaced = height // bands > 3  # whether a blank row can be spared between bands
    rows = min(max(height // bands - spaced, 1), _MOST_ROWS + 1)
    table = Table.grid(padding=(int(spaced), _GAP, 0, 0), expand=True)
    for _ in range(columns):
        table.add_column(ratio=1, no_wrap=True, overflow="ellipsis")
    for first in range(0, len(lanes), columns):
        table.add_row(*(Text("\n").join(lane.rows(rows)) for lane in lanes[first : first + columns]))
    return table
