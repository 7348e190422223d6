import random

import pytest

from agent_box.runner.tools.printed import clean


@pytest.mark.parametrize(
    ("printed", "shown", "redrawn"),
    [
        (b"a\r\nb\r\n", b"a\r\nb\r\n", False),
        (b"\x1b[1;31mred\x1b[0m \x1b]8;;https://example.com\x07link\x1b]8;;\x07", b"red link", False),
        (b"10%\r55%\r100%\ndone", b"100%\ndone", True),
        (b"one 1\ntwo 1\n\x1b[2Aone 2\ntwo 2\n", b"one 2\ntwo 2\n", True),
        ("é\x08e".encode(), b"e", False),
    ],
)
def test_what_stays_on_the_screen(printed, shown, redrawn):
    assert clean(printed) == (shown, redrawn)


def test_cleaning_never_adds_bytes_nor_leaves_a_colour():
    chance = random.Random(16)
    parts = [b"\x1b[31m", b"\x1b[A", b"\x1b[G", b"\r", b"\n", b"\x08", b"text", b"\xc3\xa9"]
    for _ in range(2000):
        printed = b"".join(chance.choices(parts, k=chance.randrange(12)))
        shown, _ = clean(printed)
        assert len(shown) <= len(printed) and b"\x1b" not in shown and shown.decode() is not None
