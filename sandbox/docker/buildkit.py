"""Builds through the docker command, since the SDK can't drive BuildKit. Everything here blocks."""

import os
import re
import shutil
import stat
import subprocess
import tempfile
from collections.abc import Generator, Sequence
from pathlib import Path

from agent_box.sandbox.docker.client import Json
from agent_box.sandbox.docker.contexts import context_name
from agent_box.sandbox.engine import Build, ContextFile
from agent_box.sandbox.errors import SandboxError


def command(*, needed: bool) -> list[str] | None:
    """Returns the command that builds with BuildKit, or None if there is none. It finds the engine as we do.

    Before version 23, BuildKit's client was part of the docker command. That one is used only if it is `needed`.
    """
    docker = shutil.which("docker")
    if not docker:
        return None
    if subprocess.run([docker, "buildx", "version"], capture_output=True).returncode == 0:
        # The engine's own builder, which is named after the context. One that the user chose may not see its images.
        return [docker, "buildx", "build", f"--builder={context_name()}", "--load"]
    version = subprocess.run([docker, "--version"], capture_output=True).stdout if needed else b""
    return [docker, "build"] if re.match(rb"Docker version (19|20)\.", version) else None


def events(argv: Sequence[str], build: Build) -> Generator[Json]:
    """Runs a build command, and yields its output as the classic builder's events. Stops it if closed."""
    with tempfile.TemporaryDirectory(prefix="agent-box-build-") as folder:
        # From a tar, BuildKit would take the Dockerfile for one of the files to copy.
        recipe, context = Path(folder, "Dockerfile"), Path(folder, "context")
        recipe.write_bytes(build.dockerfile)
        recipe.with_suffix(".dockerignore").write_text("# The files are chosen already.\n")
        _write(build.files, context)
        with subprocess.Popen(
            [*argv, "--progress=plain", f"--file={recipe}", str(context)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"DOCKER_BUILDKIT": "1"},
            errors="replace",
        ) as process:
            try:
                reason = ""
                for line in process.stdout or ():
                    if line.startswith("ERROR: "):
                        reason = line.removeprefix("ERROR: ")
                    else:
                        yield {"stream": line}
                if code := process.wait():
                    yield {"error": reason or f"exit code {code}"}
            finally:
                process.terminate()


def _write(files: Sequence[ContextFile], context: Path) -> None:
    """Writes a context. Links come last and nothing is replaced, so that nothing is written through one."""
    context.mkdir()
    for folder in sorted({parent for file in files for parent in Path(file.path).parents}):
        (context / folder).mkdir(exist_ok=True)
        (context / folder).chmod(0o755)
    for file in sorted(files, key=lambda file: stat.S_ISLNK(file.mode)):
        path = context / file.path
        try:
            if stat.S_ISLNK(file.mode):
                path.symlink_to(os.fsdecode(file.data))
            else:
                with path.open("xb") as stream:
                    stream.write(file.data)
                path.chmod(stat.S_IMODE(file.mode))
        except OSError as error:
            raise SandboxError(
                f"The build's copy of {file.path!r} can't be written ({error.strerror}); "
                "list it in .dockerignore, or set TMPDIR to another disk."
            ) from None
