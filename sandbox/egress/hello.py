"""Reads the server names from a TLS ClientHello."""

from agent_box.sandbox.egress.judge import Forbidden

HANDSHAKE = 22  # the first byte of a TLS connection
ACCESS_DENIED = bytes([21, 3, 3, 0, 2, 2, 49])  # a fatal alert
_CLIENT_HELLO = 1
_SERVER_NAME = b"\0\0"
_MAX_BYTES = 64 << 10
_MALFORMED = "its TLS hello is malformed or too large"


class Hello:
    """Collects a TLS ClientHello from a connection's first bytes, however they are cut into reads and records."""

    def __init__(self) -> None:
        self.received = bytearray()
        self._message = bytearray()
        self._at = 0

    def feed(self, data: bytes) -> list[str] | None:
        """Takes the next bytes, and returns the server names once the hello is whole. Raises `Forbidden`."""
        self.received += data
        while len(header := self.received[self._at : self._at + 5]) == 5:
            end = self._at + 5 + int.from_bytes(header[3:])
            if header[0] != HANDSHAKE or end == self._at + 5 or end > _MAX_BYTES:
                raise Forbidden(_MALFORMED)
            if end > len(self.received):
                break
            self._message += self.received[self._at + 5 : end]
            self._at = end
            if len(self._message) >= 4 + int.from_bytes(self._message[1:4]):
                return _names(bytes(self._message))
        return None


def _names(message: bytes) -> list[str]:
    body, surplus = _take(message[1:], 3)
    if message[0] != _CLIENT_HELLO or surplus:
        raise Forbidden(_MALFORMED)
    rest = body[34:]  # past the version and the random bytes
    for width in (1, 2, 1):  # the session, the ciphers, the compression methods
        _, rest = _take(rest, width)
    extensions = _take(rest, 2)[0] if rest else b""
    names = []
    while extensions:
        kind = extensions[:2]
        content, extensions = _take(extensions[2:], 2)
        entries = _take(content, 2)[0] if kind == _SERVER_NAME else b""
        while entries:
            name, entries = _take(entries[1:], 2)
            names.append(name.decode("latin-1"))
    return names


def _take(data: bytes, width: int) -> tuple[bytes, bytes]:
    """Returns a field that starts with its length, and what follows it."""
    end = width + int.from_bytes(data[:width])
    if end > len(data):
        raise Forbidden(_MALFORMED)
    return data[width:end], data[end:]
