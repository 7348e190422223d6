"""The HTTP transport under the SDK's: it reaches one origin, at checked addresses, and alone knows the tokens."""

import contextlib
from urllib.parse import quote

import httpx2

from agent_box.policies.placeholders import filled, variables
from agent_box.policies.settings import McpServer
from agent_box.runner.tools.mcp.remote import Remote
from agent_box.sandbox.egress.routes import Route

_NEXT_ADDRESS_SECONDS = 3
# The protocol sets these, whatever an entry says. Nothing is compressed, so that the bound on bytes holds.
_NOT_THE_USERS = ("host", "accept", "accept-encoding", "content-type", "content-length", "transfer-encoding")


class OtherOrigin(httpx2.TransportError):
    """A request or a redirect is for another scheme, host or port than the server's."""

    def __init__(self, url: httpx2.URL) -> None:
        super().__init__(f"{url.scheme}://{url.netloc.decode()}")


class PinnedTransport(httpx2.AsyncBaseTransport):
    """Sends requests for one server along a route, with its tokens filled in.

    The libraries above log addresses and quote them in errors, so they get `url`, which has stand-ins for tokens.
    """

    def __init__(self, server: McpServer, remote: Remote, route: Route) -> None:
        stand_ins = {name: f"~{name}~" for name in variables([server.url]) if name in remote.tokens}
        self.url = httpx2.URL(filled(server.url, stand_ins.get))
        self._in_url = {text.encode(): quote(remote.tokens[name]).encode() for name, text in stand_ins.items()}
        self._headers = {
            name: filled(value, remote.tokens.get).strip()
            for name, value in server.headers.items()
            if name.lower() not in _NOT_THE_USERS
        }
        self._host = remote.host
        self._addresses = [remote.host] if route.upstream else list(route.addresses)
        self._inner = httpx2.AsyncHTTPTransport(proxy=_proxy(route))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        self._require_origin(request.url)
        response = await self._send_to_any(request)
        if response.has_redirect_location:
            try:
                self._require_origin(request.url.join(response.headers["location"]))
            except Exception:
                await response.aclose()
                raise
        return response

    async def aclose(self) -> None:
        await self._inner.aclose()

    def _require_origin(self, url: httpx2.URL) -> None:
        if (url.scheme, url.host, url.port) != (self.url.scheme, self.url.host, self.url.port):
            raise OtherOrigin(url)

    async def _send_to_any(self, request: httpx2.Request) -> httpx2.Response:
        *earlier, last = self._addresses
        for address in earlier:
            with contextlib.suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await self._send(request, address, {"timeout": {"connect": _NEXT_ADDRESS_SECONDS}})
        return await self._send(request, last, {})

    async def _send(self, request: httpx2.Request, address: str, extensions: dict[str, object]) -> httpx2.Response:
        path = request.url.raw_path
        for stand_in, token in self._in_url.items():
            path = path.replace(stand_in, token)
        if address != self._host:  # the certificate must still be the name's
            extensions = extensions | {"sni_hostname": self._host}
        headers = request.headers.copy()
        headers.update(self._headers | {"accept-encoding": "identity"})
        response = await self._inner.handle_async_request(
            httpx2.Request(
                request.method,
                request.url.copy_with(host=address, raw_path=path),
                headers=headers,
                stream=request.stream,
                extensions={**request.extensions, **extensions},
            )
        )
        self._addresses = [address]  # a session lives on one machine
        return response


def _proxy(route: Route) -> httpx2.Proxy | None:
    if not (upstream := route.upstream):
        return None
    login = (upstream.user.decode(errors="replace"), upstream.password.decode(errors="replace"))
    return httpx2.Proxy(f"{upstream.scheme}://{upstream.address}", auth=login if any(login) else None)
