"""Finding, pulling and building images. Everything here blocks."""

import hashlib
import logging
import re
import shlex
from collections import deque
from contextlib import AbstractContextManager, closing
from pathlib import Path

from agent_box.sandbox.docker import builds
from agent_box.sandbox.docker.builds import strip_escapes
from agent_box.sandbox.docker.client import Client, Json
from agent_box.sandbox.docker.refusal import Refusal
from agent_box.sandbox.engine import Build, ImageSpec, Progress
from agent_box.sandbox.errors import SandboxError
from agent_box.sandbox.locks import locked

_logger = logging.getLogger(__name__)

SANDBOX_RECIPE = "Dockerfile.sandbox"
TAIL_LINES = 20
REFERENCE = re.compile(r"(?!.*\.\.)[\w\[][\w.:/@\[\]-]{0,400}", re.ASCII)  # enough to keep a name whole in a URL
PACKAGE = re.compile(r"[A-Za-z0-9][\w.+:=~@-]*(?<!-)", re.ASCII)  # to apt, a final hyphen means "remove"
OFFLINE = re.compile(r"dial tcp|no such host|timeout|deadline exceeded|connection re|unreachable|proxyconnect", re.I)
ABSENT = re.compile(r"not found|manifest unknown|denied|unauthorized|does not exist", re.I)


def dockerfile() -> bytes:
    """Reads the Dockerfile that adds the sandbox's programs to an image."""
    # Beside the rooms: at the top of a checkout, and in `agent_box/` once installed.
    return (Path(__file__).resolve().parents[2] / SANDBOX_RECIPE).read_bytes()


def inspect(client: Client, name: str) -> Json | None:
    """Returns an image's details, or None if the engine lacks it. Raises `SandboxError` for a malformed name."""
    if not REFERENCE.fullmatch(name):
        raise _bad_name(name)
    try:
        return client.image(name)
    except Refusal as refusal:
        if "invalid reference" in refusal.reason:
            raise _bad_name(name) from refusal
        raise


def identify(client: Client, name: str) -> str:
    """Returns the id of an image that the engine has."""
    if (image := inspect(client, name)) is None:
        raise SandboxError(f"Docker no longer has the image {name}; try again.")
    return str(image["Id"])


class Images:
    """Pulls and builds images, one session at a time for each."""

    def __init__(self, client: Client, state: Path, progress: Progress) -> None:
        self._client = client
        self._state = state
        self._progress = progress

    def prepare(self, spec: ImageSpec, default_base: str, complete: bool) -> str:
        """Returns the name of the image for `spec`, pulled or built if need be.

        With `complete`, missing programs are added to it.
        """
        for package in spec.packages:
            if not PACKAGE.fullmatch(package):
                raise SandboxError(f"{package!r} is not a package's name; correct `sandbox.packages` in the policy.")
        if spec.build:
            name = self._project(spec.build)
        else:
            name = self._default(default_base) if spec.base is None else spec.base
        image = self._completed(name, " ".join(sorted(set(spec.packages))), complete)
        _logger.debug("the image to start is %s", image)
        return image

    def _default(self, base: str) -> str:
        # Keyed by the base's name, so that once built it needs neither the base nor a registry.
        tag = f"agent-box-default:{_digest(base)}"
        if not self._client.image(tag):
            self._extend(tag, base, self._obtain(base), {"DEVELOPER_TOOLS": "1"})
        return tag

    def _completed(self, name: str, packages: str, complete: bool) -> str:
        image_id = self._obtain(name)
        tag = f"agent-box-sandbox:{_digest(image_id + packages)}"
        if self._client.image(tag):
            return tag
        if not (complete or packages):
            return name
        self._extend(tag, name, image_id, {"EXTRA_PACKAGES": packages} if packages else {})
        return tag

    def _project(self, build: Build) -> str:
        tag = f"agent-box-project:{builds.fingerprint(build)[:16]}"
        if self._client.image(tag):
            return tag
        tail: deque[str] = deque(maxlen=TAIL_LINES)
        try:
            self._build(tag, build, f"Building the image from {build.name}", tail)
        except Refusal as refusal:
            lines = [f"Docker could not build {build.name}; correct it, or pass another image with --image."]
            if build.withheld:
                lines.append(
                    f"Its context has no file for {', '.join(build.withheld[:10])}. A build gets nothing that "
                    "is ignored, looks like a secret, is hidden by a read rule or lies behind a link."
                )
            lines += [f"`docker build --file {shlex.quote(build.name)}` ended with:", *tail, refusal.reason]
            raise SandboxError("\n".join(map(strip_escapes, lines))) from refusal
        return tag

    def _obtain(self, name: str) -> str:
        """Returns the image's id, after a pull if need be."""
        image = inspect(self._client, name)
        if image is None:
            with self._image_lock(name):
                if not self._client.image(name):
                    self._pull(name)
            image = self._client.image(name)
        if image is None:
            raise _pull_failed(name, "the download ended early")
        return str(image["Id"])

    def _pull(self, name: str) -> None:
        _logger.debug("pulling %s", name)
        self._progress(f"Pulling {name}")
        seen = set()
        try:
            with closing(self._client.pull(name)) as events:
                for event in events:
                    if "error" in event:
                        raise Refusal(0, event["error"])
                    line = strip_escapes(": ".join(event[key] for key in ("id", "status") if event.get(key)))
                    if line not in seen:  # a layer repeats its status with every few kilobytes
                        seen.add(line)
                        self._progress(line)
        except Refusal as refusal:
            raise _pull_failed(name, strip_escapes(refusal.reason)) from refusal

    def _extend(self, tag: str, base: str, base_id: str, extra: dict[str, str]) -> None:
        build = Build(SANDBOX_RECIPE, dockerfile(), (("BASE", base_id), *extra.items()))
        tail: deque[str] = deque(maxlen=TAIL_LINES)
        try:
            self._build(tag, build, f"Building the sandbox image on {base}; this happens once", tail, steps=False)
        except Refusal as refusal:
            arguments = (f"--build-arg {key}={shlex.quote(value)}" for key, value in {"BASE": base, **extra}.items())
            what = "the sandbox's programs"
            fix = "pass --image with an image that has bash, git, ripgrep and Python 3.8+"
            if packages := extra.get("EXTRA_PACKAGES"):
                what = packages
                fix = "check that `sandbox.packages` has the names that its distribution uses"
            summary = (
                f"Docker could not add {what} to {base}; {fix}. "
                f"`docker build {' '.join(arguments)} - < {SANDBOX_RECIPE}` ended with:"
            )
            # The engine's reason quotes the whole script before it gives the exit code.
            reason = re.split(r"""' |": """, refusal.reason)[-1]
            raise SandboxError("\n".join([summary, *tail, strip_escapes(reason)])) from refusal

    def _build(self, tag: str, build: Build, title: str, tail: deque[str], *, steps: bool = True) -> None:
        with self._image_lock(tag):
            if self._client.image(tag):
                return
            self._progress(strip_escapes(title))
            with closing(builds.run(self._client, build, tag)) as lines:
                for line in lines:
                    if steps or not line.startswith(("Step ", "STEP ")):
                        tail.append(line)
                        self._progress(line)

    def _image_lock(self, name: str) -> AbstractContextManager[int]:
        """Lets one session at a time pull or build the image."""
        notice = f"Waiting for another session to prepare {name}"
        return locked(self._state / f"{_digest(name)}.lock", on_wait=lambda: self._progress(notice))


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode() + dockerfile()).hexdigest()[:16]


def _bad_name(name: str) -> SandboxError:
    return SandboxError(f"{name!r} is not a Docker image name; pass --image in the form name:tag, in lower case.")


def _pull_failed(name: str, reason: str) -> SandboxError:
    if OFFLINE.search(reason):
        cause = "no registry is reachable"
        fix = "pass --image with an image that `docker images` lists"
    elif ABSENT.search(reason):
        cause = "the registry offers none"
        fix = "check the name given as --image, or run `docker login`"
    else:
        cause = "could not pull it"
        fix = "try again, or pass --image with an image that `docker images` lists"
    return SandboxError(f"Docker has no image {name} and {cause} (`docker pull {name}`: {reason}); {fix}.")
