"""The file lock, also against a bare `flock`, which is what the released version takes."""

import fcntl
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

import pytest

from agent_box.sandbox.locks import LockBusy, is_locked, lock_file, locked, try_lock

MODES = {True: fcntl.LOCK_SH, False: fcntl.LOCK_EX}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "lock"


def can_lock(path, shared=False):
    try:
        with locked(path, shared=shared, timeout=0):
            return True
    except LockBusy:
        return False


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("theirs", [True, False])
def test_only_shared_locks_coexist_with_a_bare_flock(path, ours, theirs):
    with path.open("a") as file:
        fcntl.flock(file, MODES[theirs])
        assert can_lock(path, ours) == (ours and theirs)
    with locked(path, shared=ours), path.open("a") as file:
        assert try_lock(file.fileno(), shared=theirs) == (ours and theirs)


def test_the_file_stays_as_it_was_and_an_error_releases_the_lock(path):
    path.write_text("kept")
    with pytest.raises(KeyError), locked(path):
        raise KeyError
    assert can_lock(path) and path.read_text() == "kept"


def test_a_wait_ends_at_its_timeout_and_names_the_file(path):
    with locked(path):
        started = time.monotonic()
        with pytest.raises(BlockingIOError) as caught, locked(path, timeout=0.05):
            pass
    assert time.monotonic() - started >= 0.05 and caught.value.filename == str(path)


@pytest.mark.parametrize("timeout", [None, 30])
def test_a_waiter_is_announced_once_and_gets_the_lock_when_it_is_free(path, timeout):
    announced = []
    with ExitStack() as holder:
        holder.enter_context(locked(path, on_wait=lambda: announced.append("holder")))
        release = threading.Timer(0.05, holder.close)

        def on_wait():
            announced.append("waiter")
            release.start()

        with locked(path, timeout=timeout, on_wait=on_wait):
            release.join()
            assert is_locked(path)
    assert announced == ["waiter"]


def test_asking_makes_no_file_and_sees_only_an_exclusive_holder(path):
    assert not is_locked(path) and not path.exists()
    with locked(path, shared=True):
        assert not is_locked(path)
    with lock_file(path) as descriptor:
        assert not is_locked(path)
        assert try_lock(descriptor) and is_locked(path)
    assert not is_locked(path)


def test_a_holder_that_exits_abruptly_leaves_the_lock_free(path):
    code = (
        "import os, pathlib, sys; from agent_box.sandbox.locks import locked\n"
        "with locked(pathlib.Path(sys.argv[1])): print('asyncio' in sys.modules, flush=True); input(); os._exit(1)"
    )
    with subprocess.Popen([sys.executable, "-c", code, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"False\n"
        assert is_locked(path)
        holder.communicate(b"\n")
    assert can_lock(path)
