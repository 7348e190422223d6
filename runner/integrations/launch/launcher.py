"""Runs a confined agent, and serves it a session's tools while it does."""

import asyncio
import contextlib
import hashlib
import os
import signal
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

from agent_box.runner.api.outside import OutsideAgent
from agent_box.runner.integrations.launch import relay
from agent_box.runner.integrations.launch.claude import Claude
from agent_box.runner.integrations.launch.codex import Codex
from agent_box.runner.integrations.launch.program import Program
from agent_box.runner.integrations.mcp_server.server import ToolServer
from agent_box.runner.util.aio import in_background, in_thread
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home

_PROGRAMS: dict[str, Callable[[Sequence[str]], Program]] = {"claude": Claude, "codex": Codex}


class Launcher:
    """Starts one of the user's agents."""

    def __init__(self, name: str, arguments: Sequence[str]) -> None:
        """Raises `UsageError` if it is not installed, or if an argument would undo its confinement."""
        self._program = _PROGRAMS[name](arguments)
        self._process: asyncio.subprocess.Process | None = None

    @contextlib.asynccontextmanager
    async def confined(self, repo: Path) -> AsyncIterator[Callable[[OutsideAgent, ToolServer], Awaitable[int]]]:
        """Yields a function that runs the agent and returns its exit code. Raises `UsageError` if that is not safe."""
        folder = self._folder_for(repo)
        with tempfile.TemporaryDirectory(prefix="agent-box-") as scratch:  # which only this user can enter
            await in_thread(self._program.prepare, folder, Path(scratch))
            yield partial(self._run, folder, Path(scratch))

    def pass_on(self, number: int) -> bool:
        """Leaves a signal to the agent, and says whether it is running. A Ctrl-C has reached it already."""
        if not self._process or self._process.returncode is not None:
            return False
        if number != signal.SIGINT or not _is_in_foreground():
            with contextlib.suppress(ProcessLookupError):
                self._process.send_signal(number)
        return True

    def _folder_for(self, repo: Path) -> Path:
        """Returns the folder that the agent starts in: the same each time, since it keeps its conversations by that."""
        program = self._program
        home = Home.find()
        name = f"{repo.name[:40]}-{hashlib.sha256(os.fsencode(repo)).hexdigest()[:8]}"
        places = {
            f"{program.title}'s program": program.path,
            f"{program.title}'s settings": program.settings_folder,
            "agent-box's state folder": home.folder,
            "the folder for temporary files": Path(tempfile.gettempdir()),
        }
        for what, path in places.items():
            if path.is_relative_to(repo) or path.resolve().is_relative_to(repo):
                raise UsageError(
                    f"The repo holds {what} ({path}), so the model could change what runs on the host; "
                    "move that out, or give --repo a folder without it."
                )
        return home.make("launch", name).resolve()

    async def _run(self, folder: Path, scratch: Path, agent: OutsideAgent, server: ToolServer) -> int:
        address = str(scratch / "mcp.sock")
        relay_command = [sys.executable, "-I", "-S", relay.__file__, address]
        command = self._program.command(folder, scratch, relay_command, await agent.instructions())
        with socket.socket(socket.AF_UNIX) as listener:
            try:
                listener.bind(address)
            except OSError as error:
                raise UsageError(f"No socket can be made in {scratch.parent} ({error}); set TMPDIR to /tmp.") from None
            listener.listen()
            listener.setblocking(False)
            async with in_background(_serve_all(listener, agent, server)):
                environment = {**os.environ, "PWD": str(folder)}
                self._process = await asyncio.create_subprocess_exec(*command, cwd=folder, env=environment)
                code = await self._process.wait()
        return 128 - code if code < 0 else code


async def _serve_all(listener: socket.socket, agent: OutsideAgent, server: ToolServer) -> None:
    """Serves each connection, since an agent may start its server again. The instructions are in its prompt."""

    async def serve(connection: socket.socket) -> None:
        with connection:
            await server.serve(agent, connection.fileno(), connection.fileno(), None)

    async with contextlib.AsyncExitStack() as connections:
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            await connections.enter_async_context(in_background(serve(connection)))


def _is_in_foreground() -> bool:
    """Whether a terminal would send its signals to this process's whole group."""
    with contextlib.suppress(OSError), open("/dev/tty", "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
