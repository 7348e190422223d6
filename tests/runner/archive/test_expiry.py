import asyncio
import os

import pytest

from agent_box.runner.archive.expiry import expire_volumes
from agent_box.runner.archive.pruning import parse_age
from agent_box.runner.cli import removal
from agent_box.runner.log.stored import in_use, writing
from agent_box.runner.util.errors import UsageError
from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.errors import SandboxError
from tests.runner.archive.helpers import make
from tests.support.docker_engine import drain, drive, spec


async def give_volumes(engine, image, session):
    connection = await engine.start(spec(image, "sh", "-c", "head -c 5000 /dev/zero > /outputs/x", session=session))
    await drain(connection)
    await connection.close()


def test_only_idle_old_volumes_expire_and_once_a_day(home, image):
    old, busy, recent = make(home, days=8), make(home, days=8), make(home, days=6)

    async def scenario(engine):
        try:
            await asyncio.gather(*(give_volumes(engine, image, each) for each in (old, busy, recent)))
            with writing(home, busy):
                await expire_volumes(home, engine)
            await expire_volumes(home, engine)
            assert (await engine.volumes()).keys() == {busy, recent}
            os.utime(home.folder / "expiry.stamp", (0, 0))
            await expire_volumes(home, engine)
            assert (await engine.volumes()).keys() == {recent} and home.log(old).exists()
        finally:
            for session in (old, busy, recent):
                await engine.remove(session)

    drive(home.folder, scenario)


def test_a_cancelled_pass_keeps_the_lock_until_its_removal_ends(home, image):
    session = make(home, days=8)

    async def scenario(engine):
        await give_volumes(engine, image, session)
        task = asyncio.create_task(expire_volumes(home, engine))
        while not (task.done() or in_use(home, session)):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled() and in_use(home, session)
        while in_use(home, session):
            await asyncio.sleep(0.01)
        assert not await engine.volumes() and not (home.folder / "expiry.stamp").exists()

    drive(home.folder, scenario)


def test_without_an_engine_expiry_is_silent_and_rm_says_what_is_left(home, tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    session = make(home, days=8)
    asyncio.run(expire_volumes(home, DockerEngine(home.folder)))
    with pytest.raises(UsageError, match="no session 'typo'"):
        removal.remove([session, "typo"])
    assert home.log(session).exists()
    with pytest.raises(SandboxError, match="agent-box prune"):
        removal.remove([session, "last"])
    assert not home.session(session).exists()


def test_ages():
    assert [parse_age(text) for text in ("0", "90m", "1.5H", " 30d", "2w")] == [0, 5400, 5400, 2592000, 1209600]
    for text in ("", "30", "-1d", "d", "1y", "infd"):
        with pytest.raises(UsageError, match="such as 30d"):
            parse_age(text)
