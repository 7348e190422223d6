"""Versions of one file share their bytes."""

import hashlib
import random
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from agent_box.runner.archive.collect import folder_size
from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace.store import SMALL_BYTES, NoRoom, Store
from agent_box.runner.workspace.store_cleanup import drop, freed_by, sizes
from tests.runner.workspace.make_store_fixture import FILES, TREE

FIXTURE_TREE = "51acaa86a1321ac3cfb85e2932b7e3aa7fe57019e281a222f7fbce8515ae176d"


def noise(draw, size):
    return draw.randbytes(size)


def log_lines(draw, size):
    """Lines that differ only in a number, so that short matches are everywhere."""
    lines = (b"%09d %s\n" % (draw.randrange(10**9), b"GET /index.html 200 " * 9) for _ in range(size // 190 + 1))
    return b"".join(lines)[:size]


def zeros(_, size):
    return bytes(size)


def in_places(draw, data, new):
    for third in (new[0::3], new[1::3], new[2::3]):
        place = draw.randrange(len(data))
        data = data[:place] + third + data[place + draw.randrange(len(new)) :]
    return data


def halves_swapped(draw, data, new):
    place = draw.randrange(len(data) // 3, len(data) // 2)
    return data[place:] + new + data[:place]


EDITS = {
    "append": lambda _, data, new: data + new,
    "prepend": lambda _, data, new: new + data,
    "roll": lambda _, data, new: data[len(new) :] + new,
    "both ends": lambda _, data, new: new[:8] + data[8:] + new,
    "in places": in_places,
    "swap": halves_swapped,
}


def put_versions(store, versions):
    digests = [None]
    for data in versions:
        digests.append(store.put(data, like=digests[-1]))
    return digests[1:]


@pytest.mark.parametrize("size", [40_000, 1_500_000])
@pytest.mark.parametrize("make", [noise, log_lines])
@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.slow
def test_the_store_grows_with_what_was_written(tmp_path, edit, make, size):
    draw = random.Random(1)
    versions = [make(draw, size)]
    for _ in range(30):
        versions.append(EDITS[edit](draw, versions[-1], make(draw, size // 100)))
    with Store(tmp_path / "store") as store:
        digests = put_versions(store, versions)
    with Store(tmp_path / "store") as store:
        assert sum(sizes(store).values()) < 5 * size  # whole copies would take over 30 times
        assert [store.get(digest) for digest in digests] == versions
    assert digests[-1] == hashlib.sha256(versions[-1]).hexdigest()


@pytest.mark.parametrize("seed", range(20))
def test_any_mix_of_edits_and_collections_reads_back(store, seed):
    draw = random.Random(seed)
    known = {}
    data = noise(draw, draw.choice([2000, SMALL_BYTES, 2 * SMALL_BYTES]))
    digest = None
    for _ in range(40):
        new = draw.choice([noise, log_lines, zeros])(draw, draw.choice([1, 63, 700, 70_000]))
        data = draw.choice(list(EDITS.values()))(draw, data + bytes(9), new)
        digest = store.put(data, like=digest)
        known[digest] = data
        if draw.random() < 0.1:
            digest, data = draw.choice(list(known.items()))
        if draw.random() < 0.1:
            going = draw.sample(list(known), len(known) // 2)
            drop(store, going)
            known = {each: content for each, content in known.items() if each not in going}
            assert sizes(store).keys() == known.keys()
    assert {each: store.get(each) for each in known} == known


def test_a_long_chain_starts_anew_and_stays_linear(store):
    draw = random.Random(1)
    data = noise(draw, 50_000)
    digests = put_versions(store, (data + b"%d" % number for number in range(500)))
    assert 2 * len(data) < sum(sizes(store).values()) < 500 * 1024
    assert store.get(digests[-1]) == data + b"499"


@pytest.mark.parametrize("size", [5000, SMALL_BYTES + 1])
def test_a_version_that_is_stored_again_takes_no_room(store, size):
    data = noise(random.Random(1), size)
    _, digest = put_versions(store, [data, data + b"more"])
    before = sizes(store)
    assert store.put(data + b"more") == digest and sizes(store) == before
    assert store.content(digest) == next(store.chunks(digest)) == data + b"more"


def test_a_removed_version_leaves_no_bytes_behind(tmp_path):
    data = noise(random.Random(1), 2 * SMALL_BYTES)
    with Store(tmp_path / "store") as store:
        digests = put_versions(store, [data + b"first secret", data + noise(random.Random(2), 200_000), data + b"end"])
        assert 190_000 < freed_by(store, digests[:2]) < 210_000
        drop(store, digests[:2])
        assert store.get(digests[2]) == data + b"end"
    assert folder_size(store.folder) < len(data) + 100_000


def test_two_processes_that_store_versions_in_opposite_orders_make_no_cycle(tmp_path):
    data = noise(random.Random(1), 2 * SMALL_BYTES)
    with Store(tmp_path / "store") as one, Store(tmp_path / "store") as other:
        digests = put_versions(one, [data, data + b"a", data + b"b"])
        put_versions(other, [data + b"b", data + b"a"])
        other.flush()
        one.flush()
        assert [one.get(digest) for digest in digests] == [data, data + b"a", data + b"b"]


def test_deltas_whose_base_an_earlier_release_collected_are_forgotten(tmp_path):
    data = noise(random.Random(1), 2 * SMALL_BYTES)
    with Store(tmp_path / "store") as store:
        digests = put_versions(store, [data, data + b"a", data + b"ab"])
    shutil.rmtree(store.folder / "cache")
    (store.folder / "large" / digests[0]).unlink()
    with Store(tmp_path / "store") as store:
        assert not any(map(store.has, digests))
        assert store.get(store.put(data + b"ab")) == data + b"ab"


def test_a_file_that_a_power_cut_left_short_is_replaced(store):
    data = bytes(SMALL_BYTES + 1)
    (store.folder / "large" / store.put(data)).write_bytes(b"")
    assert store.get(store.put(data)) == data


def test_a_blob_with_no_room_stores_nothing(store):
    writer = store.writer()
    writer.write(bytes(SMALL_BYTES + 1))
    with pytest.raises(NoRoom):
        writer.finish(room=SMALL_BYTES)
    assert not sizes(store) and not any((store.folder / "tmp").iterdir())


@pytest.mark.parametrize("number", [1, 2])
def test_a_store_of_each_format_opens_whole_and_goes_on(tmp_path, number):
    subprocess.run(["tar", "-xf", Path(__file__).parent / f"fixtures/store-{number}.tar.gz"], cwd=tmp_path, check=True)
    with Store(tmp_path / "store") as store:
        assert store.get_tree(FIXTURE_TREE) == TREE
        assert {path: b"".join(chunks) for path, _, chunks in store.contents(TREE)} == FILES
        digest = store.put(FILES["large, cut"] + b"new", like=TREE["large, cut"].digest)
        assert sizes(store)[digest] < 200 and store.get(digest) == FILES["large, cut"] + b"new"


def test_a_newer_store_is_refused(tmp_path):
    Store(tmp_path).close()
    with closing(sqlite3.connect(tmp_path / "blobs.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UsageError, match="format 99, from a newer agent-box; upgrade"):
        Store(tmp_path)
