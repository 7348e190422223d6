"""What counts as a yes."""

import io

import pytest

from agent_box.runner.ui.yes_no import says_yes


@pytest.mark.parametrize(("typed", "is_yes"), [(b"y\n", True), (b" YES\n", True), (b"", False), (b"\xff\n", False)])
def test_only_a_yes_is_one(typed, is_yes, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed)))
    assert says_yes("Remove it?") is is_yes
    assert capsys.readouterr().err == "Remove it? [y/N] "
