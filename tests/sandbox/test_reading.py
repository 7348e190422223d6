import random
import re

import pytest

from agent_box.sandbox.errors import GuestError
from agent_box.sandbox.guest import reading
from agent_box.sandbox.guest.streams import Stream

BITS = [b"a", b"word " * 9, b"\n", b"\n", b"\r\n", b"\r", "é日🙂".encode(), b"\xff", b"\x80\xbf", b"\xe6\x97"]


def page(path, offset=1, limit=2000, column=1, budget=32_000):
    return reading.read(Stream(1, print), str(path), offset, limit, column, budget)["text"]


@pytest.mark.parametrize("seed", range(150))
def test_following_the_hints_gives_the_whole_file(tmp_path, seed):
    rng = random.Random(seed)
    content = b"".join(bit * rng.choice([1, 1, 1, 2, 3 if b"\n" in bit else 150]) for bit in rng.choices(BITS, k=60))
    (tmp_path / "f").write_bytes(content)
    budget, limit = rng.randrange(270, 700), rng.choice([1, 3, 2000])
    lines, place = {}, (1, 1)
    while place:
        text = page(tmp_path / "f", place[0], limit, place[1], budget)
        assert len(text.encode()) <= budget
        hint = re.search(r"\n\[.*offset=(\d+)(?:, column=(\d+))?\.\]$", text)
        for row in text[: hint.start() if hint else None].split("\n"):
            number, _, part = row.partition("\t")
            lines[int(number)] = lines.get(int(number), "") + part
        previous, place = place, hint and (int(hint[1]), int(hint[2] or 1))
        assert not place or place > previous
    expected = content.decode(errors="replace").replace("\r\n", "\n").removesuffix("\n").split("\n")
    assert lines == dict(enumerate(expected, 1))


def test_a_page_that_is_exactly_full_still_says_how_to_go_on(tmp_path):
    (tmp_path / "f").write_text("123456789\n" * 100)
    for budget in [10, *range(300, 340)]:
        assert "Read more with offset=" in page(tmp_path / "f", budget=budget)


def test_the_ends_of_a_file(tmp_path):
    (tmp_path / "f").write_text("a\nb")
    (tmp_path / "empty").touch()
    assert page(tmp_path / "f", offset=2) == "     2\tb"
    assert "ends at line 2" in page(tmp_path / "f", offset=3)
    assert page(tmp_path / "empty") == "(empty file)"


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("pipe", "not a regular file"),
        ("/dev/zero", "not a regular file"),
        ("to-zero", "not a regular file"),
        ("/dev/stdin", "not a regular file|denied"),
        ("binary", "binary file of 10,737,418,240 bytes"),
        (".", "is a folder"),
        ("loop", "symbolic links"),
        ("notes.txt", r"Did you mean notes\?.txt"),
    ],
)
def test_what_is_not_text_is_refused(box, path, said):
    box.sh(r"mkfifo pipe; ln -s /dev/zero to-zero; ln -s loop loop; truncate -s 10G binary; touch $'notes\377.txt'")
    with pytest.raises(GuestError, match=said):
        box.read(path, 1, 2000, 1, 32_000)


def test_a_huge_line_is_paged_by_column(box):
    box.sh("head -c 30000000 /dev/zero | tr '\\0' x > f; echo end >> f")
    first = box.read("f", 1, 2000, 1, 32_000).text
    assert len(first) <= 32_000 and "offset=1, column=" in first
    assert box.read("f", 1, 2000, 30_000_000, 32_000).text == "     1\txend"


@pytest.mark.parametrize(
    ("content", "utf8"),
    [(b"th\xe9\n", False), (b"th\xe9", False), ("\ufffd\n".encode(), True), ("\ufffd日".encode() * 900, True)],
    ids=["latin-1", "at the end", "the character itself", "cut in a character"],
)
def test_a_page_says_whether_it_was_utf8(tmp_path, content, utf8):
    (tmp_path / "f").write_bytes(content)
    assert reading.read(Stream(1, print), str(tmp_path / "f"), 1, 9, 1, 1000)["utf8"] == utf8
