"""`Sandbox` as Inspect's sandbox provider `agent-box`. Only Inspect imports this, through an entry point."""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentConfigType,
    SandboxEnvironmentLimits,
    SandboxTimeoutError,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)

from agent_box.runner.api.sandbox import Sandbox
from agent_box.runner.util.errors import UsageError
from agent_box.sandbox.engine import UID, USER
from agent_box.sandbox.errors import SandboxError


@sandboxenv(name="agent-box")
class AgentBoxEnvironment(SandboxEnvironment):
    """An Inspect sandbox environment that runs each sample in a `Sandbox` of its own."""

    def __init__(self, box: Sandbox, cleanup: contextlib.AsyncExitStack) -> None:
        super().__init__()
        self._box = box
        self._cleanup = cleanup

    @classmethod
    def default_concurrency(cls) -> int:
        """Returns how many sandboxes Inspect runs at once by default: two for each core."""
        return 2 * (os.cpu_count() or 1)

    @classmethod
    async def sample_init(
        cls, task_name: str, config: SandboxEnvironmentConfigType | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        """Opens a sample's sandbox. `config` is the name of an image, or None."""
        if not isinstance(config, str | None):
            raise UsageError("The agent-box sandbox takes an image's name as its config; write one such as node:22.")
        cleanup = contextlib.AsyncExitStack()
        return {"default": cls(await cleanup.enter_async_context(Sandbox.open(config)), cleanup)}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: SandboxEnvironmentConfigType | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        """Closes a sample's sandboxes."""
        for environment in environments.values():
            await environment.as_type(cls)._cleanup.aclose()

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        """Runs a command. One that can't start gives exit code 126 or 127, unless permission was denied."""
        limit = SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE
        try:
            with _call_as(user):
                ran = await self._box.run(cmd, input=input, cwd=cwd, env=env, timeout=timeout or None, limit=limit)
        except PermissionError:
            raise
        except OSError as error:  # to Inspect, any other command that can't start is one that failed
            return ExecResult(False, 127 if error.errno == errno.ENOENT else 126, "", f"{error.strerror}\n")
        if ran.timed_out:
            message = f"The command timed out after {timeout} seconds."
            raise SandboxTimeoutError(message, ran.stdout + ran.stderr, reason="command")
        return ExecResult(ran.exit_code == 0, ran.exit_code, ran.stdout, ran.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        """Writes a file in the sandbox."""
        with _call_as(user):
            await self._box.write(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...

    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...

    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        """Reads a file from the sandbox, within Inspect's limit of size."""
        try:
            with _call_as(user):
                content = await self._box.read(file, limit=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            raise
        return content.decode() if text else content


@contextlib.contextmanager
def _call_as(user: str | None) -> Iterator[None]:
    if user not in (None, USER, str(UID)):
        raise SandboxUserUnsupportedError(f"The agent-box sandbox has only the user {USER}, not {user}; omit `user`.")
    try:
        yield
    except SandboxError as error:
        raise SandboxUnavailableError(str(error)) from error
