import hashlib
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from agent_box.runner.archive.collect import collect, folder_size
from agent_box.runner.workspace.store import SMALL_BYTES, Store
from tests.runner.archive.helpers import make, rewrite


def held(home, *contents):
    [folder] = home.folder.glob("stores/*")
    with Store(folder) as store:
        return [store.has(hashlib.sha256(data).hexdigest()) for data in contents]


def test_only_what_no_session_names_goes_and_the_disk_gets_it_back(home):
    small, large = random.Random(1).randbytes(SMALL_BYTES), b"x" * (SMALL_BYTES + 1)
    gone, stays = make(home, files=[b"shared", small, large]), make(home, files=[b"shared", large * 2])
    [folder] = home.folder.glob("stores/*")
    with Store(folder) as store:
        store.write_cache("names blobs", b"...")
    before, planned = folder_size(folder), collect(home, without=[gone], dry_run=True).size
    assert held(home, small, large) == [True, True]
    shutil.rmtree(home.session(gone))
    assert collect(home).size == planned and before - folder_size(folder) > 1.9 * SMALL_BYTES
    assert held(home, b"shared", large * 2, small, large) == [True, True, False, False]
    with Store(folder) as store:
        assert store.read_cache("names blobs") is None
    shutil.rmtree(home.session(stays))
    collect(home)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("old", "new", "swept"),
    [(b'"store"', b"?", True), (b'"tree"', b"?", True), (b'"format":2', b'"format":99', False)],
)
def test_an_unreadable_log_keeps_its_files(home, old, new, swept):
    rewrite(home, make(home, files=[b"needed"]), old, new)
    shutil.rmtree(home.session(make(home, files=[b"other"])))
    collect(home)
    assert held(home, b"needed", b"other") == [True, not swept]


def test_an_open_store_is_left_alone(home):
    with Store(home.store("starting")) as store:
        store.put(b"not logged yet")
        store.flush()
        assert "in use" in collect(home).notes[0]
    assert held(home, b"not logged yet") == [True]


def test_a_store_can_be_opened_while_it_is_being_deleted(home):
    def use():
        for number in range(40):
            with Store(home.store("busy")) as store:
                assert store.get(store.put(data := bytes([number]) * (SMALL_BYTES + 1))) == data

    with ThreadPoolExecutor() as pool:
        using = pool.submit(use)
        while not using.done():
            collect(home)
        using.result()
