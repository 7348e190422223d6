"""The wire's refusals, and outside text in Markdown and in diffs."""

import asyncio
import html
import io
import json
import random
import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from agent_box.runner.integrations.acp import wire
from agent_box.runner.integrations.acp.files import HostFiles
from agent_box.runner.integrations.acp.markdown import literal
from agent_box.runner.workspace.tree import Change, Entry
from agent_box.sandbox.guest.editing import diff

MALFORMED = [
    (b"{", -32700, None),
    (b"\xff\xfe\xfd", -32700, None),
    (b"[" * 100_000, -32700, None),
    (b'{"id": ' + b"1" * 5000 + b"}", -32700, None),
    (b'[{"id": 1, "method": "initialize"}]', -32600, None),
    (b'{"id": 7}', -32600, 7),
    (b'{"id": 7, "method": []}', -32600, 7),
    (b'{"id": {}, "method": "initialize"}', -32600, None),
    (b'{"id": 7, "method": "caf\xe9"}', -32700, 7),
    (b"x" * 3_000_000, -32600, None),
]


@pytest.mark.parametrize(("line", "code", "known"), MALFORMED, ids=range(len(MALFORMED)))
def test_a_malformed_message_gets_one_error_and_the_next_is_read(line, code, known, monkeypatch):
    monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 1 << 20)
    written = []

    async def main():
        messages = wire.Wire(io.BytesIO(line + b'\n\r\n{"method": "next"}\r\n'), written.append)
        return [await messages.receive(), await messages.receive()]

    assert asyncio.run(main()) == [{"method": "next"}, None]
    assert [(each["error"]["code"], each["id"]) for each in map(json.loads, written)] == [(code, known)]


@pytest.mark.parametrize("error", [3, None, "no", [1], {"code": "x"}])
def test_a_malformed_response_ends_the_wait_for_it_and_answers_no_request_of_the_editors(error):
    written = []

    async def main():
        return await wire.Wire(io.BytesIO(json.dumps({"id": 7, "error": error}).encode()), written.append).receive()

    received = asyncio.run(main())
    assert (received["id"], received["error"]["code"]) == (7, -32600)
    assert [json.loads(each)["id"] for each in written] == [None]


def test_no_text_becomes_markup():
    pieces = [*"`*_[]()<>!#-+=~|\\& \na", "```", "![a](b)", "<img src=a>", "&amp;", "a_b", "1. ", "    "]
    chance = random.Random(1)
    for _ in range(3000):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 8)))
        page = MarkdownIt().render(literal(text))
        assert set(re.findall(r"<(\w+)", page)) <= {"p", "br", "code"}, text
        shown = html.unescape(re.sub(r"<[^>]*>", "", page))
        assert re.sub(r"[\s`]", "", shown) == re.sub(r"[\s`]", "", text), text


def test_a_questions_hunks_are_the_files_own_lines():
    files = HostFiles(Path("/repo"), bytes)
    chance = random.Random(1)
    for _ in range(300):
        lines = ["a\n", "-b\n", "+c\n", "\n", "@@ -1 +1 @@\n", "\\ No newline\n"]
        before, after = (
            "".join(chance.choices(lines, k=chance.randint(1, 3))) + chance.choice(["", "z"]) for _ in "12"
        )
        if before != after:
            [shown] = files.proposal("f", diff(before.encode(), after.encode()).decode())
            assert (shown.path, shown.old_text, shown.new_text) == ("/repo/f", before, after)


def test_changes_that_can_have_no_diff_are_named():
    files = HostFiles(Path("/repo"), lambda entry: entry.digest.encode())
    entries = {"binary": Entry("file", "\0", 1), "large": Entry("file", "x", 2 << 20), "link": Entry("link", "x", 1)}
    entries |= {"odd\udcff": Entry("file", "x", 1)} | {f"f{number}": Entry("file", "x", 1) for number in range(51)}
    *shown, rest = files.diffs([Change(path, None, entry) for path, entry in entries.items()])
    assert len(shown) == 50 and rest.content.text.endswith("binary, large, link, 'odd\\\\udcff', f50")
    assert files.locations(["/outputs/a", "../a"]) == []
