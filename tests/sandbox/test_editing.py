import os
import random
import re
import resource

import pytest

from agent_box.sandbox.errors import GuestError
from agent_box.sandbox.guest import editing, saving
from agent_box.sandbox.guest.editing import diff, replace
from agent_box.sandbox.guest.form import in_form_of
from agent_box.sandbox.guest.frames import CANCEL, DATA, END
from agent_box.sandbox.guest.streams import Cancelled, Refused, Stream

NOISE = [b"a", b" ", b"\n", b"\r\n", b"\r", b"\xff", b"\0", b"\xef\xbb\xbf", b"\x0c", "é".encode()]


def test_an_edit_keeps_every_other_byte_and_the_line_ends():
    for rng in map(random.Random, range(300)):
        before, after = (b"".join(rng.choices(NOISE, k=rng.randrange(20))) for _ in range(2))
        end = rng.choice([b"\n", b"\r\n"])
        old, new = b"<(.*\n[x>", b"\n".join(rng.choices([b"", rb"\1", b"new"], k=rng.randint(1, 4)))
        result = replace(before + old.replace(b"\n", end) + after, old, new, False)
        assert result == (before + new.replace(b"\n", end) + after, 1, before.count(b"\n") + 1)


def test_new_lines_end_as_their_neighbours_do():
    assert replace(b"x\r\nx\nx", b"x", b"1\n2", True) == (b"1\r\n2\r\n1\n2\n1\n2", 3, 1)
    assert replace(b"a\r\nb\r\n", b"a\r\n", b"a\n", False)[0] == b"a\nb\r\n"


@pytest.mark.parametrize(
    ("content", "old", "said"),
    [
        (b"a\nb\na\n", b"a", r"2 times \(at lines 1, 3\)"),
        (b"aaa", b"aa", "2 times"),
        (b"a\n" * 50, b"a", r"50 times .*9, 10, \.\.\."),
        (b"x\n" * 40 + b"def add(a, b):\n\treturn a - b\n", b"def add(a, b):\n    return a - b", "42\t\treturn a - b"),
        (b"one\n", b"#########", "Nothing in the file is like it"),
        (b"", b"\n", "not found"),
    ],
)
def test_a_failed_match_says_how_to_correct_it(content, old, said):
    with pytest.raises(Refused, match=said):
        replace(content, old, b"new", False)


def patched(before, hunks):
    """Applies hunks exactly where their headers say."""
    old, new, at = re.findall(rb".*\n|.+", before), [], 0
    for hunk in re.split(rb"(?m)^@@ ", hunks + b"\n")[1:]:
        header, _, body = hunk.partition(b"\n")
        rows = [row[:-1] if cut else row for row, cut in re.findall(rb"(.*\n)(\\ No newline.*\n)?", body)]
        removed, added = ([row[1:] for row in rows if row[:1] != other] for other in (b"+", b"-"))
        start, count, new_start, new_count = map(int, re.match(rb"-(\d+),?(\d+)? \+(\d+),?(\d+)?", header).groups(1))
        start -= bool(count)
        new += old[at:start]
        assert (old[start : start + count], len(new), len(added)) == (removed, new_start - bool(new_count), new_count)
        new, at = new + added, start + count
    return b"".join(new + old[at:])


def test_a_diff_applies_at_the_lines_that_it_names():
    choices = [b"a\n", b"a\n", b"b\r\n", b"\n", b"@@ -1 +1 @@\n", b"\xff\n", b"\xfe\n", b"open"]
    for rng in map(random.Random, range(500)):
        old = rng.choices(choices, k=rng.choice([0, 1, 5, 40]))
        new = old.copy()
        for _ in range(rng.randrange(4)):
            at = rng.randint(0, len(new))
            new[at : at + rng.randrange(3)] = rng.choices(choices, k=rng.randrange(3))
        assert patched(b"".join(old), diff(b"".join(old), b"".join(new))) == b"".join(new)


def test_a_preview_changes_nothing_and_an_edit_keeps_the_mode(box):
    assert box.preview_write("d/f", b"one") == "@@ -0,0 +1 @@\n+one\n\\ No newline at end of file"
    assert not box.write("d/f", b"one\n").existed
    assert not box.write("top", b"").existed
    box.sh("chmod 750 d/f")
    assert box.preview_edit("d/f", "one", "two", False) == "@@ -1 +1 @@\n-one\n+two"
    assert box.edit("d/f", "one", "two", False).replaced == 1
    assert box.sh("stat -c %a d/f; cat d/f") == "750\ntwo\n"


def test_a_pipe_is_neither_written_nor_edited(box):
    box.sh("mkfifo pipe")
    with pytest.raises(GuestError, match="not a regular file"):
        box.write("pipe", b"x")
    with pytest.raises(GuestError, match="not a regular file"):
        box.edit("pipe", "a", "b", False)


def test_a_link_to_a_name_that_is_not_utf8_can_be_followed(box):
    box.sh(r"echo hi > $'\377'; ln -s $'\377' link")
    assert box.read(box.resolve("link"), 1, 9, 1, 1000).text == "     1\thi"


BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    ("before", "given", "after"),
    [
        (b"a\r\nb\r\n", b"a\n\nc\nd", b"a\r\n\r\nc\r\nd"),
        (b"a\r\nb\r\n", b"a\r\nc\n", b"a\r\nc\r\n"),
        (b"a\nb\n", b"a\r\nc\n", b"a\r\nc\n"),
        (b"a\n\nb\r\n\r\nc\n", b"a\n\nnew\nb\n\nc\n", b"a\n\nnew\nb\r\n\r\nc\n"),
        (BOM + b"a\r\n", "é\n".encode(), BOM + "é\r\n".encode()),
        (BOM + b"a\n", BOM + b"b\n", BOM + b"b\n"),
        (BOM + b"a\n", b"", b""),
        (b"th\xe9\r\n", b"tea\n", b"tea\r\n"),
    ],
)
def test_a_write_keeps_the_line_ends_and_the_mark(before, given, after):
    assert in_form_of(before, given)[0] == after


def test_writing_back_what_read_shows_changes_nothing():
    for rng in map(random.Random, range(200)):
        before = b"".join(rng.choices([b"a", b"b", b"\n", b"\r\n", "é".encode()], k=rng.randrange(30)))
        assert in_form_of(before, before.replace(b"\r\n", b"\n"))[0] == before


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "shift_jis"])
def test_another_encoding_is_never_mixed_with_utf8(encoding):
    before = "a=§\n".encode(encoding)
    with pytest.raises(Refused, match="not UTF-8"):
        in_form_of(before, "a=\ufffd\n".encode())
    with pytest.raises(Refused, match=r"not UTF-8|is UTF-16"):
        replace(before, "§".encode(), b"x", False)


def test_a_saved_file_keeps_its_mode_and_its_links(box):
    box.sh("mkdir .git d; echo one | tee a d/f > b; chmod 751 a b; ln -s a soft; ln b hard; chmod 555 d")
    box.write("soft", b"two\n")
    box.edit("b", "one", "longer", False)
    box.edit("hard", "longer", "2", False)
    box.save("d/f", b"three\n")
    assert box.sh("stat -c '%a %h' a b; readlink soft; cat a b d/f; ls -A .git") == "751 1\n751 2\na\ntwo\n2\nthree\n"


def test_a_file_that_may_not_be_written_is_not_replaced(box):
    box.sh("echo one > a; chmod 444 a")
    with pytest.raises(GuestError, match=r"^a: Permission denied"):
        box.write("a", b"two\n")


@pytest.mark.parametrize("links", [1, 2])
@pytest.mark.parametrize("how", ["write", "edit", "save", "new"])
def test_a_file_that_does_not_fit_is_left_as_it_was(tmp_path, how, links):
    """A limit on the size of files stands in for a full disk."""
    path = tmp_path / "a"
    path.write_bytes(b"head\nthe end\n")
    if links == 2:
        os.link(path, tmp_path / "b")
    stream = Stream(1, print)
    stream.deliver(DATA, b"q" * 9000)
    stream.deliver(END, b"")
    change = {
        "write": lambda: editing.write(print, stream, str(path), False),
        "edit": lambda: editing.edit(print, stream, str(path), "head", "q" * 9000, False, False),
        "save": lambda: saving.save(str(path), stream),
        "new": lambda: editing.write(print, stream, str(tmp_path / "new"), False),
    }[how]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(OSError, match=f"too large: '{tmp_path}/(a|new)'"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
            change()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == b"head\nthe end\n" and len(os.listdir(tmp_path)) == links


def test_a_cancelled_change_leaves_the_file_as_it_was(tmp_path):
    path = tmp_path / "a"
    path.write_bytes(b"old")
    stream = Stream(1, print)
    stream.deliver(DATA, b"half")
    stream.deliver(CANCEL, b"")
    with pytest.raises(Cancelled):
        saving.save(str(path), stream)
    with pytest.raises(Cancelled):
        editing.edit(print, stream, str(path), "old", "new", False, False)
    assert path.read_bytes() == b"old" and os.listdir(tmp_path) == ["a"]
