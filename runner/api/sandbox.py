"""The sandbox by itself, for programs."""

import contextlib
import errno
import math
import os
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from agent_box.sandbox.container import Container
from agent_box.sandbox.errors import GuestError, SandboxError

OUTPUT_BYTES = 10 << 20
FILE_BYTES = 100 << 20
_KILLED = 137  # as a shell reports SIGKILL


@dataclass(frozen=True)
class CommandResult:
    """How a command ended, and what it printed. Output is decoded as UTF-8, with U+FFFD for what isn't."""

    exit_code: int  # 128 + N after signal N
    stdout: str
    stderr: str
    timed_out: bool = False  # it was killed, with all that it had started
    truncated: bool = False  # a stream passed the limit, and only its end is here


class Sandbox:
    """A container to run things in. Relative paths start at /workspace, and calls may overlap.

    Every method raises `SandboxError` once the container is gone.
    """

    def __init__(self, container: Container, env: Mapping[str, str] | None = None) -> None:
        self._container = container
        self._env = dict(env or {})

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls,
        image: str | None = None,
        *,
        allow: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        memory: int | str | None = None,
        cpus: float | None = None,
        pids: int | None = None,
    ) -> AsyncIterator[Self]:
        """Starts a locked-down container with an empty workspace, and removes it when the block ends.

        It reaches only the hosts that the `net(...)` rules in `allow` name. `memory` is bytes, or a size such as "4g".
        The organisation's policy binds it too. Raises `PolicyError` for a bad value, or an image that it forbids.
        """
        from agent_box.runner.api.standalone import standalone_container, standalone_layers

        layers = standalone_layers(allow, image=image, env=dict(env or {}), memory=memory, cpus=cpus, pids=pids)
        async with standalone_container(layers) as container:
            yield cls(container)

    async def run(
        self,
        command: str | Sequence[str],
        *,
        input: str | bytes | None = None,
        cwd: str | os.PathLike[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = 120,
        limit: int = OUTPUT_BYTES,
    ) -> CommandResult:
        """Runs a line of bash, or a program with its arguments. The last `limit` bytes of each stream are kept.

        As in `subprocess`, a program or `cwd` that is missing or forbidden raises `OSError`.
        """
        words = [command] if isinstance(command, str) else [os.fspath(word) for word in command]
        folder = os.fspath(cwd or ".")
        variables = self._env | dict(env or {})
        if not words:
            raise ValueError("The command is empty; give a program and its arguments.")
        if limit <= 0 or not (timeout is None or 0 < timeout < math.inf):
            raise ValueError("`limit` and `timeout` must be above 0; for no time limit, pass timeout=None.")
        if not all(name and "=" not in name for name in variables):
            raise ValueError("A variable's name is empty or holds `=`; correct `env`.")
        _refuse_nul(*words, folder, *variables, *variables.values())
        data = input.encode() if isinstance(input, str) else input
        with _os_errors():
            ended, stdout, stderr = await self._container.execute(
                command if isinstance(command, str) else words, data, folder, variables, timeout, limit
            )
        return CommandResult(
            _KILLED if ended.exit_code is None else ended.exit_code,
            stdout.decode(errors="replace"),
            stderr.decode(errors="replace"),
            ended.timed_out,
            ended.truncated,
        )

    async def read(self, path: str | os.PathLike[str], *, limit: int = FILE_BYTES) -> bytes:
        """Returns a file's content. Raises `OSError` as `open` would, and with EFBIG past `limit` bytes."""
        name = os.fspath(path)
        _refuse_nul(name)
        with _os_errors(name):
            return await self._container.load(name, limit)

    async def write(self, path: str | os.PathLike[str], content: bytes | str) -> None:
        """Makes or replaces a regular file, and makes the folders above it. Raises `OSError` as `open` would."""
        name = os.fspath(path)
        _refuse_nul(name)
        with _os_errors(name):
            await self._container.save(name, content.encode() if isinstance(content, str) else content)


def _refuse_nul(*texts: str) -> None:
    if any("\0" in text for text in texts):
        raise ValueError("A command, path or variable has an embedded null byte; send such data as input or a file.")


@contextlib.contextmanager
def _os_errors(path: str | None = None) -> Iterator[None]:
    """Turns the guest's errors into `OSError`. They travel by name, since a Mac numbers them differently."""
    try:
        yield
    except GuestError as error:
        number = getattr(errno, error.code, None)
        if not isinstance(number, int):
            raise SandboxError(str(error)) from None
        raise (OSError(number, os.strerror(number), path) if path else OSError(number, str(error))) from None
