import json
from pathlib import Path

import pytest

from agent_box.runner.util.errors import UsageError
from agent_box.runner.workflows.batch.file import Entry, read_batch
from agent_box.runner.workflows.batch.ledger import Ledger

GOOD = b'{"id": "a", "prompt": "p"}\n'


def read(folder, data):
    (folder / "b.jsonl").write_bytes(data)
    return read_batch(folder / "b.jsonl", Path("/default"))


def test_a_file_as_people_save_it(tmp_path):
    (tmp_path / "beside").mkdir()
    second = '{"ID": 7, "Prompt": "one\u2028line", "repo": "beside", "image": null, "check": ""}'.encode()
    assert read(tmp_path, b"\xef\xbb\xbf" + GOOD.replace(b"\n", b"\r\n") + b" \r\n" + second) == [
        Entry("a", "p", Path("/default")),
        Entry("7", "one\u2028line", tmp_path / "beside"),
    ]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"id": "b", "prompt": "p"},', "not JSON"),
        (b'["id"]', "not a JSON object"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"id": "b", "promt": "p"}', "use prompt"),
        (b'{"id": "b", "prompt": " "}', "prompt is missing"),
        (b'{"id": "b", "prompt": ["p"]}', "must be text"),
        (b'{"id": "b", "id": "c", "prompt": "p"}', "twice"),
        (b'{"id": "b", "prompt": "caf\xe9"}', "UTF-8"),
        (GOOD, "line 1 too"),
    ],
    ids=range(9),
)
def test_a_malformed_line_is_named(tmp_path, line, words):
    with pytest.raises(UsageError, match=rf"b\.jsonl:3: .*{words}"):
        read(tmp_path, GOOD + b"\n" + line)


def test_a_ledger_of_format_1_opens_and_survives_a_torn_line(tmp_path):
    entry, other = Entry("a", "p", Path("/repo")), Entry("b", "p")
    fixture = (Path(__file__).parent / "ledger-1.jsonl").read_bytes()
    (path := tmp_path / "ledger").write_bytes(fixture + b'\n{"format": 1, "ent')
    with path.open("a+b") as file:
        Ledger(file).note(other, "second")
        ledger = Ledger(file)
    assert (ledger.session(entry), ledger.result(entry)["status"]) == ("0123456789ab", "completed")
    assert (ledger.session(other), ledger.result(other)) == ("second", {})
    path.write_text(json.dumps({"format": 2}))
    with path.open("a+b") as file, pytest.raises(UsageError, match="upgrade"):
        Ledger(file)


def test_an_entry_is_the_same_from_any_folder(tmp_path, monkeypatch):
    (tmp_path / "repo").mkdir()
    (tmp_path / "b.jsonl").write_bytes(GOOD + b'{"id": "b", "prompt": "p", "repo": "repo"}')
    monkeypatch.chdir(tmp_path)
    first = read_batch(Path("b.jsonl"), Path())
    monkeypatch.chdir("repo")
    assert read_batch(Path("../b.jsonl"), Path("..")) == first
