"""The prompt, on a pseudo-terminal."""

import asyncio
import os

from prompt_toolkit.application import create_app_session
from prompt_toolkit.completion import DummyCompleter
from prompt_toolkit.input import create_input

from agent_box.runner.ui.keyboard import Key
from agent_box.runner.ui.pastes import Pastes
from agent_box.runner.ui.prompt import Prompt
from agent_box.runner.ui.screen import Screen
from agent_box.runner.ui.view import View


def test_an_enter_typed_before_the_prompt_appears_sends_the_message(tmp_path, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    ours, theirs = os.openpty()
    with open(ours, "r+b", buffering=0) as user, open(theirs) as keyboard, open(os.dup(theirs), "w") as screen:
        user.write(b"fix it\rok\r")
        echoed = b""
        while not echoed.endswith(b"ok\r\n"):  # by then the terminal has made line feeds of both
            echoed += user.read(100)
        prompt = Prompt(View(Screen(screen)), tmp_path / "history", str, Pastes())
        with create_app_session(input=create_input(keyboard)):
            assert asyncio.run(asyncio.wait_for(prompt.read(DummyCompleter(), ["ask mode"]), 10)) == "fix it"
    assert prompt.take_typed_ahead() == [Key("text", "o"), Key("text", "k"), Key("enter", "\r")]
