"""Helpers for asyncio."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


async def uninterrupted(work: Awaitable[T]) -> T:
    """Finishes short work that must not stop half-way; a cancellation takes effect just after it.

    It waits through any number of cancellations: anyio, for one, cancels again at every await.
    """
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # the cancellation outranks it, and asyncio need not log it
        raise


async def in_thread(work: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
    """Calls a blocking function in a thread. A cancellation takes effect once it has returned."""
    return await uninterrupted(asyncio.to_thread(work, *arguments, **keywords))


@contextlib.asynccontextmanager
async def in_background(work: Awaitable[T]) -> AsyncIterator[asyncio.Future[T]]:
    """Runs `work` while the block does. If the block leaves without its result, it is cancelled and waited for."""
    task = asyncio.ensure_future(work)
    try:
        yield task
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)
