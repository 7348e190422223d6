"""An apply has each stage on the drive before the next begins. The system calls stand in for a real power cut."""

import errno
import os
import stat

import pytest

from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace.journal import commit_plan
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import SMALL_BYTES
from agent_box.runner.workspace.tree import Change, Entry
from tests.runner.workspace.helpers import changes_of, on_disk, tree_of, write
from tests.runner.workspace.test_journal import AFTER, BEFORE


class Drive:
    """Knows what each file and folder held when it was last synced, and checks that at every rename and phase."""

    def __init__(self, monkeypatch, folder, journal, fail_at=None):
        self.synced = {}
        self.phases = []
        self._folder = folder
        self._journal = journal
        self._fail_at = fail_at
        self._fsync = os.fsync
        self._replace = os.replace
        monkeypatch.setattr(os, "fsync", self.fsync)
        monkeypatch.setattr(os, "replace", self.replace)

    def holds(self, path):
        return self.synced.get(path.stat().st_ino) == state(path)

    def fsync(self, handle):
        self._fsync(handle)
        inode = os.fstat(handle).st_ino
        self.synced[inode] = state(handle)
        if self._journal.exists() and inode == self._journal.stat().st_ino:
            self.phases.append(self._journal.read_text()[0])
            assert self.holds(self._journal.parent)
            if self.phases[-1] in "DX":
                assert all(self.holds(path) for path in [self._folder, *self._folder.rglob("*")] if path.is_dir())

    def replace(self, source, target, **folders):
        if folders:
            assert self.phases[-1] in "MU"
            info = os.lstat(source, dir_fd=folders["src_dir_fd"])
            assert stat.S_ISLNK(info.st_mode) or self.synced[info.st_ino] == (info.st_size, info.st_mtime_ns)
            if target == self._fail_at:
                raise OSError(errno.EIO, "It broke")
        self._replace(source, target, **folders)


def state(place):
    info = os.stat(place)
    return sorted(os.listdir(place)) if stat.S_ISDIR(info.st_mode) else (info.st_size, info.st_mtime_ns)


def test_each_stage_is_synced_before_the_next(tmp_path, store, monkeypatch):
    folder = write(tmp_path / "work", BEFORE)
    drive = Drive(monkeypatch, folder, tmp_path / "journal")
    commit_plan(Source(folder, None), store, changes_of(store, BEFORE, AFTER), tmp_path / "journal", {})
    assert drive.phases == ["M", "D"]


def test_a_rollback_is_synced_too(tmp_path, store, monkeypatch):
    folder = write(tmp_path / "work", BEFORE)
    drive = Drive(monkeypatch, folder, tmp_path / "journal", fail_at="z")
    with pytest.raises(UsageError, match="It broke"):
        commit_plan(Source(folder, None), store, changes_of(store, BEFORE, AFTER), tmp_path / "journal", {})
    assert drive.phases == ["M", "U", "X"]


def test_the_file_under_a_delta_is_synced(tmp_path, store, monkeypatch):
    data = os.urandom(SMALL_BYTES + 1)
    base = store.put(data)
    entry = Entry("file", store.put(data[:50_000], like=base), 50_000)
    folder = write(tmp_path / "work", {})
    drive = Drive(monkeypatch, folder, tmp_path / "journal")
    commit_plan(Source(folder, None), store, [Change("new", None, entry)], tmp_path / "journal", {})
    assert drive.holds(store.folder / "large" / base) and drive.holds(store.folder / "large")


def test_content_that_a_power_cut_damaged_never_lands(tmp_path, store):
    folder = write(tmp_path / "work", {"a": "mine"})
    [change] = changes_of(store, {"a": "mine"}, {"a": bytes(SMALL_BYTES + 1)})
    (store.folder / "large" / change.after.digest).write_bytes(b"")
    with pytest.raises(UsageError, match=r"Nothing was applied \('a': its content in .* is damaged"):
        commit_plan(Source(folder, None), store, [change], tmp_path / "journal", {})
    assert on_disk(store, folder) == tree_of(store, {"a": "mine"})


def test_a_file_system_that_cannot_sync_still_takes_an_apply(tmp_path, store, monkeypatch):
    def refuse(_):
        raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", refuse)
    folder = write(tmp_path / "work", BEFORE)
    commit_plan(Source(folder, None), store, changes_of(store, BEFORE, AFTER), tmp_path / "journal", {})
    assert on_disk(store, folder) == tree_of(store, AFTER)
