"""Commands whose standard streams are closed, full or unread. None needs an engine."""

import json
import os
import subprocess

import pytest

from tests.support.model_server import bash
from tests.support.project import COMMAND, PATIENCE

needs_dev_full = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")


def shell(core, line):
    command = ["sh", "-c", f'"$0" {line}', COMMAND]
    return subprocess.run(command, cwd=core.repo, env=core.env, capture_output=True, text=True, timeout=PATIENCE)


@pytest.mark.parametrize("command", ["diff last", "sessions", "policy explain glob", "--help"])
@pytest.mark.parametrize(
    ("redirect", "code", "cause"),
    [(">&-", 2, "closed"), pytest.param(">/dev/full", 7, "No space", marks=needs_dev_full)],
)
def test_output_that_could_not_be_written_is_an_error(core, command, redirect, code, cause):
    core.run(bash("echo 1 > a")).expect("completed")
    done = shell(core, f"{command} {redirect}")
    assert done.returncode == code and cause in done.stderr and done.stderr.count("\n") == 1, done.stderr


def test_closed_streams_that_a_command_does_not_need_do_no_harm(core):
    session = core.run(bash("echo 1 > a"), changes="keep").expect("completed").session
    assert shell(core, "apply last <&- >&- 2>&-").returncode == 0 and core.has("a")
    assert core.log(session)[-1]["type"] == "applied"
    assert json.loads(shell(core, "sessions --output json 2>&-").stdout)[0]["session"] == session


def test_a_non_blocking_pipe_gets_all_of_a_long_output(core):
    core.commit({"long": "line\n" * 100_000})
    session = core.run(bash("rm long")).expect("completed").session
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with open(reading, "rb") as pipe, subprocess.Popen([COMMAND, "diff", "last"], env=core.env, stdout=writing) as run:
        os.close(writing)
        assert pipe.read().decode() == core.diff(session)
    assert run.returncode == 0
