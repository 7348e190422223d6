"""The guest's half of the proxy: it accepts connections on loopback and carries their bytes, unread, to the host.

All connections share one stream, so two threads serve any number of them, and together they can queue no more
ahead of a call's frames than one stream may. Each DATA frame of that stream is one message about one connection.
"""

from __future__ import annotations

import contextlib
import os
import queue
import selectors
import socket
import struct
import threading
from collections import deque

from . import frames
from .streams import Cancelled, Stream

PORT = 13128
CA_FILE = "/dev/shm/.agent-box-ca.pem"  # the one place that is writable and fresh in every container
MAX_CONNECTIONS = 256  # further ones wait to be accepted
CHUNK = 256 << 10
WINDOW = 512 << 10  # undelivered bytes of one connection, in one direction, past which its sender waits

MESSAGE = struct.Struct(">BI")  # kind, connection
# END is a half-close. CLOSE takes effect once all data is delivered, RESET at once.
READY, OPENED, DATA, CREDIT, END, CLOSE, RESET = range(7)

_IMAGE_ROOTS = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")


def serve(stream: Stream, certificates: str) -> None:
    """Relays connections until the host cancels the stream."""
    if certificates:
        _write_bundle(certificates.encode())
    with socket.create_server(("127.0.0.1", PORT), backlog=1024) as listener:
        _Relay(stream, listener).run()


def _write_bundle(certificates: bytes) -> None:
    """Writes the host's certificates with the image's own roots, which the host's may lack."""
    for path in filter(os.path.isfile, _IMAGE_ROOTS):
        with contextlib.suppress(OSError), open(path, "rb") as roots:
            certificates += roots.read()
            break
    start = b"-----BEGIN "
    with open(CA_FILE, "wb") as file:
        file.write(start.join(dict.fromkeys(certificates.split(start))))


class _Client:
    """One accepted connection."""

    def __init__(self, number: int, sock: socket.socket) -> None:
        self.number = number
        self.socket = sock
        self.unsent: deque[memoryview] = deque()
        self.credit = WINDOW
        self.delivered = 0
        self.reading = True
        self.ending = False
        self.closing = False


class _Relay:
    """Moves bytes between the clients and the host."""

    def __init__(self, stream: Stream, listener: socket.socket) -> None:
        self._stream = stream
        self._listener = listener
        self._clients: dict[int, _Client] = {}
        self._count = 0
        self._selector = selectors.DefaultSelector()
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._bell, self._ringer = socket.socketpair()
        for each in (listener, self._bell, self._ringer):
            each.setblocking(False)

    def run(self) -> None:
        """Relays until the stream is cancelled."""
        try:
            threading.Thread(target=self._listen_to_host, daemon=True).start()
            self._watch(self._bell, selectors.EVENT_READ)
            self._tell(READY, 0)
            while not self._stream.cancelled:
                self._step()
        finally:
            self._selector.close()
            for each in (self._bell, self._ringer, *(client.socket for client in self._clients.values())):
                each.close()

    def _listen_to_host(self) -> None:
        with contextlib.suppress(Cancelled):
            for message in self._stream:
                self._inbox.put(message)
                self._ring()
        self._ring()

    def _ring(self) -> None:
        with contextlib.suppress(OSError):
            self._ringer.send(b".")

    def _step(self) -> None:
        self._watch(self._listener, selectors.EVENT_READ if len(self._clients) < MAX_CONNECTIONS else 0)
        for key, events in self._selector.select():
            if key.fileobj is self._listener:
                self._accept()
            elif key.fileobj is self._bell:
                self._bell.recv(4096)
            else:
                self._advance(key.data, readable=bool(events & selectors.EVENT_READ))
        for _ in range(self._inbox.qsize()):
            self._obey(self._inbox.get())

    def _accept(self) -> None:
        try:
            sock, _ = self._listener.accept()
        except OSError:
            return
        sock.setblocking(False)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._count += 1
        client = _Client(self._count, sock)
        self._clients[self._count] = client
        self._tell(OPENED, client.number)
        self._advance(client, readable=True)

    def _obey(self, message: bytes) -> None:
        kind, number = MESSAGE.unpack_from(message)
        client = self._clients.get(number)
        body = memoryview(message)[MESSAGE.size :]
        if client is None:
            return
        if kind == RESET:
            client.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self._drop(client)
            return
        if kind == DATA:
            client.unsent.append(body)
        elif kind == CREDIT:
            client.credit += frames.AMOUNT.unpack(body)[0]
        client.ending |= kind == END
        client.closing |= kind == CLOSE
        self._advance(client, readable=False)

    def _advance(self, client: _Client, readable: bool) -> None:
        try:
            with contextlib.suppress(BlockingIOError):
                self._write(client)
            if readable:
                with contextlib.suppress(BlockingIOError):
                    self._read(client)
        except OSError:
            self._tell(RESET, client.number)
            self._drop(client)
            return
        if client.closing and not client.unsent:
            self._drop(client)
            return
        events = selectors.EVENT_READ if client.reading and client.credit > 0 else 0
        self._watch(client.socket, events | (selectors.EVENT_WRITE if client.unsent else 0), client)

    def _read(self, client: _Client) -> None:
        data = client.socket.recv(min(CHUNK, client.credit))
        client.credit -= len(data)
        client.reading = bool(data)
        self._tell(DATA if data else END, client.number, data)

    def _write(self, client: _Client) -> None:
        while client.unsent:
            sent = client.socket.send(client.unsent[0])
            client.unsent[0] = client.unsent[0][sent:]
            if not client.unsent[0]:
                client.unsent.popleft()
            client.delivered += sent
            if client.delivered >= WINDOW // 4:
                self._tell(CREDIT, client.number, frames.AMOUNT.pack(client.delivered))
                client.delivered = 0
        if client.ending:
            client.ending = False
            client.socket.shutdown(socket.SHUT_WR)

    def _drop(self, client: _Client) -> None:
        self._watch(client.socket, 0)
        client.socket.close()
        del self._clients[client.number]

    def _watch(self, sock: socket.socket, events: int, client: _Client | None = None) -> None:
        if sock.fileno() not in self._selector.get_map():
            if events:
                self._selector.register(sock, events, client)
        elif events:
            self._selector.modify(sock, events, client)
        else:
            self._selector.unregister(sock)

    def _tell(self, kind: int, number: int, body: bytes = b"") -> None:
        self._stream.send(MESSAGE.pack(kind, number) + body)
