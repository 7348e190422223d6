import io
import os
import sys

import pytest

from agent_box.runner.cli.prompt_input import naming_unread_input, read_prompt
from agent_box.runner.util.errors import UsageError


@pytest.fixture
def pipe():
    """The writing end of a pipe that stands in for standard input."""
    reader, writer = os.pipe()
    former = os.dup(0)
    os.dup2(reader, 0)
    yield writer
    os.dup2(former, 0)
    for descriptor in (reader, writer, former):
        os.close(descriptor)


@pytest.mark.parametrize(("early", "late"), [(b"a", b""), (b"", b"b"), (b"a", b"b")])
def test_waiting_input_is_named_once_and_stays_unread(pipe, capsys, early, late):
    os.write(pipe, early)
    with naming_unread_input():
        os.write(pipe, late)
    assert capsys.readouterr().err.count("Standard input was ignored") == 1 and os.read(0, 9) == early + late


def test_an_idle_pipe_is_not_named(pipe, capsys):
    with naming_unread_input():
        pass
    assert not capsys.readouterr().err


def test_a_prompt_that_is_not_utf8_gets_a_message(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("Fix it.".encode("utf-16"))))
    with pytest.raises(UsageError, match="not UTF-8"):
        read_prompt("-")
    assert read_prompt("\ufffd") == "\ufffd" and not capsys.readouterr().err
    assert read_prompt(os.fsdecode(b"th\xe9")) == "th\ufffd" and "not UTF-8" in capsys.readouterr().err


def test_input_that_is_piped_to_a_resume_is_named_unless_it_is_the_prompt(project):
    first = project.run().expect(0)
    assert "Standard input was ignored" in project.cli("resume", first.session, stdin="Go on.").wait().stderr
    again = project.cli("resume", first.session, "-", stdin="Go on.").expect(0)
    assert "Standard input" not in again.stderr
