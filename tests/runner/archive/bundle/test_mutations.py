"""Whatever is done to a bundle, opening it either works or gives one of the errors meant for users."""

import asyncio
import os
import random
from collections import Counter

import pytest

from agent_box.policies.errors import PolicyError
from agent_box.runner.api.parts import Hooks
from agent_box.runner.archive.bundle.reading import read_bundle
from agent_box.runner.config.settings import Settings
from agent_box.runner.util.errors import UsageError
from agent_box.runner.workflows.replay.open_replay import open_replay
from tests.runner.archive.bundle.parts import FIXTURE, Parts

ROUNDS = int(os.environ.get("MUTATION_ROUNDS", "200"))
ODD = [
    None,
    True,
    -1,
    0,
    2,
    10**400,
    1.5,
    float("nan"),
    "",
    "../x",
    "\ud800",
    "\0",
    "a" * 64,
    "(",
    [],
    [[]],
    {},
    {"a": 1},
]


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from places(value[key])


def mutate(events, chance):
    index = chance.randrange(len(events))
    if chance.random() < 0.15:
        event = events.pop(index) if chance.random() < 0.7 else events[index]
        events.insert(chance.randrange(len(events)), event)
        return
    kind = chance.choice(["run_started"] * 5 + sorted({event["type"] for event in events}))
    holder, key = chance.choice(list(places(chance.choice([each for each in events if each["type"] == kind]))))
    if chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = chance.choice(ODD)


def test_changed_bytes(tmp_path, store):
    whole, path, outcomes = read_bundle(FIXTURE, store).events, tmp_path / "b.bundle", Counter()
    for seed in range(3 * ROUNDS):
        chance, data = random.Random(seed), bytearray(FIXTURE.read_bytes())
        start = chance.randrange(chance.choice([0, data.index(b"PK\1\2"), len(data) - 22]), len(data))
        data[start : start + chance.choice([1, 1, 1, 4, 100])] = chance.randbytes(chance.choice([0, 1, 1, 1, 4]))
        path.write_bytes(data)
        try:
            assert read_bundle(path, store).events == whole, seed
            outcomes["read"] += 1
        except UsageError:
            outcomes["refused"] += 1
    assert outcomes["refused"] > outcomes["read"] > 0


@pytest.mark.usefixtures("alone")
@pytest.mark.slow
def test_changed_fields(tmp_path):
    outcomes = Counter()
    for seed in range(ROUNDS):
        parts = Parts()
        mutate(parts.events, random.Random(seed))
        path = parts.write(tmp_path / "b.bundle")
        try:
            session, _ = open_replay(str(path), Settings(mode="auto"), Hooks(confirm=lambda _: True))
        except (UsageError, PolicyError):
            outcomes["refused"] += 1
            continue
        asyncio.run(session.close())
        outcomes["opened"] += 1
    assert min(outcomes["refused"], outcomes["opened"]) > ROUNDS / 10
