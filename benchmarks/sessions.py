"""How long it takes to open a session of 10,000 events, and to list 1,000 sessions.

Exits with 1 if opening takes a second or more, or if the listing reads a quarter of the logs' bytes or more.
"""

import hashlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from agent_box.runner.api.open_log import new_log, stored_log
from agent_box.runner.archive.listing import summaries
from agent_box.runner.log import events as ev
from agent_box.runner.model.types import AssistantMessage, ToolCall, Usage
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.tree import Change, Entry

EVENTS, SESSIONS, EVENTS_EACH, FILES, ROUNDS = 10_000, 1_000, 200, 5_000, 5


def entry(number: int) -> Entry:
    return Entry("file", hashlib.sha256(str(number).encode()).hexdigest(), 1000)


def steps() -> Iterator[ev.Event]:
    """Each streams 60 chunks, runs a command that prints 2 kB, and changes a file."""
    for step in count(1):
        call = ToolCall(f"call_{step}", "bash", '{"command": "pytest -q"}')
        message = AssistantMessage("word " * 60, calls=(call,))
        yield ev.StepStarted(step)
        yield ev.ModelReplied(step, message, "tool_calls", Usage(9000, output_tokens=80), [["text", "word "]] * 60)
        yield ev.Decided(step, "bash", "pytest -q", "allow", "the mode allows it")
        yield ev.CallStarted(step, call.id, "bash", "pytest -q")
        yield ev.FilesChanged(step, "agent", (Change("src/0.py", entry(step - 1), entry(step)),))
        yield ev.CallFinished(step, call.id, "a line of a test run's output, 40 bytes\n" * 50, exit_code=0)


def write_session(home: Home, events: int) -> str:
    with new_log(home, home.folder) as log:
        log.emit(ev.RunStarted(str(home.folder), "auto", [], {}))
        log.emit(ev.TurnStarted("Fix the tests."))
        log.emit(ev.WorkspaceOpened(log.store.put_tree({f"src/{n}.py": entry(n) for n in range(FILES)})))
        log.emit(ev.MessageAdded("Fix the tests.", "user"))
        for event in islice(steps(), events - 6):
            log.emit(event)
        log.emit(ev.TurnFinished("completed"))
    return log.session


def bytes_read() -> int:
    """By this process, as Linux counts them; 0 elsewhere."""
    counters = Path("/proc/self/io")
    return int(counters.read_text().split()[1]) if counters.exists() else 0


def measure(what: str, home: Home) -> None:
    start = time.perf_counter()
    if what == "open":
        with stored_log(home, "last") as log:
            assert log.position.step and log.position.turn_completed
        print(time.perf_counter() - start, 0)
    else:
        assert [each.status for each in summaries(home)] == ["completed"] * SESSIONS
        seconds, before = time.perf_counter() - start, bytes_read()
        summaries(home)  # again, so that no module's source is counted
        print(seconds, bytes_read() - before)


def in_new_processes(what: str, home: Home) -> tuple[float, float]:
    """The median seconds and bytes. A command pays for building the log's parser, so each round does too."""
    rounds = [subprocess.check_output([sys.executable, __file__, what, home.folder]).split() for _ in range(ROUNDS)]
    return statistics.median(float(each[0]) for each in rounds), statistics.median(float(each[1]) for each in rounds)


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        one, many = Home(Path(scratch, "one")), Home(Path(scratch, "many"))
        size = one.log(write_session(one, EVENTS)).stat().st_size
        opening, _ = in_new_processes("open", one)
        print(f"{opening:.3f} s  to open {EVENTS:,} events ({size / 1e6:.1f} MB)")
        log = many.log(write_session(many, EVENTS_EACH)).read_bytes()
        for number in range(SESSIONS - 1):
            (many.make("sessions", f"{number:012x}") / "events.jsonl").write_bytes(log)
        listing, read = in_new_processes("list", many)
        amount = f"{read / 1e6:.1f} MB" if read else "an unmeasured part"
        print(f"{listing:.3f} s  to list {SESSIONS:,} sessions, reading {amount} of {len(log) * SESSIONS / 1e6:.0f} MB")
    return int(opening >= 1 or read >= len(log) * SESSIONS / 4)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        measure(sys.argv[1], Home(Path(sys.argv[2])))
    else:
        sys.exit(main())
