"""The lines that are made of a stream."""

import pytest

from agent_box.runner.util.lines import LineSplitter


@pytest.mark.parametrize("size", [1, 3, 100])
def test_lines_are_the_same_however_they_arrive(size):
    sent = b"one\n\n \r\nfits\nfar too long\n       late\nlast"
    splitter = LineSplitter(max_bytes=4)
    parts = [sent[start : start + size] for start in range(0, len(sent), size)]
    lines = [line for part in (*parts, b"") for line in splitter.feed(part)]
    assert lines == [b"one", b"fits", b"far t", b"     ", b"last"]
