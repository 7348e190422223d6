"""Removes the volumes of sessions that have gone unused. Checkpoints can rebuild the workspace."""

import asyncio
import contextlib
import time
from collections.abc import Iterable

from agent_box.runner.environment.bases.clearing import clear_bases
from agent_box.runner.environment.engines import VolumeAdmin
from agent_box.runner.log.stored import InUse, writing
from agent_box.runner.util.home import Home
from agent_box.sandbox.errors import SandboxError
from agent_box.sandbox.locks import locked

DAY = 24 * 3600
VOLUME_DAYS = 7


async def expire_volumes(home: Home, engine: VolumeAdmin) -> None:
    """Removes the volumes of stale sessions and of unused bases, at most once a day.

    It never raises. A pass that is cancelled doesn't count, so the next run goes on.
    """
    if not _due(home):
        return
    with contextlib.suppress(Exception), locked(home.folder / "expiry.lock", timeout=0):
        if _due(home):
            with contextlib.suppress(SandboxError):
                for session in stale(home, await engine.volumes()):
                    # The engine goes on with a removal whatever happens here, so the session's lock must too.
                    await asyncio.shield(_expire_quietly(home, engine, session))
                await clear_bases(home, engine, unused_for=VOLUME_DAYS * DAY)
            (home.folder / "expiry.stamp").touch()


def stale(home: Home, sessions: Iterable[str]) -> list[str]:
    """Picks the sessions that have gone unused for long enough to lose their volumes."""
    return [session for session in sessions if unused_for(home, session, VOLUME_DAYS * DAY)]


def unused_for(home: Home, session: str, seconds: float) -> bool:
    """Says whether a session's log has not grown for `seconds`. False if there is no such session."""
    with contextlib.suppress(OSError):
        return time.time() - home.log(session).stat().st_mtime >= seconds
    return False


async def expire(home: Home, engine: VolumeAdmin, session: str) -> bool:
    """Removes a stale session's volumes, and says whether it did. One that is in use, or has just been, is left."""
    with contextlib.suppress(InUse, FileNotFoundError), writing(home, session, wait=0):
        if stale(home, [session]):
            await engine.remove(session)
            return True
    return False


async def _expire_quietly(home: Home, engine: VolumeAdmin, session: str) -> None:
    with contextlib.suppress(Exception):  # one volume that won't go must not keep the rest
        await expire(home, engine, session)


def _due(home: Home) -> bool:
    with contextlib.suppress(OSError):
        return abs(time.time() - (home.folder / "expiry.stamp").stat().st_mtime) >= DAY  # clocks get set back
    return True
