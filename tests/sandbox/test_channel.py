"""The host's end of the channel, against a scripted guest."""

import asyncio
import contextlib
import random

import pytest

from agent_box.sandbox.channel import Channel
from agent_box.sandbox.container import Container, Options
from agent_box.sandbox.errors import GuestError, SandboxDied
from agent_box.sandbox.guest.frames import AMOUNT, CANCEL, CREDIT, DATA, ERROR, HEADER, MAX_FRAME, RESULT, WINDOW


class Peer:
    def __init__(self, *says, deaf=False):
        self.says, self.heard, self.stderr = asyncio.Queue(), [], ""
        self.closed, self._deaf = asyncio.Event(), deaf
        for data in says:
            self.says.put_nowait(data)

    async def read(self):
        return await self.says.get()

    async def write(self, data):
        if self._deaf:
            await self.closed.wait()
            raise SandboxDied("closed")
        self.heard.append((data[0], data[HEADER.size :]))

    async def close(self):
        self.closed.set()

    def payloads(self, wanted):
        return [payload for kind, payload in self.heard if kind == wanted]


def frame(kind, payload=b"", number=1):
    return HEADER.pack(kind, number, len(payload)) + payload


def talk(peer, scenario):
    async def main():
        channel = Channel(peer)
        try:
            async with asyncio.timeout(30):
                return await scenario(channel)
        finally:
            await channel.close()

    return asyncio.run(main())


async def call(channel, operation, **arguments):
    async with channel.open(operation, **arguments) as stream:
        return await stream.result()


async def settle():
    for _ in range(20):
        await asyncio.sleep(0)


@pytest.mark.parametrize(
    ("says", "outcome"),
    [
        (frame(RESULT, b'{"exit_code": 3, "output": "hush"}'), "exit code 3"),
        (frame(RESULT, b'{"exit_code": "hush"}'), "ok"),
        (frame(ERROR, b'{"message": "hush", "code": "ENOENT"}'), "refused with ENOENT"),
        (frame(ERROR, b'{"message": "hush", "code": "hush"}'), "refused"),
        (b"", "lost with the container"),
    ],
)
def test_the_debug_log_has_outcomes_but_no_arguments_or_answers(says, outcome, caplog):
    caplog.set_level("DEBUG", "agent_box")
    peer = Peer(says)
    peer.stderr = "Traceback\nMemoryError"

    async def scenario(channel):
        with contextlib.suppress(GuestError, SandboxDied):
            await call(channel, "run", command="hush")

    talk(peer, scenario)
    assert f"run #1: {outcome} in" in caplog.text and "hush" not in caplog.text
    assert caplog.text.count(r"its stderr ends with 'Traceback\nMemoryError'") == 1


BREACHES = {
    "oversize": HEADER.pack(DATA, 1, MAX_FRAME + 1),
    "flood": frame(DATA, bytes(MAX_FRAME)) * 4,
    "empty data": frame(DATA),
    "text": b"Traceback (most recent call last):\n",
    "unknown kind": frame(99),
    "broken json": frame(RESULT, b"{"),
    "not utf-8": frame(RESULT, b'{"a": "\xff"}'),
    "no object": frame(ERROR, b"[]"),
    "deep json": frame(RESULT, b"[" * 500_000),
}


@pytest.mark.parametrize("breach", BREACHES)
def test_a_breach_ends_this_call_and_all_later_ones(breach):
    async def scenario(channel):
        for _ in range(2):
            with pytest.raises(SandboxDied, match="broke the protocol"):
                await call(channel, "x")

    talk(Peer(BREACHES[breach]), scenario)


def test_a_guest_that_stops_reading_cannot_hold_a_write_for_ever():
    with pytest.raises(SandboxDied, match="broke the protocol"):
        talk(Peer(frame(99), deaf=True), lambda channel: call(channel, "x"))


def test_a_death_in_mid_frame_gives_the_last_words():
    peer = Peer(frame(RESULT, b"{}")[:-1], b"")
    peer.stderr = "Traceback\nMemoryError\n"
    with pytest.raises(SandboxDied, match="stopped: MemoryError"):
        talk(peer, lambda channel: call(channel, "x"))


def test_a_refusal_and_stray_frames_leave_the_channel_usable():
    peer = Peer(frame(DATA, b"x", 7) + frame(ERROR, b'{"message": "no", "code": "ENOENT"}') + frame(RESULT, b"{}"))

    async def scenario(channel):
        with pytest.raises(GuestError, match="no") as caught:
            await call(channel, "x")
        peer.says.put_nowait(frame(RESULT, b'{"a": 1}', 2))
        return caught.value.code, await call(channel, "x")

    assert talk(peer, scenario) == ("ENOENT", {"a": 1})


def test_answers_of_the_wrong_shape_kill_the_container():
    with pytest.raises(SandboxDied, match="malformed"):
        talk(Peer(frame(RESULT, b'{"path": 3}')), lambda channel: Container(channel, "", Options()).resolve("a"))
    with pytest.raises(SandboxDied, match="piece"):
        talk(Peer(frame(DATA, b"junk")), lambda channel: Container(channel, "", Options()).changes(print, scan=True))


@pytest.mark.parametrize("seed", range(5))
def test_streams_interleave_however_the_bytes_are_cut(seed):
    rng, peer = random.Random(seed), Peer()
    sent = [(rng.randint(1, 3), rng.randbytes(rng.randint(1, 50))) for _ in range(60)]
    wire = b"".join(frame(DATA, data, n) for n, data in sent) + b"".join(frame(RESULT, b"{}", n) for n in (3, 1, 2))

    async def collect(channel):
        async with channel.open("x") as stream:
            return b"".join([data async for data in stream])

    async def scenario(channel):
        calls = asyncio.gather(*(collect(channel) for _ in range(3)))
        await settle()
        cuts = sorted(rng.sample(range(1, len(wire)), 200))
        for start, end in zip([0, *cuts], [*cuts, None], strict=True):
            peer.says.put_nowait(wire[start:end])
        return await calls

    assert talk(peer, scenario) == [b"".join(data for n, data in sent if n == number) for number in (1, 2, 3)]


def test_a_sender_waits_for_credit_and_holds_no_other_stream_up():
    peer = Peer()

    async def scenario(channel):
        async with channel.open("x") as stream:
            sending = asyncio.create_task(stream.send(bytes(2 * WINDOW)))
            await settle()
            peer.says.put_nowait(frame(RESULT, b"{}", 2))
            await call(channel, "y")
            assert sum(map(len, peer.payloads(DATA))) == WINDOW
            peer.says.put_nowait(frame(CREDIT, AMOUNT.pack(WINDOW)))
            await sending
            assert sum(map(len, peer.payloads(DATA))) == 2 * WINDOW
            peer.says.put_nowait(frame(RESULT, b"{}"))

    talk(peer, scenario)


def test_credit_is_given_for_what_was_read_and_leaving_cancels():
    peer = Peer()

    async def leave_early(channel):
        async with channel.open("x") as stream:
            peer.says.put_nowait(frame(DATA, bytes(MAX_FRAME)) * 2)
            await settle()
            assert not peer.payloads(CREDIT)
            async for _ in stream:
                break

    async def scenario(channel):
        call = asyncio.create_task(leave_early(channel))
        while not peer.payloads(CANCEL):
            await settle()
        assert not call.done()
        peer.says.put_nowait(frame(ERROR, b"{}"))
        await call

    talk(peer, scenario)
    assert peer.payloads(CREDIT) == [AMOUNT.pack(MAX_FRAME)]
