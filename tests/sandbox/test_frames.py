import random

import pytest

from agent_box.sandbox.guest import frames

SIZES = [0, 1, 100, frames.PIECE_BYTES - 1, frames.PIECE_BYTES, frames.PIECE_BYTES + 1, 3 * frames.PIECE_BYTES]
NAMES = ["a", "é/日本", "new\nline", "\udcff\udc80", "x" * 4000]


@pytest.mark.parametrize("seed", range(20))
def test_files_come_back_whole_and_in_order(seed):
    rng = random.Random(seed)
    files = [
        (rng.choice(NAMES), rng.choice(frames.KINDS), [rng.randbytes(n) for n in rng.sample(SIZES, rng.randrange(4))])
        for _ in range(rng.randrange(1, 12))
    ]
    received, held = [], b""
    for payload in frames.pack_files(files):
        assert 0 < len(payload) <= frames.MAX_FRAME  # or a piece would be cut across frames
        for path, kind, content, last in frames.unpack_pieces(payload):
            held += content
            if last:
                received.append((path, kind, held))
                held = b""
    assert received == [(path, kind, b"".join(chunks)) for path, kind, chunks in files]


def test_a_cut_or_unknown_piece_is_refused():
    (payload,) = frames.pack_files([("name", "file", [b"content"])])
    for broken in [payload[:cut] for cut in range(1, len(payload))] + [b"\x09" + payload[1:]]:
        with pytest.raises(ValueError, match="piece"):
            list(frames.unpack_pieces(broken))
