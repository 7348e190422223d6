"""The line that stays live, and what counts as an answer."""

import asyncio

import pytest

from agent_box.runner.ui.answer_keys import NoAnswer, read_answer
from agent_box.runner.ui.keyboard import Key
from agent_box.runner.ui.typing_line import TypingLine

NAMES = {"\r": "enter", "\b": "backspace", "↑": "up", "←": "left", "\x1b": "escape", "\x17": "c-w"}


def keys(typed):
    return [Key(NAMES.get(character, "text"), character) for character in typed]


def answer(given):
    async def read():
        queue = asyncio.Queue()
        for key in given:
            queue.put_nowait(key)
        return await read_answer(queue, ["y", "s"], lambda _: None)

    return asyncio.run(read())


@pytest.mark.parametrize(
    ("typed", "given"),
    [
        ("y", "y"),
        ("\r\rS", "s"),
        ("Yes\r", "y"),
        ("n\r", "n "),
        ("no, usx\be make\r", "n use make"),
    ],
)
def test_an_answer(typed, given):
    assert answer(keys(typed)) == given


@pytest.mark.parametrize(
    "given", [*map(keys, ["stop", "now add tests", "yes please", "ye", "a", "hello", "\x1b"]), [Key("paste", "y")]]
)
def test_other_typing_is_no_answer_and_is_handed_back(given):
    with pytest.raises(NoAnswer) as caught:
        answer(given)
    assert caught.value.keys == given[: len(caught.value.keys)] != []


@pytest.mark.parametrize(
    ("rest", "given"),
    [("use tmp\r", "n use tmp"), (" use tmp\r", "n use tmp"), ("only a\r", "n only a"), ("o\r", "n "), ("\r", "n ")],
)
def test_after_n_and_a_pause_the_rest_of_the_line_is_the_reason(rest, given):
    async def read():
        queue = asyncio.Queue()
        queue.put_nowait(Key("text", "n"))
        untyped = keys(rest)

        def go_on_at_the_space(shown):
            while shown == " " and untyped:
                queue.put_nowait(untyped.pop(0))

        return await read_answer(queue, ["y"], go_on_at_the_space)

    assert asyncio.run(read()) == given


class Session:
    def __init__(self):
        self.queued = []
        self.steer = self.queued.append

    def take_back(self):
        return self.queued.pop() if self.queued else None


def test_lines_are_edited_queued_and_taken_back():
    session, interrupts = Session(), []
    line = TypingLine(session, lambda: interrupts.append(1))
    long = "row\r" * 50
    for key in [*keys("use red\x17ble←u\r/etc/hosts too\r/diff\r!ls\r↑ -l\r"), Key("paste", long), *keys("\rhalf\x1b")]:
        line(key)
    assert session.queued == ["use blue", "/etc/hosts too", long.replace("\r", "\n").strip()]
    assert (line.commands, line.take_draft(), interrupts) == (["/diff", "!ls -l"], "half", [1])
