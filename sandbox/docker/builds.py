"""One build: its context, its output, and the choice of builder. Everything here blocks."""

import hashlib
import io
import logging
import os
import re
import stat
import tarfile
import tempfile
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from typing import IO

from agent_box.sandbox.docker import buildkit
from agent_box.sandbox.docker.client import Client, Json
from agent_box.sandbox.docker.refusal import Refusal
from agent_box.sandbox.engine import Build, ContextFile
from agent_box.sandbox.errors import SandboxError

_logger = logging.getLogger(__name__)

LABEL = "agent-box.image"
RECIPE = ".agent-box.Dockerfile"
IMAGE_ID = re.compile(r"sha256:[0-9a-f]+")
ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def fingerprint(build: Build) -> str:
    """Returns a digest of the Dockerfile, arguments, files and target of a build."""
    files = [(file.path, file.mode, hashlib.sha256(file.data).hexdigest()) for file in build.files]
    target = [build.target] if build.target else []  # without one, images that were built earlier keep their tags
    return hashlib.sha256(ascii((build.dockerfile, build.arguments, files, *target)).encode()).hexdigest()


def run(client: Client, build: Build, tag: str, platform: str) -> Generator[str]:
    """Builds an image, and yields each line of output. Raises `Refusal` if it fails, and stops it if closed.

    With no `platform`, it is built for the engine's own.
    """
    labels = {LABEL: tag.partition(":")[0].removeprefix("agent-box-")}
    command = _buildkit_command(client, build)
    builder = "BuildKit" if command else "the classic builder"
    _logger.debug("building %s from %s and %d files, with %s", tag, build.name, len(build.files), builder)
    with ExitStack() as stack:
        if command:
            options = {"tag": tag, "platform": platform, "target": build.target}
            command += [f"--{name}={value}" for name, value in options.items() if value]
            command += [f"--label={key}={value}" for key, value in labels.items()]
            command += [f"--build-arg={key}={value}" for key, value in build.arguments]
            events = buildkit.events(command, build)
        else:
            context = stack.enter_context(tempfile.TemporaryFile())
            _pack(build, context)
            events = client.build(context, RECIPE, tag, dict(build.arguments), labels, platform, build.target)
        yield from _lines(stack.enter_context(closing(events)))


def printed(lines: Iterator[str]) -> Iterator[str]:
    """Yields what a build's commands printed, without the builder's own lines, which quote them in full."""
    with_buildkit = False
    for line in lines:
        with_buildkit = with_buildkit or bool(re.match(r"#\d+ ", line))
        if output := re.match(r"#\d+ \d+\.\d+ (.*)" if with_buildkit else r"(?!Step |STEP )(.*)", line):
            yield output[1]


def raise_if_error(event: Json) -> None:
    """Raises `Refusal` if an event of a build or a pull says that it failed. Newer engines may leave `error` out."""
    if "errorDetail" in event or "error" in event:
        raise Refusal(0, (event.get("errorDetail") or {}).get("message") or event.get("error") or "no reason given")


def strip_escapes(text: str) -> str:
    """Removes terminal escapes, control characters and outer spaces from a line."""
    return ESCAPES.sub("", text).strip()


def _pack(build: Build, context: IO[bytes]) -> None:
    # Listed so, these two are kept out of `COPY . .`.
    own = {RECIPE: build.dockerfile, ".dockerignore": f"{RECIPE}\n.dockerignore\n".encode()}
    files = [file for file in build.files if file.path not in own]
    with tarfile.open(fileobj=context, mode="w") as tar:
        for folder in sorted({each for file in files for each in _folders(file.path)}):
            member = tarfile.TarInfo(folder)
            member.type = tarfile.DIRTYPE
            member.mode = 0o755
            tar.addfile(member)
        for file in (*files, *(ContextFile(path, 0o644, data) for path, data in own.items())):
            member = tarfile.TarInfo(file.path)
            member.mode = stat.S_IMODE(file.mode)
            if stat.S_ISLNK(file.mode):
                member.type = tarfile.SYMTYPE
                member.linkname = os.fsdecode(file.data)
            else:
                member.size = len(file.data)
            tar.addfile(member, io.BytesIO(file.data))
    context.seek(0)


def _folders(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def _buildkit_command(client: Client, build: Build) -> list[str] | None:
    """Returns the command for BuildKit, which is used wherever it can be; None for the classic builder."""
    if not build.buildkit:
        by_id = any(IMAGE_ID.fullmatch(value) for _, value in build.arguments)  # which BuildKit can't start from
        declined = os.environ.get("DOCKER_BUILDKIT") == "0"
        return None if client.is_podman or declined or by_id else buildkit.command(needed=False)
    if command := buildkit.command(needed=True):
        return command
    raise SandboxError(
        f"{build.name} uses {build.buildkit}, which needs BuildKit; install the docker command with its buildx plugin, "
        "or build the image yourself and pass it with --image."
    )


def _lines(events: Iterator[Json]) -> Iterator[str]:
    partial = ""
    for event in events:
        *lines, partial = (partial + event.get("stream", "\n")).split("\n")
        for line in lines:
            text = strip_escapes(line.rstrip().rpartition("\r")[2])
            if text and not text.startswith(("--->", "--> ", "Removing intermediate")):
                yield text
        raise_if_error(event)
