"""Tracked names that the disk spells otherwise, on a file system that takes both spellings."""

import unicodedata

import pytest

from agent_box.runner.workspace import disk
from agent_box.runner.workspace.paths import fold
from tests.support.model_server import bash

COMPOSED = "café.txt"
DECOMPOSED = unicodedata.normalize("NFD", COMPOSED)


@pytest.fixture
def respelt(core, monkeypatch):
    monkeypatch.setattr(disk, "name_key", lambda folder: fold)
    core.commit({"Src/Main.py": "1\n", COMPOSED: "2\n"})
    for old, new in [("Src/Main.py", "Src/main.py"), ("Src", "src"), (COMPOSED, DECOMPOSED)]:
        (core.repo / old).rename(core.repo / new)
    core.write({"src/extra.py": "3\n"})


def test_the_sandbox_has_the_indexs_names_and_changes_reach_the_disks(core, respelt):
    edit = f"cat Src/Main.py {COMPOSED} Src/extra.py; echo 4 > Src/Main.py; echo 5 > Src/new.py; rm {COMPOSED}"
    run = core.run(bash(edit)).expect("completed")
    assert run.server.results[0].split() == ["1", "2", "3"] and not run.notices
    assert (core.read("src/main.py"), core.read("src/new.py")) == ("4\n", "5\n") and not core.has(DECOMPOSED)
    assert not core.resume(run.session, bash("true")).expect("completed").result.changed_files
    core.undo(run.session, to=0)
    assert core.read("src/main.py") == "1\n" and core.read(COMPOSED) == "2\n" and not core.has("Src")
