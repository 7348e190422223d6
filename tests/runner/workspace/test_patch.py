import random

import pytest

from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace.patch import patch, patch_parts
from agent_box.runner.workspace.tree import Change, Entry
from tests.runner.workspace.helpers import changes_of, git, on_disk, random_files, tree_of, write


def test_patches_round_trip(store, tmp_path):
    for seed in range(60):
        rng = random.Random(seed)
        names = rng.sample(["a", "b c", 'q"\\', "é", "new\nline", "-\t"], 3)
        before, after = random_files(rng, names), random_files(rng, names)
        folder = write(tmp_path / str(seed), before)
        if text := patch(store, changes_of(store, before, after)):
            git(folder, "apply", stdin=text)
        assert on_disk(store, folder) == tree_of(store, after), seed


def test_the_users_config_and_attributes_play_no_part(store, home):
    changes = changes_of(store, {"a": "1\r\n"}, {"a": "2\r\n", ".gitattributes": "* -diff\n", "é": b"\0"})
    plain = patch(store, changes)
    write(home, {".gitconfig": "[core]\nquotepath = false\nabbrev = 20\n", ".config/git/attributes": "* -diff\n"})
    assert patch(store, changes) == plain
    assert b"-1\r\n+2\r\n" in plain and b"GIT binary patch" in plain
    assert b"Binary files" in patch(store, changes, binary=False)


def test_a_wrong_size_is_refused(store):
    with pytest.raises(UsageError, match="size"):
        patch(store, [Change("a", None, Entry("file", store.put(b"text"), 1))])


def test_a_patch_is_the_same_in_parts(store, monkeypatch):
    changes = changes_of(store, {"a": "1", "a.b": "2", "c/d": "3"}, {"a/b": "1", "a.b": "4", "c": "5", "é": b"\0"})
    whole = patch(store, changes)
    monkeypatch.setattr("agent_box.runner.workspace.patch._BATCH_BYTES", 1)
    parts = list(patch_parts(store, changes))
    assert len(parts) == len(changes) and b"".join(parts) == whole
