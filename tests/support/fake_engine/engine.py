"""The fake's containers and volumes."""

from agent_box.sandbox.engine import Volumes
from agent_box.sandbox.errors import SandboxError
from tests.support.fake_engine.connection import FakeConnection
from tests.support.fake_engine.disk import Disk
from tests.support.fake_engine.guest import Guest


class FakeEngine:
    """Implements `Engine`. One instance may serve many sessions and event loops, as a daemon does."""

    def __init__(self):
        self.started = 0  # containers
        self.faults = []  # what it was asked for and could not imitate
        self.reachable = True
        self.on_sleep = lambda: None  # called when a command reaches `sleep`, for a test to act in mid-command
        self._volumes = {}  # each session's files
        self._containers = []  # each with its session

    @property
    def running(self):
        """The sessions of the containers that are alive."""
        return [session for session, connection in self._containers if connection.alive]

    def kill(self):
        """Ends the one container that is alive. Any thread may call this."""
        (connection,) = [connection for _, connection in self._containers if connection.alive]
        connection.kill()

    def write(self, path, data):
        """Writes a file in the one container that is alive, as a job would."""
        (session,) = self.running
        Disk(self._volumes[session], read_only=False).write(path, data)

    def lose_volumes(self):
        """Has the next container of every session start on empty volumes."""
        self._volumes.clear()

    async def image(self, spec, progress, *, complete=False):
        self._require_reachable()
        return spec.base or "fake"

    async def image_id(self, image):
        self._require_reachable()
        return f"id-of-{image}"

    async def start(self, spec):
        self._require_reachable()
        disk = Disk(self._volumes.setdefault(spec.session, {}), read_only=spec.read_only)
        connection = FakeConnection(Guest(disk, lambda: self.on_sleep()).operations, self.faults)
        self._containers.append((spec.session, connection))
        self.started += 1
        return connection

    async def remove(self, session, *, keep_data=False):
        self._require_reachable()
        for owner, connection in self._containers:
            if owner == session:
                await connection.close()
        self._volumes.pop(session, None)

    async def volumes(self, *, sizes=False):
        self._require_reachable()
        return {session: Volumes(mounted=session in self.running) for session in self._volumes}

    async def overlays(self):
        return None

    async def describe(self):
        return "A fake engine, in memory"

    async def aclose(self):
        """Keeps the volumes, for the next session."""

    def _require_reachable(self):
        if not self.reachable:
            raise SandboxError("The fake engine can't be reached.")
