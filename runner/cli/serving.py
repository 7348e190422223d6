"""`mcp` and `launch`: from flags to a session that another agent works in."""

import asyncio
import contextlib
import io
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import replace

from agent_box.runner.api.parts import Hooks
from agent_box.runner.api.session import Session
from agent_box.runner.cli.driver import exit_code, on_signals
from agent_box.runner.cli.flags import RunFlags
from agent_box.runner.cli.running import settings_from
from agent_box.runner.integrations.launch.launcher import Launcher
from agent_box.runner.integrations.mcp_server.server import ToolServer
from agent_box.runner.log.session_log import Subscriber
from agent_box.runner.model.supplied import OutsideModel
from agent_box.runner.ui.plain import PlainProgress
from agent_box.runner.ui.yes_no import can_ask, confirm
from agent_box.runner.util.safe_text import emit
from agent_box.sandbox.errors import SandboxError

_PATIENCE_SECONDS = 2  # of `initialize`, for the working tree to be read
_INSTRUCTIONS_CUT_AT = 2000  # characters: Claude Code, for one, shows its model no more of a server's


def run_mcp(flags: RunFlags, resume: str | None) -> int:
    """Serves a session on standard input and output until the client leaves, and returns the exit code."""
    wire = os.dup(1)
    os.dup2(2, 1)  # so that nothing else can write among the messages
    server = ToolServer()
    progress = PlainProgress(sys.stderr, quiet=True)  # a client may never read it, and a full pipe would stop us
    session = _open(flags, resume, server, progress)
    emit(f"Session {session.id} serves {session.repo} to an MCP client on standard input and output.", sys.stderr)

    async def serve() -> None:
        async with session.outside_agent() as agent:
            instructions = await agent.instructions(patience=_PATIENCE_SECONDS, cut_at=_INSTRUCTIONS_CUT_AT)
            await server.serve(agent, 0, wire, instructions)

    async def main() -> int:
        task = asyncio.create_task(serve())
        received: list[int] = []

        def stop(number: int) -> None:
            if number in received:  # only the same one, since clients try one signal after another in no time
                os._exit(128 + number)
            if not received:
                task.cancel()
            received.append(number)

        with on_signals(stop):
            async with _closing(session, progress, fresh=not resume):
                with contextlib.suppress(asyncio.CancelledError):
                    await task
        return exit_code(session.result(), received[0] if received else None)

    return asyncio.run(main())


def run_launch(name: str, arguments: Sequence[str], flags: RunFlags, resume: str | None) -> int:
    """Runs the user's agent on a session, and returns its exit code."""
    launcher = Launcher(name, arguments)
    server = ToolServer()
    screen = _Stderr()
    progress = PlainProgress(screen, quiet=True)
    session = _open(flags, resume, server, progress, confirm if can_ask() else None)

    async def work() -> int:
        async with session.outside_agent() as agent, launcher.confined(session.repo) as run:
            if failure := await agent.started():
                raise SandboxError(failure)
            screen.held = io.StringIO()
            try:
                return await run(agent, server)
            finally:
                screen.release()

    async def main() -> int:
        task = asyncio.create_task(work())
        received: list[int] = []

        def stop(number: int) -> None:
            if launcher.pass_on(number):
                return
            if received:
                os._exit(128 + number)
            received.append(number)
            task.cancel()

        with on_signals(stop, outlives_sigint=True):
            async with _closing(session, progress, fresh=not resume):
                try:
                    code = await task
                except asyncio.CancelledError:
                    return 128 + (received[0] if received else signal.SIGINT)
        result = session.result()
        return code or (0 if result.status == "interrupted" else exit_code(result, None))

    return asyncio.run(main())


class _Stderr(io.StringIO):
    """Standard error, whose text can be held back while another program has the screen."""

    held: io.StringIO | None = None

    def write(self, text: str) -> int:
        return (self.held or sys.stderr).write(text)

    def release(self) -> None:
        """Writes what was held back."""
        if self.held:
            sys.stderr.write(self.held.getvalue())
            self.held = None


def _open(
    flags: RunFlags,
    resume: str | None,
    server: ToolServer,
    progress: Subscriber,
    confirm: Callable[[str], bool] | None = None,
) -> Session:
    settings = settings_from(flags, conversing=True)
    subscribers: list[Subscriber] = [server.progress, progress]
    hooks = Hooks(model=OutsideModel(), approver=server.approver, subscribers=subscribers, confirm=confirm)
    if resume:
        return Session.resume(resume, settings, hooks)
    return Session.create(replace(settings, changes=settings.changes or ("branch" if flags.branch else "live")), hooks)


@contextlib.asynccontextmanager
async def _closing(session: Session, progress: PlainProgress, *, fresh: bool) -> AsyncIterator[None]:
    """Closes the session after the block, and sums it up.

    A `fresh` one in which nothing happened is removed: clients start their servers unasked, and it would be `last`.
    """
    try:
        yield
    finally:
        unused = fresh and session.is_unused
        await session.close(remove=unused)
        if not unused:
            progress.ending(session.result())
