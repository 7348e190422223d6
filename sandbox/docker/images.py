"""Finding, pulling and building images. Everything here blocks."""

import hashlib
import re
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from agent_box.sandbox.docker.client import Client, Json
from agent_box.sandbox.docker.refusal import Refusal
from agent_box.sandbox.engine import Progress
from agent_box.sandbox.errors import SandboxError

TAIL_LINES = 20
REFERENCE = re.compile(r"(?!.*\.\.)[\w\[][\w.:/@\[\]-]{0,400}", re.ASCII)  # enough to keep a name whole in a URL
ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
OFFLINE = re.compile(r"dial tcp|no such host|timeout|deadline exceeded|connection re|unreachable|proxyconnect", re.I)
ABSENT = re.compile(r"not found|manifest unknown|denied|unauthorized|does not exist", re.I)


def dockerfile() -> bytes:
    # Beside the rooms: at the top of a checkout, and in `agent_box/` once installed.
    return (Path(__file__).resolve().parents[2] / "Dockerfile.sandbox").read_bytes()


def inspect(client: Client, name: str) -> Json | None:
    if not REFERENCE.fullmatch(name):
        raise _bad_name(name)
    try:
        return client.image(name)
    except Refusal as refusal:
        if "invalid reference" in refusal.reason:
            raise _bad_name(name) from refusal
        raise


def identify(client: Client, name: str) -> str:
    if (image := inspect(client, name)) is None:
        raise SandboxError(f"Docker no longer has the image {name}; try again.")
    return str(image["Id"])


class Images:
    def __init__(self, client: Client, state: Path, progress: Progress) -> None:
        self._client = client
        self._state = state
        self._progress = progress

    def default(self, base: str) -> str:
        # Keyed by the base's name, so that once built it needs neither the base nor a registry.
        tag = f"agent-box-default:{_digest(base)}"
        if not self._client.image(tag):
            self._build(tag, base, self._obtain(base), developer_tools=True)
        return tag

    def named(self, name: str, *, complete: bool) -> str:
        image_id = self._obtain(name)
        tag = f"agent-box-sandbox:{_digest(image_id)}"
        if self._client.image(tag):
            return tag
        if not complete:
            return name
        self._build(tag, name, image_id, developer_tools=False)
        return tag

    def _obtain(self, name: str) -> str:
        """The image's id, after a pull if need be."""
        image = inspect(self._client, name)
        if image is None:
            with self._alone(name):
                if not self._client.image(name):
                    self._pull(name)
            image = self._client.image(name)
        if image is None:
            raise _pull_failed(name, "the download ended early")
        return str(image["Id"])

    def _pull(self, name: str) -> None:
        self._progress(f"Pulling {name}")
        seen = set()
        try:
            with closing(self._client.pull(name)) as events:
                for event in events:
                    if "error" in event:
                        raise Refusal(0, event["error"])
                    line = _plain(": ".join(event[key] for key in ("id", "status") if event.get(key)))
                    if line not in seen:  # a layer repeats its status with every few kilobytes
                        seen.add(line)
                        self._progress(line)
        except Refusal as refusal:
            raise _pull_failed(name, _plain(refusal.reason)) from refusal

    def _build(self, tag: str, base: str, base_id: str, *, developer_tools: bool) -> None:
        extra = {"DEVELOPER_TOOLS": "1"} if developer_tools else {}
        tail: deque[str] = deque(maxlen=TAIL_LINES)
        with self._alone(tag):
            if self._client.image(tag):
                return
            self._progress(f"Building the sandbox image on {base}; this happens once")
            try:
                with closing(self._client.build(dockerfile(), tag, {"BASE": base_id, **extra})) as events:
                    for line in _build_output(events):
                        tail.append(line)
                        self._progress(line)
            except Refusal as refusal:
                arguments = " ".join(f"--build-arg {key}={value}" for key, value in {"BASE": base, **extra}.items())
                summary = (
                    f"Docker could not add the sandbox's programs to {base}; pass --image with an image that has bash, "
                    f"git, ripgrep and Python 3.8+. `docker build {arguments} - < Dockerfile.sandbox` "
                    "ended with:"
                )
                # Docker's reason quotes the whole script before it gives the exit code.
                raise SandboxError("\n".join([summary, *tail, refusal.reason.rpartition("' ")[2]])) from refusal

    @contextmanager
    def _alone(self, name: str) -> Iterator[None]:
        lock = FileLock(self._state / f"{_digest(name)}.lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            self._progress(f"Waiting for another session to prepare {name}")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def _build_output(events: Iterator[Json]) -> Iterator[str]:
    """What the build's commands print, in whole lines."""
    partial = ""
    for event in events:
        if "error" in event:
            raise Refusal(0, event["error"])
        *lines, partial = (partial + event.get("stream", "")).split("\n")
        for line in lines:
            text = _plain(line.rstrip().rpartition("\r")[2])
            if text and not text.startswith(("Step ", "--->", "Removing intermediate")):
                yield text


def _plain(text: str) -> str:
    return ESCAPES.sub("", text).strip()


def _digest(key: str) -> str:
    return hashlib.sha256(key.encode() + dockerfile()).hexdigest()[:16]


def _bad_name(name: str) -> SandboxError:
    return SandboxError(f"{name!r} is not a Docker image name; pass --image in the form name:tag, in lower case.")


def _pull_failed(name: str, reason: str) -> SandboxError:
    if OFFLINE.search(reason):
        cause, fix = "no registry is reachable", "pass --image with an image that `docker images` lists"
    elif ABSENT.search(reason):
        cause, fix = "the registry offers none", "check the name given as --image, or run `docker login`"
    else:
        cause, fix = "could not pull it", "try again, or pass --image with an image that `docker images` lists"
    return SandboxError(f"Docker has no image {name} and {cause} (`docker pull {name}`: {reason}); {fix}.")
