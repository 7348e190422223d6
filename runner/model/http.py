"""Streams POSTs over kept-alive connections. The only module that uses httpx, and lazily."""

import asyncio
import ipaddress
import logging
import os
import socket
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, aclosing, suppress
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from agent_box.runner.model import failures
from agent_box.runner.model.sse import Splitter
from agent_box.runner.model.types import ModelError
from agent_box.runner.model.values import as_dict, parse
from agent_box.sandbox.watchdog import awake_timeout

if TYPE_CHECKING:
    import httpx

_logger = logging.getLogger(__name__)

CONNECT_SECONDS = 20.0
STALL_SECONDS = 600.0  # a model may think, or read a long prompt on a CPU, for minutes before its first word
DRAIN_SECONDS = 0.25
IDLE_SECONDS = 120.0
MAX_ERROR_BYTES = 64 * 2**10
MAX_STREAM_BYTES = 128 * 2**20

_HEADERS = {
    "Content-Type": "application/json",
    "Accept": "text/event-stream",
    "Accept-Encoding": "identity",
    "User-Agent": "agent-box",
}


def is_loopback(host: str) -> bool:
    """Says whether a host is `localhost` or a loopback address."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Endpoint:
    """One URL that answers a POST with server-sent events."""

    def __init__(
        self,
        base_url: str,
        path: str,
        headers: Mapping[str, str],
        peer: failures.Peer,
        stall_seconds: float | None = None,
    ) -> None:
        base = urlsplit(base_url)
        self._url = base._replace(path=base.path.rstrip("/").removesuffix(path) + path, fragment="")
        self._headers = {name.lower(): value for name, value in (*_HEADERS.items(), *headers.items())}
        self._stall_seconds = stall_seconds or STALL_SECONDS
        self._peer = peer
        self._client: httpx.AsyncClient | None = None
        self._blank: httpx.Request | None = None
        self._draining: set[asyncio.Task[None]] = set()
        self._has_answered = False

    async def events(self, body: bytes, is_last: Callable[[], bool]) -> AsyncGenerator[str, None]:
        """Posts `body`, and yields the data of each event until `is_last` says so. Raises `ModelError`."""
        import httpx

        address = self._peer.address  # which has neither credentials nor a query
        _logger.debug("request to %s: sending %d bytes", address, len(body))
        started = time.monotonic()
        response: httpx.Response | None = None
        try:
            await self._settle()
            client = self._client or self._new_client()
            self._client = client
            async with awake_timeout(self._stall_seconds):
                # Parsing the address and merging the headers anew would be a tenth of a step's cost.
                blank = self._blank or client.build_request("POST", self._url.geturl())
                self._blank = blank
                headers = [pair for pair in blank.headers.raw if pair[0].lower() != b"content-length"]
                request = httpx.Request("POST", blank.url, headers=headers, content=body, extensions=blank.extensions)
                response = await client.send(request, stream=True)
            self._has_answered = True
            _logger.debug(
                "request to %s: status %d after %.3f s", address, response.status_code, time.monotonic() - started
            )
            async with AsyncExitStack() as closing:
                closing.push_async_callback(response.aclose)
                pieces = response.aiter_bytes()
                if not response.is_success:
                    words = await self._read_error(pieces)
                    raise failures.from_response(self._peer, response.status_code, response.headers, words)
                async with aclosing(self._split(pieces)) as events:
                    async for event in events:
                        yield event
                        if is_last():
                            break
                # The reply is whole, so its calls can start while the connection is made ready for the next request.
                draining = asyncio.create_task(_drain(response, pieces))
                self._draining.add(draining)
                draining.add_done_callback(self._draining.discard)
                closing.pop_all()
        except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
            _logger.debug("request to %s: %s", address, type(error).__name__)
            raise self._explain(error) from None  # the original may quote a secret
        finally:
            received = response.num_bytes_downloaded if response else 0
            _logger.debug("request to %s: received %d bytes in %.3f s", address, received, time.monotonic() - started)

    async def aclose(self) -> None:
        """Closes the connections. A later request opens a new one."""
        await self._settle()
        client = self._client
        self._client = None
        if client:
            await client.aclose()

    async def _settle(self) -> None:
        if self._draining:
            await asyncio.wait(self._draining)

    def _new_client(self) -> "httpx.AsyncClient":
        import httpx

        limits = httpx.Limits(keepalive_expiry=IDLE_SECONDS)
        try:
            verify = self._url.scheme == "https" and _trusted_roots()  # loading them is slow
            # With a transport of its own, httpx ignores the proxy variables; no proxy can reach our loopback.
            direct = is_loopback(self._url.hostname or "")
            client = httpx.AsyncClient(
                headers=self._headers,
                verify=verify,
                limits=limits,
                timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
                transport=httpx.AsyncHTTPTransport(verify=verify, limits=limits) if direct else None,
            )
        except OSError as error:
            cause = f"The CA certificates could not be loaded ({error.strerror})"
            raise ModelError(f"{cause}; check SSL_CERT_FILE and SSL_CERT_DIR.") from None
        except (ValueError, ImportError, httpx.InvalidURL) as error:
            from agent_box.runner.util.extras import socks_advice

            names = ", ".join(sorted(name for name in os.environ if name.lower().endswith("_proxy")))
            fix = socks_advice() if isinstance(error, ImportError) else "name a proxy as http://HOST:PORT"
            raise ModelError(f"The proxy settings ({names}) cannot be used; {fix}.") from None
        # No request sends a cookie, and looking for them takes longer than reading the reply.
        client.cookies.extract_cookies = lambda response: None  # type: ignore[method-assign]
        return client

    async def _split(self, pieces: AsyncIterator[bytes]) -> AsyncGenerator[str, None]:
        splitter = Splitter()
        size = 0
        start = b""
        any_event = False
        patience = self._stall_seconds
        while True:
            async with awake_timeout(patience) as watchdog:
                piece = await anext(pieces, b"")
            patience = watchdog.left
            size += len(piece)
            if size > MAX_STREAM_BYTES:
                raise ModelError(f"{self._peer.address} sent over {MAX_STREAM_BYTES:,} bytes; set --max-output-tokens.")
            if not any_event:
                start += piece[: MAX_ERROR_BYTES - len(start)]
            for event in splitter.feed(piece) if piece else splitter.close():
                any_event = True
                yield event
                if not _is_ping(event):  # like keep-alive comments, these are no progress
                    patience = self._stall_seconds
            if not piece:
                break
        if not any_event and start.lstrip().startswith((b"{", b"[", b"<")):
            raise self._not_a_stream(start.decode(errors="replace"))

    def _not_a_stream(self, body: str) -> ModelError:
        value = parse(body)
        if isinstance(value, list) or as_dict(value).keys() & {"error", "message", "detail", "base_resp"}:
            return failures.from_event(self._peer, value)
        fix = f"check that {self._peer.address_source} is a model's API"
        return ModelError(f"{self._peer.address} did not answer with a stream; {fix}.")

    async def _read_error(self, pieces: AsyncIterator[bytes]) -> str:
        """Reads as much of the body as arrives, since the status is worth reporting without it."""
        import httpx

        body = b""
        with suppress(httpx.HTTPError, OSError):
            async with awake_timeout(CONNECT_SECONDS):
                while len(body) < MAX_ERROR_BYTES and (piece := await anext(pieces, b"")):
                    body += piece
        return body[:MAX_ERROR_BYTES].decode(errors="replace")

    def _explain(self, error: Exception) -> ModelError:
        import httpx

        address = self._peer.address
        if isinstance(error, TimeoutError):
            return ModelError(f"{address} stalled for {self._stall_seconds:g} seconds; try again.", "transient")
        if isinstance(error, httpx.InvalidURL):
            return ModelError(f"{address} is not a valid address; correct {self._peer.address_source}.")
        if isinstance(error, httpx.ProxyError) and str(error).startswith("407"):
            return failures.proxy_login_failed(self._peer)
        if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError):
            cause, fix = _why_unreachable(error, self._peer)
            # An address that has never answered is most likely wrong, and waiting won't mend it.
            message = f"Could not connect to {address} ({self._peer.quote(cause)}); {fix}."
            return ModelError(message, "transient" if self._has_answered else "fatal")
        cause = self._peer.quote(str(error) or type(error).__name__)
        return ModelError(f"The connection to {address} broke ({cause}); try again.", "transient")


def _trusted_roots() -> ssl.SSLContext:
    """Trusts what SSL_CERT_FILE or SSL_CERT_DIR names, or else the system's certificates and certifi's."""
    import certifi
    import httpx
    import truststore

    if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
        return httpx.create_ssl_context()
    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())  # a slim image may have none of its own
    return context


def _is_ping(event: str) -> bool:
    return len(event) < 100 and as_dict(parse(event)).get("type") in ("ping", "keepalive")


async def _drain(response: "httpx.Response", pieces: AsyncIterator[bytes]) -> None:
    """Reads an answer to its end, since only then is its connection used again."""
    import httpx

    with suppress(httpx.HTTPError, OSError):
        async with aclosing(response), asyncio.timeout(DRAIN_SECONDS):
            async for _ in pieces:
                pass
    response.stream = httpx.ByteStream(b"")  # it points back at the response, which would keep the request alive


def _why_unreachable(error: Exception, peer: failures.Peer) -> tuple[str, str]:
    """Returns the cause of a failure to connect, and what the user can do about it."""
    import httpx

    source = peer.address_source
    if isinstance(error, httpx.ProxyError):
        return f"the proxy said: {error}", f"check {failures.proxy_variable(peer)}, NO_PROXY and {source}"
    link: BaseException | None = error
    while link:
        if isinstance(link, socket.gaierror):
            return "unknown host", f"check {source}, your network and any proxy variables"
        if isinstance(link, ssl.SSLCertVerificationError):
            # From macOS's own verifier, it comes with no `verify_message`.
            cause = getattr(link, "verify_message", None) or str(link)
            return cause, f"check {source}, or name the issuer's certificate in SSL_CERT_FILE"
        if isinstance(link, ssl.SSLError):
            return "TLS failed", f"check whether {source} should start with http://"
        if isinstance(link, ConnectionRefusedError):
            return "connection refused", f"start the model's server, or check {source} and any proxy variables"
        link = link.exceptions[0] if isinstance(link, BaseExceptionGroup) else link.__cause__ or link.__context__
    return str(error) or "timed out", f"check {source}, your network and any proxy variables"
