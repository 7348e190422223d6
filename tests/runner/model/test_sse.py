import random

import pytest

from agent_box.runner.model.sse import Splitter
from agent_box.runner.model.types import ModelError


def split(*pieces, limit=1000):
    splitter = Splitter(limit)
    return [event for piece in pieces for event in splitter.feed(piece)] + list(splitter.close())


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("ending", ["", "\n", "\n\n"])
def test_every_byte_boundary(newline, ending):
    text = (
        "\ufeffdata: é\u2028\x85\x0c😀\n\n: ping\n\nevent: x\nid: 1\ndata:a\ndata:  b\n\ndata:\n\n\ndata: last" + ending
    )
    stream = text.replace("\n", newline).encode()
    for cut in range(len(stream) + 1):
        assert split(stream[:cut], b"", stream[cut:]) == ["é\u2028\x85\x0c😀", "a\n b", "last"]


def test_random_events_survive_random_cuts():
    rng = random.Random(1)
    for _ in range(300):
        events = ["x" + "".join(rng.choices("a :é\n\u2028", k=rng.randrange(9))) for _ in range(4)]
        newline = rng.choice(["\n", "\r\n", "\r"])
        stream = "".join("".join(f"data: {x}{newline}" for x in e.split("\n")) + newline for e in events).encode()
        cuts = sorted(rng.choices(range(len(stream)), k=20))
        assert split(*(stream[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))) == events


@pytest.mark.parametrize("piece", [b"x" * 100, b"data: xxxx\n" * 30])
def test_an_endless_event_is_refused(piece):
    with pytest.raises(ModelError, match="over 1,000 bytes"):
        split(*[piece] * 20)


def test_the_limit_is_for_one_event():
    assert split(b"data: x\n\n: ping\n" * 500) == ["x"] * 500
