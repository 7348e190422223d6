"""A race's progress: the candidates side by side at a terminal, and else plain lines that name each."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from rich.text import Text

from agent_box.runner.api.parts import Hooks
from agent_box.runner.cli.driver import CliDriver
from agent_box.runner.cli.flags import Format
from agent_box.runner.cli.race_ending import joint_spending, outcome
from agent_box.runner.enforcement.approver import Answer, Approver, Question
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import Subscriber
from agent_box.runner.ui.jsonl import JsonLines
from agent_box.runner.ui.labelled import label, labelled
from agent_box.runner.ui.lanes import Lane, side_by_side
from agent_box.runner.ui.plain import PlainProgress
from agent_box.runner.ui.rows import Hanging, one_row
from agent_box.runner.ui.screen import Screen
from agent_box.runner.ui.wording import news_line, retry_line, set_up_line
from agent_box.runner.util.safe_text import emit, on_one_line, stripped
from agent_box.runner.util.text import shorten
from agent_box.runner.workflows.best_of.candidate import Candidate
from agent_box.runner.workflows.best_of.race import Race

_FRAME_SECONDS = 0.15
_OTHER_ROWS = 4  # of the screen's height: two gaps, the totals, and the row that the screen keeps free


class RaceProgress:
    """Gives each candidate its subscribers and its approver, and shows what they hear."""

    def __init__(self, driver: CliDriver, output: Format) -> None:
        self._driver = driver
        self._output = output
        self._screen = driver.view.screen if driver.view and driver.view.screen.animated else None
        self._lanes: dict[int, Lane] = {}
        self._under_way: set[int] = set()  # the candidates that have taken a step
        self._said: set[str] = set()  # the notices from before that, which are the same for all

    def hooks(self, number: int) -> Hooks:
        """Returns a candidate's approver and subscribers."""
        shown: Subscriber = PlainProgress(labelled(sys.stderr, number), quiet=self._output is not Format.TEXT)
        subscribers: list[Subscriber] = [JsonLines(sys.stdout)] if self._output is Format.JSONL else []
        if self._screen:
            self._lanes[number] = Lane(label(number))
            subscribers.append(self._lanes[number])
            shown = partial(self._keep_on_screen, number)
        subscribers.append(partial(self._pass_on, number, shown))
        approver = self._driver.approver
        return Hooks(approver=approver and _Announced(number, approver, self._screen), subscribers=subscribers)

    def report(self, candidate: Candidate) -> None:
        """Shows that a candidate has passed, or can no longer."""
        words, style = outcome(candidate)
        if self._screen:
            self._lanes[candidate.number].settle(words, style)
        elif self._output is Format.TEXT:
            emit(f"{label(candidate.number)} {words}", sys.stderr)

    @contextlib.contextmanager
    def showing(self, race: Race) -> Iterator[None]:
        """Keeps the lanes moving while the block runs."""
        if not (self._screen and self._driver.view):
            yield
            return
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGTSTP, self._suspend)
        animation = loop.create_task(self._animate(self._screen, race))
        try:
            yield
        finally:
            animation.cancel()
            loop.remove_signal_handler(signal.SIGTSTP)
            self._screen.draw()

    def _pass_on(self, number: int, shown: Subscriber, event: ev.Event | ev.Live) -> None:
        match event:
            case ev.StepStarted():
                self._under_way.add(number)
            case ev.Notice() if number not in self._under_way:
                if event.text not in self._said:
                    self._said.add(event.text)
                    self._driver.progress(event)
                return
            case ev.Applied():
                self._driver.progress(event)  # whose ending says what was delivered
        shown(event)

    def _keep_on_screen(self, number: int, event: ev.Event | ev.Live) -> None:
        """Writes what must outlast the lanes above them."""
        match event:
            case ev.Notice():
                line = Text(stripped(event.text), "yellow")
            case ev.StepFailed() if event.retry_in is not None:
                line = Text(stripped(retry_line(event)), "yellow")
            case ev.Preparing(transient=False):
                line = Text(stripped(event.line).expandtabs(4), "dim")
            case ev.SetUpFinished():
                line = Text(set_up_line(event), "dim")
            case ev.PortPublished() | ev.PackagesAdded():
                line = Text(on_one_line(news_line(event)), "cyan")
            case ev.Decided() if not (event.allowed or event.for_set_up):
                line = Text(on_one_line(f"Denied {event.tool} {shorten(event.target, 200)}: {event.reason}."), "red")
            case _:
                return
        assert self._screen
        self._screen.add(Hanging(Text(f"{label(number)} ", "bold"), line))

    async def _animate(self, screen: Screen, race: Race) -> None:
        started = time.monotonic()
        while True:
            await asyncio.sleep(_FRAME_SECONDS)
            width, height = screen.console.size
            lanes = side_by_side(list(self._lanes.values()), width, height - _OTHER_ROWS)
            totals = f"{time.monotonic() - started:.0f} s · {joint_spending(race)} · Ctrl-C to interrupt"
            screen.draw(["", *screen.rows(lanes), "", *screen.rows(one_row((totals, "dim")))])

    def _suspend(self) -> None:
        """Stops the process on Ctrl-Z, after giving the shell its terminal back."""
        assert self._driver.view
        self._driver.view.let_go()
        os.kill(os.getpid(), signal.SIGSTOP)


@dataclass(frozen=True)
class _Announced:
    """An approver that first says which candidate asks."""

    number: int
    approver: Approver
    screen: Screen | None

    async def approve(self, question: Question) -> Answer | None:
        heading = f"Candidate {self.number} asks."
        if self.screen:
            self.screen.gap()
            self.screen.add(Text(heading, "bold cyan"))
        else:
            emit(f"\n{heading}", sys.stderr)
        return await self.approver.approve(question)
