import asyncio

import pytest

from agent_box.sandbox.guest import frames
from agent_box.sandbox.guest.streams import Stream
from agent_box.sandbox.watchdog import awake_timeout
from tests.support.core import skip_time


def test_time_in_which_the_loop_stood_still_does_not_count():
    async def main():
        async with awake_timeout(0.5) as watchdog:
            skip_time(3600)
            for _ in range(10):
                await asyncio.sleep(0)
        return watchdog.left

    assert asyncio.run(main()) > 0


def test_short_waits_add_up():
    async def main():
        left = 0.1
        for _ in range(20):
            async with awake_timeout(left) as watchdog:
                await asyncio.sleep(0.02)
            left = watchdog.left

    with pytest.raises(TimeoutError):
        asyncio.run(main())


def test_a_host_that_reads_nothing_is_offered_less_than_an_engine_buffers():
    sent = []
    stream = Stream(1, lambda kind, number, payload: sent.append(len(payload)))
    for _ in range(1000):
        stream.offer(bytes(4096))
    assert frames.WINDOW // 4 < sum(sent) < 700_000


def test_a_spent_limit_ends_even_a_block_that_never_waits():
    async def main():
        async with awake_timeout(0):
            pass

    with pytest.raises(TimeoutError):
        asyncio.run(main())
