"""Every call to the Docker SDK. All of them block, and raise only `SandboxError`."""

import io
import json
import logging
import os
import re
import socket
import ssl
import tarfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO, Any

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException
from docker.tls import TLSConfig
from docker.utils import kwargs_from_env, parse_repository_tag, version_lt
from requests.adapters import HTTPAdapter

from agent_box.sandbox.docker.contexts import current_context
from agent_box.sandbox.docker.credentials import Credentials
from agent_box.sandbox.docker.refusal import Refusal
from agent_box.sandbox.docker.transports import DialAdapter, TlsAdapter, bridge_tls, ssh_dialer, unix_dialer
from agent_box.sandbox.errors import SandboxError

_logger = logging.getLogger(__name__)

Json = dict[str, Any]

LOCAL = "unix:///var/run/docker.sock"
OLDEST_API = "1.41"
NEWEST_API = "1.51"  # that we know. Later ones change the shape of answers, and their engines still speak this one
PLATFORM = re.compile(r"(?:linux/)?(\w+)(/\w+)?")
ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
TIMEOUT = 120
NOT_FOUND = 404
CONFLICT = 409


class _Api(docker.APIClient):
    """The SDK's client, changed to close a stream that is abandoned."""

    def _stream_helper(self, response: requests.Response, decode: bool = False) -> Iterator[Any]:
        # The SDK leaves an abandoned stream open, and the engine stops a build or a pull only when it closes.
        with response:
            yield from super()._stream_helper(response, decode)  # type: ignore[misc]


class Client:
    """A connection to the engine that DOCKER_HOST or the current context names."""

    def __init__(self) -> None:
        self.platform = _chosen_platform()  # empty for the engine's own
        try:
            endpoint = _endpoint()
            self.address: str = endpoint.get("base_url", LOCAL).replace("http+unix://", "unix://")
            _logger.debug("connecting to %s", re.sub(r"(?<=//).*@", "", self.address))  # without credentials
            self._api = _open(self.address, endpoint.get("tls", False))
            self._credentials = self._api._auth_configs = Credentials()  # type: ignore[attr-defined]
        except SandboxError:
            raise
        except Exception as error:  # damaged settings fail in many ways
            raise SandboxError(
                f"Docker's settings can't be used ({error}); correct DOCKER_HOST, DOCKER_CERT_PATH or the context."
            ) from error
        try:
            self._agree_on_version()
        except SandboxError:
            self.close()
            raise

    def _agree_on_version(self) -> None:
        # The SDK would ask /version, for which the engine runs several programs. A ping tells the same.
        with self._operation("ping"):
            reply = self._api.get(f"{self._api.base_url}/_ping", timeout=30)
        if not reply.ok or "API-Version" not in reply.headers:
            raise SandboxError(f"{self.address} does not answer as Docker does; point DOCKER_HOST at a Docker engine.")
        spoken = reply.headers["API-Version"]
        self._api._version = spoken if version_lt(spoken, NEWEST_API) else NEWEST_API  # type: ignore[attr-defined]
        self.is_podman = "Libpod-API-Version" in reply.headers
        _logger.debug("%s speaks API version %s", "Podman" if self.is_podman else "Docker", self._api.api_version)

    def close(self) -> None:
        """Closes every socket to the engine."""
        for adapter in self._api.adapters.values():
            if isinstance(adapter, HTTPAdapter):  # which would leave its sockets to the garbage collector
                pools = adapter.poolmanager.pools
                for key in pools.keys():  # noqa: SIM118 (the container refuses to be iterated)
                    pools[key].close()
        self._api.close()

    def version(self) -> Json:
        """Returns the engine's description of its version."""
        with self._operation("version"):
            return self._api.version()

    def cpus(self) -> int:
        """Returns how many processors the engine has."""
        with self._operation("info"):
            return int(self._api.info()["NCPU"])

    def image(self, name: str) -> Json | None:
        """Returns an image's details, or None if the engine lacks it."""
        with self._operation("inspect image", name, ignore=(NOT_FOUND,)):
            return dict(self._api.inspect_image(name))  # type: ignore[no-untyped-call]
        return None

    def own_platform(self) -> str:
        """Returns the platform that the engine runs without emulation."""
        return f"linux/{self.version()['Arch']}"

    def provides(self, image: Json, platform: str) -> bool:
        """Whether the engine has an image's content for a platform. The containerd store can hold several."""
        system, architecture, *variant = platform.split("/")
        if image.get("Architecture") == architecture:
            return True
        if version_lt(self._api.api_version, "1.49") or not image.get("Descriptor"):
            return False
        wanted = json.dumps({"os": system, "architecture": architecture, "variant": "".join(variant)})
        with self._operation("inspect image", platform):
            url = f"{self._api.base_url}/v{self._api.api_version}/images/{image['Id']}/json"
            return self._api.get(url, params={"platform": wanted}, timeout=TIMEOUT).ok

    def tag(self, image: str, name: str) -> None:
        """Gives an image a name, which any other then loses."""
        repository, tag = parse_repository_tag(name)
        with self._operation("tag", name):
            self._api.tag(image, repository, tag)

    def failed_helpers(self) -> str:
        """Returns a sentence for each credential helper that has failed, which may be why a registry refused."""
        failures = self._credentials.failures.items()
        return "".join(f" The credential helper {name} gave no log-in ({why})." for name, why in failures)

    def pull(self, name: str, platform: str) -> Generator[Json]:
        """Pulls an image, and yields the engine's progress events."""
        with self._operation("pull", name):
            yield from self._api.pull(name, stream=True, decode=True, platform=platform or None)

    def build(
        self,
        context: IO[bytes],
        dockerfile: str,
        tag: str,
        arguments: Json,
        labels: Json,
        platform: str,
        target: str | None,
    ) -> Generator[Json]:
        """Builds an image from a tar with the classic builder, and yields the engine's events."""
        with self._operation("build", tag):
            yield from self._api.build(
                fileobj=context,
                custom_context=True,
                dockerfile=dockerfile,
                labels=labels,
                tag=tag,
                buildargs=dict(arguments),
                platform=platform or None,
                target=target,
                rm=True,
                forcerm=True,
                decode=True,
            )

    def create(self, name: str, config: Json, platform: str) -> None:
        """Creates a container, without starting it."""
        # Unlike `create_container`, this adds no proxy variables from the user's Docker config.
        with self._operation("create", name):
            self._api.create_container_from_config(config, name, platform or None)  # type: ignore[no-untyped-call]

    def read_file(self, container: str, path: str) -> bytes:
        """Reads a file from a container. Empty if there is no such file."""
        with self._operation("get archive", container, ignore=(NOT_FOUND,)):
            chunks, stat = self._api.get_archive(container, path)
            archive = b"".join(chunks)
            if stat and stat.get("linkTarget"):  # the engine resolves a whole chain of links
                archive = b"".join(self._api.get_archive(container, stat["linkTarget"])[0])
            with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
                file = tar.extractfile(tar.getmembers()[0])
                return file.read() if file else b""
        return b""

    def unpack(self, container: str, archive: bytes) -> None:
        """Unpacks a tar at a container's root."""
        with self._operation("put archive", container):
            self._api.put_archive(container, "/", archive)

    def attach(self, container: str) -> socket.socket:
        """Returns a socket to a container's standard streams.

        Call this before `start`: while there is no output, none can be stranded in the HTTP client's buffer.
        """
        with self._operation("attach", container):
            reply = self._api.post(
                f"{self._api.base_url}/v{self._api.api_version}/containers/{container}/attach",
                params={"stdin": "1", "stdout": "1", "stderr": "1", "stream": "1", "detachKeys": ""},
                headers={"Connection": "Upgrade", "Upgrade": "tcp"},
                stream=True,
                timeout=TIMEOUT,
            )
            self._api._raise_for_status(reply)  # type: ignore[attr-defined]
            connection: Any = reply.raw.connection
            stream: socket.socket = connection.sock
            connection.sock = None  # so that closing the reply leaves the socket open
            reply.close()
            return bridge_tls(stream) if isinstance(stream, ssl.SSLSocket) else stream

    def start(self, container: str) -> None:
        """Starts a container that was created."""
        with self._operation("start", container):
            self._api.start(container)

    def watch_exit(self, container: str) -> Callable[[], int | None]:
        """Returns a function that waits for a container's exit code.

        Call this before `start`: a container that removes itself can't be asked once it has ended.
        """
        with self._operation("wait", container):
            url = f"{self._api.base_url}/v{self._api.api_version}/containers/{container}/wait"
            reply = self._api.post(url, params={"condition": "next-exit"}, stream=True, timeout=(TIMEOUT, None))

        def wait() -> int | None:
            with reply, suppress(OSError, ValueError, LookupError):
                return int(reply.json()["StatusCode"])
            return None

        return wait

    def execute(self, container: str, argv: Sequence[str]) -> int | None:
        """Runs a program in a container, and returns its exit code; None if the container has ended."""
        with self._operation("exec", container, ignore=(NOT_FOUND, CONFLICT)):
            execution = self._api.exec_create(container, list(argv))["Id"]
            self._api.exec_start(execution)
            exit_code: int | None = self._api.exec_inspect(execution)["ExitCode"]
            return exit_code
        return None

    def stop(self, container: str, seconds: int) -> None:
        """Sends a container its image's stop signal, and kills it if it has not ended after `seconds`."""
        with self._operation("stop", container, ignore=(NOT_FOUND, CONFLICT)):
            self._api.stop(container, timeout=seconds)

    def kill(self, container: str) -> None:
        """Kills a container, and returns once it has stopped."""
        with self._operation("kill", container, ignore=(NOT_FOUND, CONFLICT)):
            try:
                self._api.kill(container)
            except APIError:
                # Where Docker reports a conflict, Podman reports a fault of its own.
                if self._api.inspect_container(container)["State"]["Running"]:
                    raise

    def containers(self, filters: Json) -> list[str]:
        """Lists the ids of the containers that match, running or not."""
        with self._operation("list containers"):
            return [each["Id"] for each in self._api.containers(all=True, filters=filters)]

    def remove_container(self, container: str) -> None:
        """Removes a container with its anonymous volumes, and returns once it is gone."""
        with self._operation("remove container", container, ignore=(NOT_FOUND,)):
            try:
                self._api.remove_container(container, v=True, force=True)
            except APIError as error:
                if error.status_code != CONFLICT:
                    raise
                self._api.wait(container, timeout=TIMEOUT, condition="removed")  # it is removing itself

    def container_labels(self, filters: Json) -> list[Json]:
        """Lists the labels of each container that matches."""
        with self._operation("list containers"):
            return [each["Labels"] for each in self._api.containers(all=True, filters=filters)]

    def volume_labels(self, filters: Json) -> dict[str, Json]:
        """Returns the labels of each volume that matches, by name."""
        with self._operation("list volumes"):
            return {each["Name"]: each["Labels"] for each in self._api.volumes(filters)["Volumes"] or []}

    def volume_sizes(self) -> dict[str, int]:
        """Returns the size of every volume that the engine can measure, by name."""
        with self._operation("measure volumes"):
            # The SDK's `df` can't ask for volumes alone, which spares newer engines measuring the images.
            url = f"{self._api.base_url}/v{self._api.api_version}/system/df"
            reply = self._api.get(url, params={"type": "volume", "verbose": "1"}, timeout=TIMEOUT)
            if not reply.ok:
                raise Refusal(reply.status_code, reply.text)
            usage = reply.json()
        volumes = usage.get("Volumes") or (usage.get("VolumeUsage") or {}).get("Items") or []
        sizes = {each["Name"]: (each.get("UsageData") or {}).get("Size", -1) for each in volumes}
        return {name: size for name, size in sizes.items() if size >= 0}

    def volume(self, name: str) -> Json | None:
        """Returns a volume's details, or None if the engine lacks it."""
        with self._operation("inspect volume", name, ignore=(NOT_FOUND,)):
            return dict(self._api.inspect_volume(name))
        return None

    def create_volume(self, name: str, labels: Json, options: Json | None = None) -> None:
        """Creates a volume, with the `options` of its mount. One that exists is left as it is."""
        with self._operation("create volume", name):
            self._api.create_volume(name, driver_opts=options, labels=labels)

    def remove_volume(self, name: str) -> None:
        """Removes a volume, if it exists."""
        with self._operation("remove volume", name, ignore=(NOT_FOUND,)):
            self._api.remove_volume(name)

    @contextmanager
    def _operation(self, name: str, subject: str = "", *, ignore: tuple[int, ...] = ()) -> Iterator[None]:
        """Logs one call to the engine, and turns its errors into ours. The HTTP statuses in `ignore` are no errors."""
        started = time.monotonic()
        outcome = "failed"
        try:
            yield
            outcome = "ok"
        except APIError as error:
            outcome = f"status {error.status_code}"
            if error.status_code not in ignore:
                raise Refusal(error.status_code or 0, str(error.explanation or error)) from error
        except (OSError, urllib3.exceptions.HTTPError) as error:
            raise SandboxError(_unreachable(self.address, error)) from error
        except DockerException as error:
            raise SandboxError(f"Docker's client failed ({error}); check ~/.docker/config.json.") from error
        finally:
            _logger.debug("%s(%s): %s in %.3f s", name, subject, outcome, time.monotonic() - started)


def _chosen_platform() -> str:
    written = os.environ.get("DOCKER_DEFAULT_PLATFORM", "").strip().lower()
    if written in ("", "linux"):
        return ""
    if not (found := PLATFORM.fullmatch(written)) or found[1] == "windows":
        raise SandboxError(f"DOCKER_DEFAULT_PLATFORM is {written!r}; unset it, or name a platform such as linux/amd64.")
    return f"linux/{ARCHITECTURES.get(found[1], found[1])}{found[2] or ''}"


def _endpoint() -> Json:
    if os.environ.get("DOCKER_HOST"):
        return dict(kwargs_from_env())
    if (context := current_context()) is None:
        return {}
    secured = context.ca or context.client_cert
    tls = TLSConfig(context.client_cert, context.ca, context.verify) if secured else False
    return {"base_url": context.host, "tls": tls}


def _open(address: str, tls: Any) -> docker.APIClient:
    if dialer := {"unix": unix_dialer, "ssh": ssh_dialer}.get(address.partition("://")[0]):
        api = _Api("tcp://localhost:2375", OLDEST_API, TIMEOUT)
        api.mount("http://", DialAdapter(dialer(address)))
    else:
        api = _Api(address, OLDEST_API, TIMEOUT, tls)
        api.mount("https://", TlsAdapter(verify=bool(api.verify)))
    api.trust_env = False  # a web proxy or CA bundle that is meant for the internet must not apply to the engine
    return api


def _unreachable(address: str, error: BaseException) -> str:
    if isinstance(error, requests.Timeout):
        return f"Docker at {address} did not answer in time; restart it and try again."
    while cause := error.__cause__ or error.__context__:
        error = cause
    if isinstance(error, PermissionError):
        return f"You have no permission to use Docker at {address}; join the `docker` group, or use rootless Docker."
    if isinstance(error, ssl.SSLError):
        return f"TLS with Docker at {address} failed ({error.reason}); check the certificates in DOCKER_CERT_PATH."
    reason = getattr(error, "strerror", None) or error
    return f"Docker is not reachable at {address} ({reason}); install or start it, or point DOCKER_HOST at it."
