import asyncio

import pytest

from agent_box.runner.archive.removal import remove_session
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home


def test_a_session_in_the_middle_of_an_apply_is_not_removed(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_BOX_HOME", str(tmp_path))
    home = Home.find()
    home.make("sessions", "abc")
    home.log("abc").touch()
    home.journal("abc").write_bytes(b"M{}")
    with pytest.raises(UsageError, match="in the middle of an apply"):
        asyncio.run(remove_session(home, None, "abc"))
    assert home.log("abc").exists()
