"""One build: its context, its output, and the two builders. Everything here blocks."""

import hashlib
import io
import logging
import os
import re
import shutil
import stat
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import IO

from agent_box.sandbox.docker.client import Client, Json
from agent_box.sandbox.docker.refusal import Refusal
from agent_box.sandbox.engine import Build, ContextFile
from agent_box.sandbox.errors import SandboxError

_logger = logging.getLogger(__name__)

LABEL = "agent-box.image"
RECIPE = ".agent-box.Dockerfile"
ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def fingerprint(build: Build) -> str:
    """Returns a digest of the Dockerfile, arguments, files and target of a build."""
    files = [(file.path, file.mode, hashlib.sha256(file.data).hexdigest()) for file in build.files]
    target = [build.target] if build.target else []  # without one, images that were built earlier keep their tags
    return hashlib.sha256(ascii((build.dockerfile, build.arguments, files, *target)).encode()).hexdigest()


def run(client: Client, build: Build, tag: str) -> Generator[str]:
    """Builds an image, and yields each line of output. Raises `Refusal` if it fails, and stops it if closed."""
    labels = {LABEL: tag.partition(":")[0].removeprefix("agent-box-")}
    with tempfile.TemporaryFile() as context:
        _pack(build, context)
        builder = "BuildKit" if build.buildkit else "the classic builder"
        _logger.debug("building %s from %s and %d files, with %s", tag, build.name, len(build.files), builder)
        if build.buildkit:
            events = _with_buildkit(build, context, tag, labels)
        else:
            events = client.build(context, RECIPE, tag, dict(build.arguments), labels, build.target)
        with closing(events):
            yield from _lines(events)


def strip_escapes(text: str) -> str:
    """Removes terminal escapes, control characters and outer spaces from a line."""
    return ESCAPES.sub("", text).strip()


def _pack(build: Build, context: IO[bytes]) -> None:
    # Listed so, these two are kept out of `COPY . .`, except by BuildKit.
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


def _with_buildkit(build: Build, context: IO[bytes], tag: str, labels: dict[str, str]) -> Generator[Json]:
    """Builds through the docker command, since the SDK can't drive BuildKit.

    The command finds the same engine by the same settings.
    """
    command = [*_builder(build), "--progress=plain", f"--file={RECIPE}", f"--tag={tag}"]
    command += [f"--label={key}={value}" for key, value in labels.items()]
    command += [f"--build-arg={key}={value}" for key, value in build.arguments]
    command += [f"--target={build.target}"] if build.target else []
    started = time.monotonic()
    with subprocess.Popen(
        [*command, "-"],
        stdin=context,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | {"DOCKER_BUILDKIT": "1"},
        errors="replace",
    ) as process:
        try:
            yield from ({"stream": line} for line in process.stdout or ())
            code = process.wait()
            _logger.debug("BuildKit: exit code %d for %s in %.3f s", code, tag, time.monotonic() - started)
            if code:
                raise Refusal(0, f"exit code {code}")
        finally:
            process.terminate()


def _builder(build: Build) -> list[str]:
    if docker := shutil.which("docker"):
        if subprocess.run([docker, "buildx", "version"], capture_output=True).returncode == 0:
            return [docker, "buildx", "build", "--load"]
        # Before version 23, BuildKit's client was part of the command itself.
        if re.match(rb"Docker version (19|20)\.", subprocess.run([docker, "--version"], capture_output=True).stdout):
            return [docker, "build"]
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
        if "error" in event:
            raise Refusal(0, event["error"])
