"""Finding, pulling and building images. Everything here blocks."""

import hashlib
import logging
import re
import shlex
from collections import deque
from contextlib import AbstractContextManager, closing, suppress
from pathlib import Path

from agent_box.sandbox.docker import builds
from agent_box.sandbox.docker.builds import strip_escapes
from agent_box.sandbox.docker.client import Client, Json
from agent_box.sandbox.docker.refusal import Refusal
from agent_box.sandbox.engine import FOREIGN, Build, Detail, ImageSpec, Progress
from agent_box.sandbox.errors import SandboxError
from agent_box.sandbox.locks import locked

_logger = logging.getLogger(__name__)

SANDBOX_RECIPE = "Dockerfile.sandbox"
TAIL_LINES = 20
REFERENCE = re.compile(r"(?!.*\.\.)[\w\[][\w.:/@\[\]-]{0,400}", re.ASCII)  # enough to keep a name whole in a URL
PACKAGE = re.compile(r"[A-Za-z0-9][\w.+:=~@-]*(?<!-)", re.ASCII)  # to apt, a final hyphen means "remove"
OFFLINE = re.compile(r"dial tcp|no such host|timeout|deadline exceeded|connection re|unreachable|proxyconnect", re.I)
ABSENT = re.compile(r"not found|manifest unknown|denied|unauthorized|does not exist", re.I)


class _NotPulled(SandboxError):
    """An image could not be pulled."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}; {fix}")
        self.cause = cause


def dockerfile() -> bytes:
    """Reads the Dockerfile that adds the sandbox's programs to an image."""
    # Beside `sandbox/`: at the top of a checkout, and in `agent_box/` once installed.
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
    return str(image["Id"]) + client.platform  # on the containerd store, all platforms share an id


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
        packages = " ".join(sorted(set(spec.packages)))
        if spec.build:
            _require_builds(spec, f"{spec.build.name} can't be built")
            name = self._project(spec.build)
        elif spec.base is None:
            name = self._default(default_base, spec)
        else:
            name = self._obtain(spec.base)
            if (complete or packages) and not self._client.image(self._completed_tag(name, packages)):
                name = self._obtain(spec.base, native=True)
        tag = self._completed_tag(name, packages)
        if not self._client.image(tag):
            if complete or packages:
                _require_builds(spec, f"The image {name} lacks {packages or 'a program that the sandbox needs'}")
                self._extend(tag, name, {"EXTRA_PACKAGES": packages} if packages else {})
            else:
                tag = name
        _logger.debug("the image to start is %s", tag)
        return tag

    def for_service(self, service: str, name: str) -> str:
        """Returns the name of a service's image, which is pulled if need be."""
        try:
            return self._obtain(name)
        except _NotPulled as error:
            raise SandboxError(f"{error.cause}; pull or build it, or give the service {service} another.") from error

    def _default(self, base: str, spec: ImageSpec) -> str:
        # Keyed by the base's name, so that once built it needs neither the base nor a registry.
        tag = f"agent-box-default:{_digest(base + self._client.platform)}"
        if not self._client.image(tag):
            _require_builds(spec, "No image is named, and the default one has not been built")
            self._extend(tag, self._obtain(base, native=True), {"DEVELOPER_TOOLS": "1"})
        return tag

    def _completed_tag(self, name: str, packages: str) -> str:
        return f"agent-box-sandbox:{_digest(identify(self._client, name) + packages)}"

    def _project(self, build: Build) -> str:
        platform = self._client.platform
        tag = f"agent-box-project:{builds.fingerprint(build)[:16]}" + (platform and "-" + platform.replace("/", "-"))
        if self._client.image(tag):
            return tag
        tail: deque[str] = deque(maxlen=TAIL_LINES)
        try:
            self._build(tag, build, platform, f"Building the image from {build.name}", tail)
        except Refusal as refusal:
            lines = [f"Docker could not build {build.name}; correct it, or pass another image with --image."]
            if ABSENT.search(refusal.reason):
                lines[0] += self._client.failed_helpers()
            if build.withheld:
                lines.append(
                    f"Its context has no file for {', '.join(build.withheld[:10])}. A build gets nothing that "
                    "is ignored, looks like a secret, is hidden by a read rule or lies behind a link."
                )
            lines += [f"`docker build --file {shlex.quote(build.name)}` ended with:", *tail, refusal.reason]
            raise SandboxError("\n".join(map(strip_escapes, lines))) from refusal
        return tag

    def _obtain(self, name: str, *, native: bool = False) -> str:
        """Returns the name of the copy of an image that is to be used, after a pull if need be.

        Another platform's copy may run under emulation. So unless the user chose a platform, the engine's own is
        looked for only with `native`.
        """
        client = self._client
        image = inspect(client, name)
        if image is None:
            with self._image_lock(name):
                if not client.image(name):
                    self._pull(name, client.platform)
            return name
        stand_in = f"agent-box-platform:{hashlib.sha256((image['Id'] + client.platform).encode()).hexdigest()[:16]}"
        if client.image(stand_in):
            return stand_in
        if image.get("Architecture") and not (native or client.platform):
            return name
        platform = client.platform or client.own_platform()
        return name if client.provides(image, platform) else self._for_platform(name, image, platform, stand_in)

    def _for_platform(self, name: str, present: Json, platform: str, stand_in: str) -> str:
        """Pulls an image of which another platform's copy is `present`, and leaves the name with that copy."""
        client = self._client
        with self._image_lock(name):
            if client.image(stand_in):
                return stand_in
            try:
                self._pull(name, platform)
            except SandboxError as error:
                if not present.get("Architecture"):  # the containerd store then has only the list of its platforms
                    raise
                _logger.debug("%s", error)
                self._progress(f"Using {name} for linux/{present['Architecture']}, since none for {platform} came")
                return name
            pulled = client.image(name)
            if not pulled or pulled["Id"] == present["Id"]:
                return name
            client.tag(pulled["Id"], stand_in)
            with suppress(Refusal):  # an engine may have dropped the copy with its name
                client.tag(present["Id"], name)
            return stand_in

    def _pull(self, name: str, platform: str) -> None:
        _logger.debug("pulling %s", name)
        self._progress(f"Pulling {name} for {platform}" if platform else f"Pulling {name}")
        seen = set()
        try:
            with closing(self._client.pull(name, platform)) as events:
                for event in events:
                    builds.raise_if_error(event)
                    line = strip_escapes(": ".join(event[key] for key in ("id", "status") if event.get(key)))
                    if line not in seen:  # a layer repeats its status with every few kilobytes
                        seen.add(line)
                        self._progress(Detail(line))
            if not self._client.image(name):
                raise Refusal(0, "the download ended early")
        except Refusal as refusal:
            cause, fix = _pull_failure(name, strip_escapes(refusal.reason))
            raise _NotPulled(cause, f"{fix}.{strip_escapes(self._client.failed_helpers())}") from refusal

    def _extend(self, tag: str, base: str, extra: dict[str, str]) -> None:
        client = self._client
        image = client.image(base) or {}
        platform = client.platform or client.own_platform()
        if not client.provides(image, platform):
            platform = f"linux/{image.get('Architecture')}"
        elif not client.platform:
            platform = ""
        is_id = image.get("Id", "").removeprefix("sha256:").startswith(base)
        build = Build(SANDBOX_RECIPE, dockerfile(), (("BASE", image["Id"] if is_id else base), *extra.items()))
        tail: deque[str] = deque(maxlen=TAIL_LINES)
        title = f"Building the sandbox image on {base}; this happens once"
        try:
            self._build(tag, build, platform, title, tail, steps=False)
        except Refusal as refusal:
            if any(FOREIGN in line for line in (*tail, refusal.reason)):
                raise SandboxError(
                    f"The image {base} is for {platform or 'another platform'}, which this engine can't run; "
                    f"pass --image with one for {client.own_platform()}, or install emulation."
                ) from refusal
            arguments = (f"--build-arg {key}={shlex.quote(value)}" for key, value in {"BASE": base, **extra}.items())
            what = "the sandbox's programs"
            fix = "pass --image with an image that has bash, git and Python 3.8+"
            if packages := extra.get("EXTRA_PACKAGES"):
                what = packages
                fix = "check that `sandbox.packages` has the names that its distribution uses"
            summary = (
                f"Docker could not add {what} to {base}; {fix}. "
                f"`docker build {' '.join(arguments)} - < {SANDBOX_RECIPE}` ended with:"
            )
            # The engine's reason quotes the whole script before it gives the exit code.
            reason = re.split(r"""' |":? """, refusal.reason)[-1]
            raise SandboxError("\n".join([summary, *tail, strip_escapes(reason)])) from refusal

    def _build(
        self, tag: str, build: Build, platform: str, title: str, tail: deque[str], *, steps: bool = True
    ) -> None:
        """Builds an image, and keeps the end of its output in `tail`. Without `steps`, only what its commands print."""
        with self._image_lock(tag):
            if self._client.image(tag):
                return
            self._progress(strip_escapes(title))
            with closing(builds.run(self._client, build, tag, platform)) as lines:
                for line in lines if steps else builds.printed(lines):
                    _logger.debug("%s", line)
                    tail.append(line)
                    self._progress(Detail(line))

    def _image_lock(self, name: str) -> AbstractContextManager[int]:
        """Lets one session at a time pull or build the image."""
        notice = f"Waiting for another session to prepare {name}"
        return locked(self._state / f"{_digest(name)}.lock", on_wait=lambda: self._progress(notice))


def _require_builds(spec: ImageSpec, cause: str) -> None:
    if spec.no_builds:
        raise SandboxError(
            f"{cause}, and {spec.no_builds}; pass --image with one that has bash, git, Python 3.8+ and all else needed."
        )


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode() + dockerfile()).hexdigest()[:16]


def _bad_name(name: str) -> SandboxError:
    return SandboxError(f"{name!r} is not a Docker image name; pass --image in the form name:tag, in lower case.")


def _pull_failure(name: str, reason: str) -> tuple[str, str]:
    """Returns the cause, and the fix for the sandbox's own image."""
    if re.search("no match(ing manifest| for platform)", reason):
        cause = "the registry has none for this platform"
        fix = "set DOCKER_DEFAULT_PLATFORM to one that it has and the engine can emulate, or pass another with --image"
    elif OFFLINE.search(reason):
        cause = "no registry is reachable"
        fix = "pass --image with an image that `docker images` lists"
    elif ABSENT.search(reason):
        cause = "the registry offers none"
        fix = "check the name given as --image, or run `docker login`"
    else:
        cause = "could not pull it"
        fix = "try again, or pass --image with an image that `docker images` lists"
    return f"Docker has no image {name} and {cause} (`docker pull {name}`: {reason})", fix
