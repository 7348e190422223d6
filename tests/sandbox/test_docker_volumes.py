"""Sessions that share an engine."""

from agent_box.sandbox.engine import Caps, ContainerSpec
from tests.support.docker_engine import drive


def test_removal_spares_other_sessions_and_other_homes(image, tmp_path):
    async def scenario(engine):
        other = type(engine)(tmp_path / "other")
        sessions = [(engine, "a"), (engine, "b"), (other, "a")]
        try:
            started = [await each.start(ContainerSpec(name, image, ["cat"], Caps())) for each, name in sessions]
            await engine.remove("a")
            assert (list(await engine.volumes()), list(await other.volumes())) == (["b"], ["a"])
            for connection in started[1:]:
                await connection.write(b"alive")
                assert await connection.read() == b"alive"
        finally:
            for each, name in sessions:
                await each.remove(name)
            await other.aclose()

    drive(tmp_path, scenario)
