"""Kills the runner or its container at random moments. Every session must resume.

The test is marked slow, so it needs `-m slow`:

    FAULT_MOMENTS=200 FAULT_SEED=7 pytest -m slow -s tests/e2e/test_faults.py    # -s shows where the kills landed

The seed settles what each kill waits for and how long it then delays. Where it lands also depends on the machine.
"""

import os
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from tests.e2e.helpers import files, until
from tests.support import images
from tests.support.model_server import bash, say
from tests.support.project import PATIENCE, Project

MOMENTS = int(os.environ.get("FAULT_MOMENTS", 6))
SEED = os.environ.get("FAULT_SEED", "0")

MANY = range(150)
START = {f"{folder}/{n}": f"old {n}\n" for folder in ("edited", "gone") for n in MANY}
COMMANDS = (  # each can be repeated, since the model must do so when an outcome is unknown
    "echo one > one; sleep 0.05; yes | head -c 400000 > large",
    f"mkdir -p new/deep; for n in $(seq 0 {MANY[-1]}); do echo new $n > new/deep/$n; echo new $n > edited/$n; done",
    "rm -rf gone; ln -sf one link",
    "cat one new/deep/7 > both; sleep 0.05; chmod +x both",
)
END = {
    b"README.md": ("file", b"# A scratch project\n"),
    b"one": ("file", b"one\n"),
    b"large": ("file", b"y\n" * 200_000),
    b"link": ("link", b"one"),
    b"both": ("executable", b"one\nnew 7\n"),
} | {f"{folder}/{n}".encode(): ("file", b"new %d\n" % n) for folder in ("edited", "new/deep") for n in MANY}
PHASES = {b"S": "apply, staging", b"M": "apply, moving", b"D": "apply, not yet logged"}


def agent(seen):
    """Runs the commands whose results it has not seen, two in a reply."""
    todo = [bash(f"{command}; echo done {n}") for n, command in enumerate(COMMANDS) if f"done {n}" not in seen.text]
    return sum(todo[1:2], todo[0]) if todo else say("Finished.")


def read(folder, pattern):
    """The content of the one file that matches, if it is there."""
    with suppress(FileNotFoundError, StopIteration):
        return next(folder.glob(pattern)).read_bytes()
    return b""


def log(project):
    return read(project.home, "sessions/*/events.jsonl")


def phase(project):
    return PHASES.get(read(project.home, "journals/*.json")[:1])


# What to kill, what to wait for, and the longest delay after that.
KINDS = (
    ("runner", lambda project, _: phase(project) == PHASES[b"M"], 0.02),
    ("runner", lambda project, lines: log(project).count(b"\n") >= lines, 0.05),
    ("container", lambda project, lines: log(project).count(b"\n") >= lines - 3, 0.02),
    ("runner", lambda project, _: project.home.exists(), 0.8),
    ("runner", lambda project, _: phase(project), 0.1),
    ("container", lambda project, _: project.containers(), 0.3),
)


def strike(project, run, number):
    """Returns what was killed, and where that landed."""
    chance = random.Random(f"{SEED} {number}")
    victim, is_time, longest = KINDS[number % len(KINDS)]
    lines, deadline = chance.randint(8, 32), time.monotonic() + PATIENCE
    while run.process.poll() is None and not is_time(project, lines):
        assert time.monotonic() < deadline, "the run hangs"
        time.sleep(0.002)
    time.sleep(chance.uniform(0, longest))
    if victim == "runner":
        run.process.kill()
        hit = run.wait().code == -9
    else:
        hit = any(images.succeeds("kill", each) for each in project.containers())
    so_far = log(project)
    if not hit or b'"turn_finished"' in so_far:
        return victim, "too late"
    return victim, phase(project) or ("steps" if b'"step_started"' in so_far else "start-up")


def survive(project, number):
    project.commit(START)
    before = files(project.repo)
    run = project.start(then=agent)
    victim, where = strike(project, run, number)
    if victim == "container" and run.wait().code:  # one that dies before it has answered at all is not replaced
        assert "did not start" in run.expect(7, "sandbox_error").result["error"]
    if torn := files(project.repo) not in (before, END):
        assert where.startswith("apply"), "the working tree changed outside an apply"
    so_far = log(project)
    project.cli("sessions").expect(0)
    assert files(project.repo) in (before, END), "the next command left the working tree half applied"

    again = project.resume("last", then=agent) if so_far else project.run(then=agent)
    again.expect(0, "completed")
    assert log(project).startswith(so_far), "the log only grows"
    for n in range(len(COMMANDS)):
        if b'"text":"done %d' % n in so_far:
            assert f"done {n}" in again.server.requests[0].text, "a finished call was lost"
    assert files(project.repo) == END
    assert_nothing_leaks(project, again.session)
    return f"{victim}: {where}" + ", tree in between" * torn


def assert_nothing_leaks(project, session):
    assert not [*project.home.glob("journals/*")]
    project.cli("rm", session).expect(0)
    until(lambda: not project.containers())
    assert not project.volumes()
    assert not [*project.home.glob("sessions/*"), *project.home.glob("stores/*/tmp/*")]


@pytest.mark.slow
def test_a_session_survives_a_kill_at_any_moment(tmp_path, image):
    def moment(number):
        (folder := tmp_path / str(number)).mkdir()
        with closing(Project(folder, image)) as project:
            try:
                return survive(project, number)
            except AssertionError as error:
                failures.append(f"moment {number} of seed {SEED}, in {folder}: {error}")
                return "failed"

    failures = []
    with ThreadPoolExecutor(2) as pool:
        landed = Counter(pool.map(moment, range(MOMENTS)))
    print("", *(f"{count:4} {where}" for where, count in sorted(landed.items())), sep="\n")
    assert not failures, "\n".join(failures)
    assert sum(count for where, count in landed.items() if "apply" in where) >= MOMENTS // len(KINDS), landed
