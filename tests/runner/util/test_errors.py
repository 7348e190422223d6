import errno
import os
import sys
from pathlib import Path

import pytest

from agent_box.runner.cli import main
from agent_box.runner.util.errors import disk_is_full
from agent_box.runner.util.home import Home


def test_a_state_folder_with_no_room_exits_7_and_names_the_disk(monkeypatch, capsys):
    def refuse(path, **_):
        raise OSError(errno.ENOSPC, "No space left on device", str(path))

    monkeypatch.setattr(Path, "mkdir", refuse)
    monkeypatch.setattr(main, "app", lambda **_: Home(Path("/no-such-folder/state")).make())
    assert main._run() == 7 and "the disk at / is full" in capsys.readouterr().err


@pytest.mark.parametrize(("free_blocks", "full"), [(0, True), (sys.maxsize, False)])
def test_sqlites_vague_error_is_a_full_disk_only_if_the_disk_is_full(monkeypatch, tmp_path, free_blocks, full):
    room = os.statvfs_result((4096, 4096, 9, 9, free_blocks, 0, 0, 0, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda _: room)
    assert disk_is_full(OSError(errno.EIO, "disk I/O error", str(tmp_path))) == full
