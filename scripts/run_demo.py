"""Runs `agent-box demo`, after making an image for it if the default one can't be pulled."""

import asyncio
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from contextlib import aclosing
from pathlib import Path

import typer

from agent_box.policies.errors import PolicyError
from agent_box.runner.cli import main as cli
from agent_box.runner.cli.commands import app
from agent_box.runner.config.policy import PolicyRequest, inspect_policy
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source
from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.engine import DEFAULT_BASE, Detail, ImageSpec
from agent_box.sandbox.errors import SandboxError
from scripts import debian_image
from scripts.debian_image import SetupError, tell

LOCAL_IMAGE = "agent-box-local:bookworm"
# What Dockerfile.sandbox puts in the default image, so that this one serves for real runs too.
PACKAGES = (
    *("git", "ripgrep", "python3", "python3-pip", "python3-venv"),
    *("curl", "ca-certificates", "procps", "less", "gcc", "libc6-dev", "make"),
)
OTHER_WAY = (
    "Or bring in an image that has bash, git and Python 3.8+ with `docker load`, and run `scripts/demo --image NAME`."
)
# The product's exit codes.
NO_SANDBOX = 7
INTERRUPTED = 130


def wants_default_image(arguments: Sequence[str]) -> bool:
    """Says whether the demo would run on Docker with the default image. Mistakes are left for the demo to report."""
    if {"-h", "--help"} & set(arguments) or os.environ.get("AGENT_BOX_IMAGE"):
        return False
    command = typer.main.get_group(app).commands["demo"]
    try:
        if command.make_context("demo", list(arguments)).params["image"]:
            return False
        with tempfile.TemporaryDirectory() as empty:  # like the demo's folder, it has no policy of its own
            loaded = inspect_policy(PolicyRequest(Source(Path(empty), None)), Home.find())
    except (typer.TyperException, PolicyError, UsageError, OSError):
        return False
    sandbox = loaded.policy.sandbox
    return loaded.config.engine == "docker" and not (sandbox.image or sandbox.dockerfile)


async def needs_local_image() -> bool:
    """Says whether the default image is out of reach, on an engine that answers. Pulls its base to find out."""
    async with aclosing(DockerEngine(Home.find().make())) as engine:
        try:
            await engine.describe()
        except SandboxError:
            return False
        if await _has(engine, DEFAULT_BASE):
            return False
        if await _has(engine, LOCAL_IMAGE):  # behind a firewall that drops packets, another pull would be slow to fail
            tell(f"Using {LOCAL_IMAGE} from an earlier run. For the default image, run `docker pull {DEFAULT_BASE}`.")
            return True
        try:
            await engine.image(ImageSpec(DEFAULT_BASE), _show_progress)
        except SandboxError as error:
            reason = str(error).rpartition("; ")[0]  # without the advice to pass --image
            tell(f"{reason or error}.")
            return True
        return False


def _show_progress(line: str) -> None:
    if not isinstance(line, Detail):
        tell(line)


async def _has(engine: DockerEngine, image: str) -> bool:
    try:
        await engine.image_id(image)
    except SandboxError:
        return False
    return True


def demo(arguments: Sequence[str]) -> int:
    """Runs the product's command and returns its exit code. It runs in this process, so that signals reach it."""
    sys.argv = ["agent-box", "demo", *arguments]
    try:
        cli.main()
    except SystemExit as ending:
        return int(ending.code or 0)
    return 0


def main(arguments: Sequence[str]) -> int:
    """Makes a local image if one is needed, runs the demo, and returns the exit code."""
    try:
        local = wants_default_image(arguments) and asyncio.run(needs_local_image())
        if local:
            debian_image.ensure(LOCAL_IMAGE, lambda: debian_image.from_packages(LOCAL_IMAGE, PACKAGES))
            os.environ["AGENT_BOX_IMAGE"] = LOCAL_IMAGE
    except SetupError as error:
        tell(f"{error}\n{OTHER_WAY}")
        return NO_SANDBOX
    except (UsageError, OSError) as error:  # such as a state folder that can't be written
        tell(f"scripts/demo: {error}")
        return 2
    except KeyboardInterrupt:
        return INTERRUPTED
    code = demo(arguments)
    if code == 0 and not shutil.which("agent-box") and not {"-h", "--help"} & set(arguments):
        tell(f'To have that command in this shell:\n  export PATH="{Path(sys.executable).parent}:$PATH"')
    if local and code == 0:
        tell(f"While the default image can't be pulled, use this one:\n  export AGENT_BOX_IMAGE={LOCAL_IMAGE}")
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
