"""The sandbox's loopback, as the host needs it: which ports listen, and a connection to one."""

from __future__ import annotations

import contextlib
import json
import socket
import threading
import time
from typing import Sequence

from .streams import Cancelled, Stream, Workers

_CHUNK = 256 << 10
_LISTEN = "0A"
_WAIT_SECONDS = 0.05
_WATCH_SECONDS = 1


def connect(workers: Workers, stream: Stream, port: int) -> None:
    """Carries one connection both ways, until both have ended."""
    with _connected(port) as peer:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        sent = threading.Event()
        stream.on_cancel(lambda: _shut(peer, socket.SHUT_RDWR))
        workers.run(lambda: _send(stream, peer, sent))
        with contextlib.suppress(OSError):
            for data in iter(lambda: peer.recv(_CHUNK), b""):
                stream.send(data)
        stream.end()
        sent.wait()


def await_port(stream: Stream, ports: Sequence[int]) -> None:
    """Returns once one of the ports listens. It makes no connection, which a debugger would take for its client."""
    while _listening().isdisjoint(ports):
        stream.check()
        time.sleep(_WAIT_SECONDS)


def watch(stream: Stream) -> None:
    """Sends the ports that have listened for a second, whenever they change. A test's server seldom lasts so long."""
    cancelled = threading.Event()
    stream.on_cancel(cancelled.set)
    before = _listening()
    told: set[int] = set()
    while not cancelled.wait(_WATCH_SECONDS):
        now = _listening()
        if before & now != told:
            told = before & now
            stream.send(json.dumps(sorted(told)).encode())
        before = now


def _listening() -> set[int]:
    ports = set()
    for table in ("tcp", "tcp6"):
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as rows:
            for _, address, _, state, *_ in map(str.split, rows):
                if state == _LISTEN:
                    ports.add(int(address.rpartition(":")[2], 16))
    return ports


def _connected(port: int) -> socket.socket:
    """Connects to a port. Node, among others, takes `localhost` for ::1 alone."""
    refusal: OSError | None = None
    for family, host in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
        try:
            with contextlib.ExitStack() as undo:
                peer = undo.enter_context(socket.socket(family))
                peer.connect((host, port))
                undo.pop_all()
                return peer
        except OSError as error:
            refusal = refusal or error
    assert refusal
    raise refusal


def _send(stream: Stream, peer: socket.socket, sent: threading.Event) -> None:
    with contextlib.suppress(Cancelled, OSError):
        for data in stream:
            peer.sendall(data)
    _shut(peer, socket.SHUT_WR)
    sent.set()


def _shut(peer: socket.socket, how: int) -> None:
    with contextlib.suppress(OSError):
        peer.shutdown(how)
