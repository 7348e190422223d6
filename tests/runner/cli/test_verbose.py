import io
import logging

import pytest
import typer

from agent_box.runner.cli.commands import app
from agent_box.runner.util import debug_log


def commands(group):
    for command in group.commands.values():
        yield from commands(command) if hasattr(command, "commands") else [command]


def test_every_command_takes_it():
    root = typer.main.get_command(app)
    assert all(any("--verbose" in each.opts for each in command.params) for command in (root, *commands(root)))


@pytest.mark.parametrize("words", [("--verbose", "show", "last"), ("show", "last", "--verbose")])
def test_it_goes_to_stderr_with_the_cause_of_a_failure(core, words):
    run = core.cli(*words)
    assert run.code == 2 and run.stderr.count("state in") == 1 and "UsageError" in run.stderr and not run.stdout
    assert run.stderr.splitlines()[-1].startswith("agent-box: There is no session")


def test_secrets_addresses_and_escapes_that_get_into_a_message_are_cleaned(monkeypatch):
    root = logging.getLogger("agent_box")
    monkeypatch.setattr(root, "handlers", [])
    debug_log.start(out := io.StringIO())
    try:
        debug_log.hide({"TOKEN": "hunter-two"})
        error = ValueError("hunter-two at https://me:pw@example.com/v1?key=k \x1b[2J")
        logging.getLogger("agent_box.any").debug("failed", exc_info=error)
        logging.getLogger("httpx").info("a library's line")
    finally:
        root.setLevel(logging.NOTSET)
    assert out.getvalue().endswith("failed\nValueError: [masked:TOKEN] at https://example.com/v1 \n")
