"""Every way to an engine, made to look like a plain socket."""

import select
import socket
import ssl
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection
from urllib3.util import create_urllib3_context

CHUNK = 256 << 10

Dial = Callable[[], socket.socket]


def unix_dialer(address: str) -> Dial:
    """Returns a function that connects to a unix:// address."""

    def dial() -> socket.socket:
        with socket.socket(socket.AF_UNIX) as sock:
            sock.connect(address.removeprefix("unix://"))
            return sock.dup()

    return dial


def ssh_dialer(address: str) -> Dial:
    """Returns a function that connects to an ssh:// address through the user's own `ssh`, as the Docker CLI does."""
    url = urlsplit(address)
    options = (["-l", url.username] if url.username else []) + (["-p", str(url.port)] if url.port else [])
    command = ["ssh", "-T", "-o", "ConnectTimeout=30", *options, "--", url.hostname or "", "docker system dial-stdio"]

    def dial() -> socket.socket:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            # In its own process group, so that Ctrl-C interrupts the turn without cutting the stream.
            ssh = subprocess.Popen(command, stdin=theirs.fileno(), stdout=theirs.fileno(), process_group=0)
            threading.Thread(target=ssh.wait, name="docker-ssh", daemon=True).start()
            return ours.dup()

    return dial


class DialAdapter(HTTPAdapter):
    """HTTP over the sockets that `dial` opens.

    The SDK's own adapters connect anew for every URL, leak the socket when that fails, and need paramiko for ssh.
    """

    def __init__(self, dial: Dial) -> None:
        super().__init__()
        self._pool = _Pool("localhost", maxsize=4, dial=dial)

    def get_connection_with_tls_context(self, *args: Any, **kwargs: Any) -> HTTPConnectionPool:
        return self._pool

    def close(self) -> None:
        self._pool.close()


class TlsAdapter(HTTPAdapter):
    """HTTPS that checks certificates as the docker command does.

    From Python 3.13, urllib3 also demands extensions that a CA made by Docker's own guide lacks.
    """

    def __init__(self, *, verify: bool) -> None:
        self._context = create_urllib3_context(cert_reqs=ssl.CERT_REQUIRED if verify else ssl.CERT_NONE)
        self._context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        super().__init__()

    def init_poolmanager(self, *args: Any, **kwargs: Any) -> None:
        super().init_poolmanager(*args, ssl_context=self._context, **kwargs)


class _Connection(HTTPConnection):
    """An HTTP connection whose socket comes from `dial`."""

    def __init__(self, *args: Any, dial: Dial, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._dial = dial

    def connect(self) -> None:
        self.sock = self._dial()


class _Pool(HTTPConnectionPool):
    """A pool of dialled connections."""

    ConnectionCls = _Connection


def bridge_tls(remote: ssl.SSLSocket) -> socket.socket:
    """Returns a plain socket that carries what `remote` does. asyncio can't adopt a finished handshake."""
    ours, theirs = socket.socketpair()
    threading.Thread(target=_relay, args=(theirs, remote), name="docker-tls", daemon=True).start()
    return ours


def _relay(local: socket.socket, remote: ssl.SSLSocket) -> None:
    # One thread serves both directions, because OpenSSL forbids two on one connection.
    with local, remote, suppress(OSError):
        local.setblocking(False)
        remote.setblocking(False)
        up = _Flow(local, remote)
        down = _Flow(remote, local)
        while not down.ended:
            if not up.move() | down.move():
                poll = select.poll()
                for sock, events in ((local, up.reads | down.writes), (remote, down.reads | up.writes)):
                    if events:
                        poll.register(sock, events)
                poll.poll()
            if up.ended:
                return


class _Flow:
    """One direction of a relay, holding at most one chunk."""

    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self._source = source
        self._sink = sink
        self._held = b""
        self.ended = False

    @property
    def reads(self) -> int:
        """The events to poll the source for."""
        return 0 if self._held else select.POLLIN

    @property
    def writes(self) -> int:
        """The events to poll the sink for."""
        return select.POLLOUT if self._held else 0

    def move(self) -> bool:
        """Reads or writes once, and says whether that could be done without waiting."""
        try:
            if self._held:
                self._held = self._held[self._sink.send(self._held) :]
            else:
                self._held = self._source.recv(CHUNK)
                self.ended = not self._held
        except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
            return False
        return True
