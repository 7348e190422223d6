"""One running container, and everything that its guest can be asked."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self, TypeVar

from agent_box.sandbox import answers, boot, environment
from agent_box.sandbox.channel import Channel, Stream
from agent_box.sandbox.engine import (
    FOREIGN,
    HOME,
    OUTPUTS,
    WORKSPACE,
    Caps,
    ContainerSpec,
    Engine,
    ImageSpec,
    Progress,
    SidecarSpec,
    without_alias,
)
from agent_box.sandbox.errors import GuestError, MissingPrograms, SandboxDied, SandboxError
from agent_box.sandbox.guest import frames
from agent_box.sandbox.watchdog import Watchdog

A = TypeVar("A")
File = tuple[str, str, Iterable[bytes]]  # path, one of frames.KINDS, content

# Written last when a workspace is filled. Without it, files that are absent were lost, not deleted.
FILLED = ".git/agent-box-filled"
SET_UP = f"{HOME}/.agent-box-set-up"  # written when set-up has finished
MAX_DIFF_BYTES = 4 << 20
_START_SECONDS = 60
_ANSWER_SECONDS = 300
_KILL_SECONDS = 30
_PROBE_SECONDS = 4


@dataclass(frozen=True)
class Capture:
    """Where an output goes if it is longer than `keep` bytes, and the size at which its command is stopped."""

    path: str = f"{OUTPUTS}/output.txt"
    keep: int = 32_000
    cap: int = 1 << 30
    eager: bool = False  # whether the file is made at once, however short the output


@dataclass(frozen=True)
class Options:
    """What a container is started with, besides its image."""

    caps: Caps = field(default_factory=Caps)
    read_only: bool = False
    env: Mapping[str, str] = field(default_factory=dict)
    has_set_up: bool = False  # if so, the image's caches are moved to the home folder, and `export` is to come
    aliases: tuple[str, ...] = ()  # of the workspace
    host_names: tuple[str, ...] = ()  # further names for its loopback
    sidecars: tuple[SidecarSpec, ...] = ()  # that are to come
    fills_base: bool = False


@dataclass(frozen=True)
class Tracking:
    """Which files belong in a checkpoint."""

    ignore: Mapping[str, str]  # gitignore text by folder
    ignore_case: bool
    guarded: Sequence[str]  # gitignore patterns for paths that are watched even if ignored
    limits: Mapping[str, int]  # "files", "bytes" and "file_bytes"
    forced: Sequence[str] = ()  # files that count even if ignored
    inherits_work: bool = False  # whether what differs is the work of a command under an earlier guest


class Container:
    """A running container, with a method for each operation of its guest.

    Methods raise `GuestError` if the guest refuses, and `SandboxDied` if the container is gone.
    """

    hello: answers.Hello

    def __init__(self, channel: Channel, image: str, options: Options) -> None:
        self._channel = channel
        self.image = image
        self.options = options
        self._report_lost = False
        self._unchanged_at: answers.Head | None = None  # set if the last operation was a command that changed no file

    @classmethod
    async def start(cls, engine: Engine, session: str, image: str, options: Options) -> Self:
        """Starts a container on the session's volumes, and greets its guest."""
        spec = ContainerSpec(
            session,
            image,
            boot.COMMAND,
            options.caps,
            read_only=options.read_only,
            aliases=options.aliases,
            host_names=options.host_names,
            sidecars=options.sidecars,
            fills_base=options.fills_base,
        )
        connection = await engine.start(spec)
        self = cls(Channel(connection), image, options)
        try:
            await connection.write(boot.guest_code())
            await self._greet(options)
        except BaseException as error:
            await self.close()
            if not isinstance(error, SandboxDied | GuestError):
                raise
            if boot.UNFIT in connection.stderr:
                raise MissingPrograms(f"The image {image} lacks a full Python 3.8 or later.") from None
            if FOREIGN in connection.stderr:
                raise MissingPrograms(f"The image {image} is for a platform that this engine can't run.") from None
            raise SandboxError(f"A container of {image} did not start. {error} Try `agent-box doctor`.") from None
        if self.hello.missing:
            await self.close()
            raise MissingPrograms(f"The image {image} lacks {', '.join(self.hello.missing)}.")
        return self

    @property
    def death(self) -> SandboxDied | None:
        """Why the container is gone; None while it runs."""
        return self._channel.death

    async def close(self) -> None:
        """Ends the container."""
        await self._channel.close()

    def stream(self, operation: str, /, **arguments: object) -> contextlib.AbstractAsyncContextManager[Stream]:
        """Opens an operation with no time limit. Leaving the block cancels it."""
        return self._open(operation, None, **arguments)

    def abandon(self, reason: str) -> SandboxDied:
        """Gives the container up, for a fault of its guest's."""
        return self._channel.fail(reason)

    async def probe(self) -> None:
        """Gives the container up unless its guest answers within a few seconds."""
        with contextlib.suppress(GuestError, SandboxDied):
            async with self._open("head", _PROBE_SECONDS) as stream:
                await stream.result()

    async def run(
        self,
        command: str,
        timeout: float | None,
        capture: Capture,
        *,
        env: Mapping[str, str] | None = None,
        on_output: Callable[[bytes], None] | None = None,
        follow: bool = False,
        on_start: Callable[[], None] | None = None,
        stdout: Capture | None = None,
        keyboard: asyncio.Queue[bytes] | None = None,
    ) -> answers.Finished:
        """Runs a line of bash. With `stdout`, that stream is also captured by itself.

        `on_output` is shown the end of the output so far, a few times a second; with `follow`, all of it in turn.
        `on_start` needs an eager capture, and excludes `on_output`. With a `keyboard` it has a terminal, on which all
        that is put there is typed.
        """
        live = ""
        if on_output:
            live = "all" if follow else "tail"
        arguments = {"command": command, "timeout": timeout, "capture": vars(capture), "env": dict(env or {})}
        if stdout:
            arguments["stdout"] = vars(stdout)
        if keyboard:
            arguments["tty"] = True
        async with (
            self._open("run", timeout and timeout + _KILL_SECONDS, live=live, **arguments) as stream,
            _typing(stream, keyboard),
        ):
            async for tail in stream:
                if on_output:
                    on_output(tail)
            if on_start and not isinstance(stream.outcome, Exception):
                on_start()
            done = await self._answer(stream, answers.Finished)
            if not on_start and (head := (await stream.result()).get("unchanged_at")):
                with contextlib.suppress(ValueError):
                    self._unchanged_at = answers.parse(answers.Head, head)
            return done

    async def execute(
        self,
        command: str | list[str],
        input: bytes | None,
        cwd: str,
        env: Mapping[str, str],
        timeout: float | None,
        limit: int,
    ) -> tuple[answers.Executed, bytes, bytes]:
        """Runs a program with input. Returns how it ended, and the last `limit` bytes of each of its two streams."""
        arguments = {"command": command, "has_input": bool(input), "cwd": cwd, "env": dict(env), "limit": limit}
        async with self._open("execute", timeout and timeout + _ANSWER_SECONDS, timeout=timeout, **arguments) as stream:
            if input:
                await stream.send(input)
                await stream.end()
            data = await self._gather(stream, 2 * limit)
            ended = await self._answer(stream, answers.Executed)
        return ended, data[: ended.stdout_bytes], data[ended.stdout_bytes :]

    async def load(self, path: str, limit: int) -> bytes:
        """Returns a file's bytes. One of more than `limit` is refused."""
        async with self._open("load", _ANSWER_SECONDS, path=path, limit=limit) as stream:
            data = await self._gather(stream, limit)
            await stream.result()
        return data

    async def save(self, path: str, content: bytes) -> None:
        """Makes or replaces a file."""
        async with self._open("save", _ANSWER_SECONDS, path=path) as stream:
            await stream.send(content)
            await stream.end()
            await stream.result()

    async def read(self, path: str, offset: int, limit: int, column: int, budget: int) -> answers.Page:
        """Returns a page of a file's numbered lines, in at most `budget` bytes."""
        arguments = {"path": path, "offset": offset, "limit": limit, "column": column, "budget": budget}
        return await self._ask("read", answers.Page, **arguments)

    async def resolve(self, path: str) -> str:
        """Returns the absolute path that `path` leads to, with links and the workspace's aliases followed."""
        return without_alias((await self._ask("resolve", answers.Resolved, path=path)).path, self.options.aliases)

    async def write(self, path: str, content: bytes) -> answers.Written:
        """Makes or replaces a file for the model, with any missing folders. A file that exists keeps its form."""
        async with self._open("write", _ANSWER_SECONDS, path=path, preview=False) as stream:
            await stream.send(content)
            await stream.end()
            return await self._answer(stream, answers.Written)

    async def preview_write(self, path: str, content: bytes) -> str:
        """Returns the diff that `write` would make."""
        async with self._open("write", _ANSWER_SECONDS, path=path, preview=True) as stream:
            await stream.send(content)
            await stream.end()
            return await _diff(stream)

    async def edit(self, path: str, old: str, new: str, replace_all: bool) -> answers.Edited:
        """Replaces text in a file."""
        arguments = {"path": path, "old": old, "new": new, "replace_all": replace_all}
        return await self._ask("edit", answers.Edited, preview=False, **arguments)

    async def preview_edit(self, path: str, old: str, new: str, replace_all: bool) -> str:
        """Returns the diff that `edit` would make."""
        arguments = {"path": path, "old": old, "new": new, "replace_all": replace_all}
        async with self._open("edit", _ANSWER_SECONDS, preview=True, **arguments) as stream:
            return await _diff(stream)

    async def grep(
        self,
        pattern: str,
        path: str,
        glob: str | None,
        ignore_case: bool,
        capture: Capture,
        skip: Sequence[str] = (),
        *,
        context: int = 0,
        files_only: bool = False,
        limit: int | None = None,
    ) -> answers.Finished:
        """Searches files for a regular expression, but for those that the gitignore patterns of `skip` cover."""
        arguments = {"pattern": pattern, "path": path, "glob": glob, "ignore_case": ignore_case, "skip": list(skip)}
        shown = {"context": context, "files_only": files_only, "limit": limit}
        return await self._ask("grep", answers.Finished, capture=vars(capture), **arguments, **shown)

    async def glob(self, pattern: str, path: str, capture: Capture) -> answers.Finished:
        """Lists the files whose names match."""
        return await self._ask("glob", answers.Finished, pattern=pattern, path=path, capture=vars(capture))

    async def read_since(self, path: str, offset: int, keep: int) -> answers.Output:
        """Returns what a file has after `offset`, with at most `keep` bytes of each end."""
        return await self._ask("read_since", answers.Output, path=path, offset=offset, keep=keep)

    async def await_text(self, path: str, offset: int, pattern: str) -> None:
        """Waits, however long, until a file's text after `offset` matches a regular expression."""
        async with self._open("await_text", None, path=path, offset=offset, pattern=pattern) as stream:
            await stream.result()

    async def await_port(self, ports: Sequence[int]) -> None:
        """Waits, however long, until one of the ports listens."""
        async with self._open("await_port", None, ports=ports) as stream:
            await stream.result()

    async def track(self, tracking: Tracking, files: Mapping[str, tuple[str, str, int]] | None) -> None:
        """Says which files `changes` reports and, with `files`, what to compare them with."""
        await self._ask("track", answers.Done, files=files, **vars(tracking))

    async def note_products(self) -> None:
        """Says that the ignored files reported so far are set-up's, which no change of the rules brings in."""
        await self._ask("note_products", answers.Done)

    async def put(self, files: Iterable[File], *, tracked: bool = True, unused: bool = False) -> None:
        """Writes and deletes files in the workspace. `changes` won't report these back.

        `unused` says that the workspace was empty, and has had only such puts since.
        """
        async with self._open("put", None, tracked=tracked, unused=unused) as stream:
            for payload in frames.pack_files(files):
                await stream.send(payload)
            await stream.end()
            await stream.result()

    async def changes(
        self, take: Callable[[str, str, bytes, bool], None], *, scan: bool, after_command: bool = False
    ) -> answers.Head:
        """Gives `take` each piece of each changed file. It raises ValueError for one that can't be right.

        `after_command` says that `run` has just returned. If its answer said that nothing had changed, that spares a
        round trip. If this fails or is cancelled, the next call reports the same files again.
        """
        head = self._unchanged_at
        self._unchanged_at = None
        if after_command and head and not (scan or self._report_lost or self.death):
            return head
        again = self._report_lost
        self._report_lost = True
        async with self._open("changes", _ANSWER_SECONDS, scan=scan, again=again) as stream:
            try:
                async for payload in stream:
                    for piece in frames.unpack_pieces(payload):
                        take(*piece)
            except ValueError as error:
                raise self._channel.fail(f"its guest broke the protocol ({error})") from None
            head = await self._answer(stream, answers.Head)
        self._report_lost = False
        return head

    async def export(self, values: Mapping[str, Sequence[str]]) -> None:
        """Gives all later commands the variables that were captured from set-up's profile."""
        await self._ask("export", answers.Done, values=values)

    async def find_strays(self, seconds: float) -> list[str]:
        """Lists the folders outside the volumes and /tmp that were written in during the last `seconds`."""
        return (await self._ask("find_strays", answers.Paths, since=seconds)).paths

    async def scrub(self, secrets: Sequence[str]) -> list[str]:
        """Deletes each file in the workspace and the home folder that holds one of `secrets`, and names them."""
        async with self._open("scrub", None, secrets=secrets) as stream:
            return (await self._answer(stream, answers.Paths)).paths

    async def pack(self, changed: Sequence[str], take: Callable[[bytes], None]) -> None:
        """Gives `take` an archive of the home folder, and of the workspace's files that are untracked or `changed`."""
        async with self._open("pack", None, changed=changed) as stream:
            async for data in stream:
                take(data)
            await stream.result()

    async def unpack(self, changed: Sequence[str], archive: Iterable[bytes]) -> None:
        """Restores an archive that `pack` made."""
        async with self._open("unpack", None, changed=changed) as stream:
            for data in archive:
                await stream.send(data)
            await stream.end()
            await stream.result()

    async def seal_base(self) -> None:
        """Saves the guest's index in the base that it has filled, and waits until all of that is on the disk."""
        async with self._open("seal_base", None) as stream:
            await stream.result()

    async def take_base(self) -> None:
        """Loads the index from the base of a new overlay. Raises `GuestError` if the overlay does not work."""
        await self._ask("take_base", answers.Done)

    async def head(self) -> answers.Head:
        """Returns where git's HEAD points, as `changes` also does."""
        return await self._ask("head", answers.Head)

    async def _greet(self, options: Options) -> None:
        env = environment.variables(options.read_only, options.env)
        markers = {"filled": f"{WORKSPACE}/{FILLED}", "set_up": SET_UP}
        arguments: dict[str, object] = {"env": env, "home_files": environment.HOME_FILES, "markers": markers}
        arguments |= {"has_set_up": options.has_set_up, "aliases": options.aliases}
        async with self._open("hello", _START_SECONDS, **arguments) as stream:
            self.hello = await self._answer(stream, answers.Hello)

    async def _ask(self, operation: str, shape: type[A], /, **arguments: object) -> A:
        async with self._open(operation, _ANSWER_SECONDS, **arguments) as stream:
            return await self._answer(stream, shape)

    async def _gather(self, stream: Stream, limit: int) -> bytes:
        gathered = bytearray()
        async for data in stream:
            gathered += data
            if len(gathered) > limit:
                raise self._channel.fail("its guest sent more than was asked for")
        return bytes(gathered)

    async def _answer(self, stream: Stream, shape: type[A]) -> A:
        try:
            return answers.parse(shape, await stream.result())
        except ValueError:
            raise self._channel.fail("its guest gave a malformed answer") from None

    @contextlib.asynccontextmanager
    async def _open(self, operation: str, seconds: float | None, /, **arguments: object) -> AsyncIterator[Stream]:
        self._unchanged_at = None
        watchdog = Watchdog(seconds, lambda: self._channel.fail("its guest stopped answering")) if seconds else None
        try:
            async with self._channel.open(operation, **arguments) as stream:
                yield stream
        finally:
            if watchdog:
                watchdog.cancel()


async def launch(
    engine: Engine, session: str, spec: ImageSpec, options: Options, progress: Progress, image: str | None = None
) -> Container:
    """Starts a container, and adds to its image whatever turns out to be missing.

    Trying the image as it is takes less time than asking what it holds.
    """
    try:
        return await Container.start(engine, session, image or await engine.image(spec, progress), options)
    except MissingPrograms:
        return await Container.start(engine, session, await engine.image(spec, progress, complete=True), options)


@contextlib.asynccontextmanager
async def _typing(stream: Stream, keyboard: asyncio.Queue[bytes] | None) -> AsyncIterator[None]:
    """Sends a terminal all that is put on its keyboard, while the block runs."""

    async def type_all(keyboard: asyncio.Queue[bytes]) -> None:
        with contextlib.suppress(GuestError, SandboxDied):  # which the command's own answer tells of
            while True:
                await stream.send(frames.INPUT + await keyboard.get())

    task = asyncio.create_task(type_all(keyboard)) if keyboard else None
    try:
        yield
    finally:
        if task:
            task.cancel()


async def _diff(stream: Stream) -> str:
    diff = bytearray()
    async for data in stream:
        diff += data
        if len(diff) > MAX_DIFF_BYTES:
            raise GuestError(f"The change is over {MAX_DIFF_BYTES >> 20} MiB, too large to review. Make it in parts.")
    await stream.result()
    return diff.decode(errors="replace")
