import json
import os
import random

import pytest

from agent_box import UsageError
from agent_box.runner.workspace.extraction import Extraction


def extract(destination, entries):
    with Extraction(destination) as copy:
        for entry in entries:
            copy.add_entry(json.dumps(entry).encode())
            copy.add_content(b"x")
        return copy.finish()


@pytest.fixture
def empty(tmp_path_factory):
    return tmp_path_factory.mktemp("copies")


def test_whatever_a_sandbox_sends_stays_in_the_destination(empty):
    chance = random.Random(16)
    parts = ["a", "b", "..", ".", "", ".git", ".GIT", "outside"]
    outside = empty / "outside"
    outside.mkdir()

    def path():
        return chance.choice(["", "", "", "/", f"{outside}/"]) + "/".join(chance.choices(parts, k=chance.randint(1, 3)))

    for number in range(300):
        destination = empty / str(number)
        entries = [(path(), chance.choice(["folder", "link", "file"]), path()) for _ in range(30)]
        extract(destination, [("", "folder", ""), *entries])
        for folder, folders, names in os.walk(destination):
            for name in (*folders, *names):
                assert name.lower() != ".git"
                assert f"{os.path.realpath(os.path.join(folder, name))}/".startswith(f"{destination}/")
    assert not os.listdir(outside) and len(os.listdir(empty)) == 301


def test_a_copy_that_is_only_a_device_leaves_nothing(empty):
    with pytest.raises(UsageError, match="Nothing was copied"):
        extract(empty / "out", [("", "special", "")])
    assert not os.listdir(empty)
