import errno
import itertools
import os
import subprocess
import sys

import pytest

from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace.journal import commit_plan, recover
from agent_box.runner.workspace.source import Source
from tests.runner.workspace.helpers import Link, Script, changes_of, on_disk, tree_of, write

BEFORE = {"edit": "1", "gone/deep/a": "2", "to_folder": "3", "to_file/a": "4", "link": Link("edit"), "z": "5"}
AFTER = {"edit": Script("one"), "new/deep/b": "6", "to_folder/c": "7", "to_file": "8", "link": Link("z"), "z": "9"}
NOTE = {"turn": 1}

# For each n, a forked child applies the changes to folder n and is killed just before its nth write to the disk.
KILLER = """
import itertools, os, pathlib, signal, sys
from agent_box.runner.workspace.store import Store
from tests.runner.workspace.test_journal import *

def die_at(n):
    count = itertools.count()
    def hook(event, arguments):
        writes = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "os.chmod"):
            if next(count) == n:
                os.kill(os.getpid(), signal.SIGKILL)
    sys.addaudithook(hook)

root = pathlib.Path(sys.argv[1])
for n in itertools.count():
    if os.fork() == 0:
        store = Store(root / "store")
        source, changes = Source(write(root / f"work{n}", BEFORE), None), changes_of(store, BEFORE, AFTER)
        die_at(n)
        commit_plan(source, store, changes, root / f"journal{n}", NOTE)
        os._exit(0)
    if os.waitstatus_to_exitcode(os.wait()[1]) != -signal.SIGKILL:
        break
print(n)
"""


def listing(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*")}


@pytest.mark.parametrize("edited", [None, "edit", "z", "new/deep/b", "gone/deep/a"])
@pytest.mark.slow
def test_a_kill_at_any_point_leaves_all_or_nothing(tmp_path, store, edited):
    project = os.path.join(os.path.dirname(__file__), "../../..")
    points = int(subprocess.check_output([sys.executable, "-c", KILLER, tmp_path], cwd=project))
    assert points > 20
    edit = {edited: "the user's"} if edited else {}
    finished = 0
    for n in range(points + 1):
        folder, journal = write(tmp_path / f"work{n}", edit), tmp_path / f"journal{n}"
        if edited:
            (folder / edited).chmod(0o644)
        begun = journal.exists()
        note = recover(journal)
        assert note == NOTE or (note is None and (edited or not begun))
        files = (AFTER if note else BEFORE) | edit
        assert on_disk(store, folder) == tree_of(store, files), n
        assert listing(folder) == listing(write(tmp_path / f"expected{n}", files)), n
        assert recover(journal) == note
        finished += bool(note)
    assert finished and not list(tmp_path.glob("*.new"))


@pytest.mark.parametrize("call", ["replace", "unlink", "mkdir", "symlink", "fchmod"])
def test_a_write_error_at_any_point_rolls_back(tmp_path, store, monkeypatch, call):
    real = getattr(os, call)
    for n in itertools.count():
        folder, journal = write(tmp_path / f"work{n}", BEFORE), tmp_path / f"journal{n}"
        before = listing(folder)
        countdown = itertools.count(n, -1)

        def failing(*arguments, countdown=countdown, **options):
            if (options or call == "fchmod") and next(countdown) == 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            return real(*arguments, **options)

        try:
            with monkeypatch.context() as patched:
                patched.setattr(os, call, failing)
                commit_plan(Source(folder, None), store, changes_of(store, BEFORE, AFTER), journal, NOTE)
            break
        except UsageError as error:
            assert "No space left" in str(error)
        assert (on_disk(store, folder), listing(folder)) == (tree_of(store, BEFORE), before)
        assert not journal.exists()
    assert n > 0 and on_disk(store, folder) == tree_of(store, AFTER)


@pytest.mark.parametrize(
    "edit", [{"z": "mine"}, {"new/deep/b": "mine"}, {"to_file/b": "mine"}, {"new": Link("../out")}]
)
def test_a_change_since_the_plan_stops_the_apply(tmp_path, store, edit):
    folder, outside = write(tmp_path / "work", BEFORE | edit), write(tmp_path / "out", {})
    with pytest.raises(UsageError, match="changed while"):
        commit_plan(Source(folder, None), store, changes_of(store, BEFORE, AFTER), tmp_path / "journal", NOTE)
    assert on_disk(store, folder) == tree_of(store, BEFORE | edit)
    assert not listing(outside)


def test_permissions(tmp_path, store):
    before = {"private": "1", "plus": "1", "minus": Script("1")}
    after = {"private": "2", "plus": Script("1"), "minus": "1", "new": "", "run": Script("")}
    folder = write(tmp_path / "work", before)
    (folder / "private").chmod(0o600)
    (folder / "plus").chmod(0o660)
    umask = os.umask(0o027)
    try:
        commit_plan(Source(folder, None), store, changes_of(store, before, after), tmp_path / "journal", NOTE)
    finally:
        os.umask(umask)
    assert [(folder / name).stat().st_mode & 0o777 for name in after] == [0o600, 0o770, 0o644, 0o640, 0o750]


def test_a_damaged_journal_is_named(tmp_path):
    with pytest.raises(UsageError, match="journal is damaged"):
        recover(write(tmp_path, {"journal": "M{"}) / "journal")


@pytest.mark.skipif(os.getuid() == 0, reason="root may write anywhere")
def test_a_read_only_folder_rolls_back(tmp_path, store):
    folder = write(tmp_path / "work", BEFORE)
    (folder / "to_file").chmod(0o555)
    with pytest.raises(UsageError, match=r"Nothing was applied.*'to_file/a': Permission denied"):
        commit_plan(Source(folder, None), store, changes_of(store, BEFORE, AFTER), tmp_path / "journal", NOTE)
    (folder / "to_file").chmod(0o755)
    assert on_disk(store, folder) == tree_of(store, BEFORE)
