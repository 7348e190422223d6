"""The floors that need only Docker, and the removal of all that a benchmark made there."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker
from docker.utils.socket import frames_iter

from benchmarks.processes import PATIENCE, require, run, seconds

_SHELLS = """
import subprocess, sys
for line in sys.stdin:
    done = subprocess.run(["bash", "-c", line], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
    sys.stdout.write("%d\\n" % done.returncode)
    sys.stdout.flush()
"""


@dataclass
class Held:
    """A running container with a volume at /data. Each method times one `bash -c`."""

    container: str
    stream: Any

    def by_exec(self, command: str) -> float:
        return seconds(["docker", "exec", self.container, "bash", "-c", command])

    def by_stream(self, command: str) -> float:
        start = time.perf_counter()
        os.write(self.stream.fileno(), f"{command}\n".encode())
        _, answer = next(frames_iter(self.stream, tty=False), (0, b""))
        elapsed = time.perf_counter() - start
        require(answer == b"0\n", f"`{command}` failed over the held stream.")
        return elapsed


class Engine:
    def __init__(self, image: str) -> None:
        self.image = image
        self.label = f"agent-box.benchmark={uuid.uuid4().hex}"
        self._labels = {self.label}

    def adopt(self, home: Path) -> None:
        """The sessions of this state folder will be swept too."""
        self._labels.add(f"agent-box.home={home}")

    def run_command(self, *command: str, volume: bool = False) -> list[str]:
        """A `docker run --rm`; if asked, with a new volume at /data and standard input open."""
        flags = ["-i", "--mount", f"src=benchmark-{uuid.uuid4().hex},dst=/data,volume-label={self.label}"]
        return ["docker", "run", "--rm", "--label", self.label, *(flags if volume else []), self.image, *command]

    @contextmanager
    def held(self) -> Iterator[Held]:
        _, _, *rest = self.run_command("python3", "-I", "-S", "-c", _SHELLS, volume=True)
        container = run("docker", "run", "--detach", "--log-driver", "none", *rest)
        with closing(_api()) as api:
            stream = api.attach_socket(container, {"stdin": 1, "stdout": 1, "stream": 1})
            with closing(stream):
                held = Held(container, stream)
                held.by_stream("true")  # waits for Python to start
                yield held

    def volume_bytes(self, session: str) -> int:
        """The size of the files in a session's volumes. An overlay counts by what it has changed."""
        with closing(_api()) as api:
            volumes = api.df()["Volumes"]
        own = (each for each in volumes if (each["Labels"] or {}).get("agent-box.session") == session)
        return sum(max(each["UsageData"]["Size"], 0) for each in own)

    def sweep(self) -> None:
        with closing(_api()) as api:
            for label in self._labels:
                for container in api.containers(all=True, filters={"label": label}):
                    with suppress(docker.errors.NotFound):
                        _remove(api, container["Id"])
                for volume in api.volumes(filters={"label": label})["Volumes"] or ():
                    api.remove_volume(volume["Name"], force=True)


def _remove(api: docker.APIClient, container: str) -> None:
    try:
        api.remove_container(container, force=True)
    except docker.errors.APIError as error:
        if error.status_code != 409:
            raise
        api.wait(container, timeout=PATIENCE, condition="removed")  # it is already removing itself


def _api() -> docker.APIClient:
    return docker.from_env(timeout=PATIENCE).api
