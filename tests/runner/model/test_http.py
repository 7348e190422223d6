import asyncio
import itertools
import os
import re
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import aclosing
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from agent_box.runner.model import http
from agent_box.runner.model.config import ModelConfig
from agent_box.runner.model.providers import Provider
from agent_box.runner.model.registry import ModelSettings, open_model
from agent_box.runner.model.types import ModelError
from tests.runner.model.helpers import HELLO, KEY, ask, model_at, reply_of
from tests.support.model_server import ModelServer, bash, delta, dropped, error, event, raw, say, stalled


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


def failure(url):
    with pytest.raises(ModelError) as caught:
        ask(model_at(url))
    assert KEY not in str(caught.value) and "\n" not in str(caught.value)
    return caught.value


def test_the_debug_log_has_no_credentials_query_or_body(caplog):
    caplog.set_level("DEBUG", "agent_box")
    with ModelServer(say("hush"), error(401, f"hush {KEY}")) as server:
        url = server.url.replace("//", "//me:hush@") + "?token=hush"
        ask(model_at(url))
        failure(url)
    for line in (f"request to {server.url}: sending", "status 200 after", "status 401 after", "received"):
        assert line in caplog.text
    assert "hush" not in caplog.text and KEY not in caplog.text


def test_steps_share_a_connection():
    with ModelServer(then=say("Héllo 😀 there") + bash("ls")) as server:
        message = ask(model_at(server.url), HELLO, HELLO, HELLO).message
    assert (message.text, message.calls[0].arguments) == ("Héllo 😀 there", '{"command": "ls"}')
    assert len({seen.port for seen in server.requests}) == 1
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize("tail", ["/", "/chat/completions"])
def test_the_path_goes_before_the_query(tail):
    with ModelServer() as server:
        ask(model_at(f"{server.url}{tail}?api-version=1"))
    assert server.requests[0].path == "/v1/chat/completions?api-version=1"


@pytest.mark.parametrize("fault", [stalled, dropped])
def test_nothing_after_done_matters(fault):
    stream = event(delta(content="Hi")) + event("[DONE]") + event(delta(content="!"))
    with ModelServer(fault(raw(*(bytes([byte]) for byte in stream)))) as server:
        assert ask(model_at(server.url)).message.text == "Hi"


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (error(401, f"{KEY} is wrong"), "fatal", "LLM_API_KEY"),
        (raw(event({"error": f"{KEY} is busy"})), "transient", "is busy"),
        (raw(status=307, headers={"Location": "/v2"}), "fatal", "redirects to /v2"),
        (dropped(say("half")), "transient", "broke"),
        (dropped(error(400, "said in full")), "fatal", "said in full"),
        (raw(), "transient", "before the reply was whole"),
        (raw(b"<html>Welcome</html>"), "fatal", "did not answer with a stream"),
        (raw(b'{"error": "prompt too long"}'), "overflow", "prompt too long"),
        (replace(raw(status=500), pieces=itertools.repeat(b"a" * 9999)), "transient", "answered 500"),
    ],
)
def test_failures(answer, kind, words):
    with ModelServer(answer) as server:
        caught = failure(server.url)
    assert (caught.kind, len(server.requests)) == (kind, 1) and words in str(caught)


def test_retry_after_arrives():
    with ModelServer(error(429, "wait", {"Retry-After": "7"})) as server:
        assert failure(server.url).retry_after == 7


def test_an_endless_stream_is_refused(monkeypatch):
    monkeypatch.setattr(http, "MAX_STREAM_BYTES", 10_000)
    with ModelServer(replace(raw(), pieces=itertools.repeat(event({})))) as server:
        assert "over 10,000 bytes" in str(failure(server.url))


@pytest.mark.parametrize("answer", [stalled(say("half")), replace(raw(), pieces=itertools.repeat(b": ping\n\n"))])
def test_a_stall_times_out(answer, monkeypatch):
    monkeypatch.setattr(http, "STALL_SECONDS", 0.2)
    with ModelServer(answer) as server:
        caught = failure(server.url)
    assert caught.kind == "transient" and "stalled" in str(caught)


def test_the_model_works_after_a_cancelled_request():
    async def main(server):
        async with aclosing(model_at(server.url)) as model:
            task = asyncio.create_task(reply_of(model))
            await asyncio.to_thread(server.stalling.wait, 30)
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            return await reply_of(model)

    with ModelServer(stalled(say("half")), say("whole")) as server:
        assert asyncio.run(main(server)).message.text == "whole"


def test_a_refused_connection_names_the_address_and_the_fix():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}/v1"
        caught = failure(f"http://me:{KEY}@{address}?key={KEY}")
    assert caught.kind == "fatal" and f"http://{address} (" in str(caught) and "--base-url" in str(caught)


def test_an_unknown_host(monkeypatch):
    def no_such_host(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_host)
    assert "http://model.invalid/v1 (unknown host); check --base-url" in str(failure("http://model.invalid/v1"))


def test_the_proxy_is_used_except_for_loopback(monkeypatch):
    with ModelServer(then=say("proxy")) as proxy, ModelServer(say("direct")) as server:
        monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
        assert ask(model_at("http://model.invalid/v1")).message.text == "proxy"
        assert ask(model_at(server.url)).message.text == "direct"
    assert proxy.requests[0].path == "http://model.invalid/v1/chat/completions"


def test_an_unusable_proxy_is_named(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", f"gopher://me:{KEY}@proxy.invalid")
    assert "ALL_PROXY" in str(failure("http://model.invalid/v1"))


def test_a_socks_proxy_without_socksio_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "socksio", None)
    with ModelServer() as proxy:
        monkeypatch.setenv("ALL_PROXY", proxy.url.removesuffix("/v1").replace("http://", f"socks5://me:{KEY}@"))
        message = str(failure("http://model.invalid/v1"))
    assert re.search(r"\(ALL_PROXY\).* needs the socksio package, so run `.* install .*socks\]", message)


def test_certificates_are_checked_and_loaded_only_for_https(tmp_path, monkeypatch):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    with ModelServer(tls=tls) as secure, ModelServer() as plain:
        assert "issuer's certificate" in str(failure(secure.url))
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        assert ask(model_at(secure.url)).message.text == "Done."
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing"))
        assert "could not be loaded" in str(failure(secure.url))
        assert ask(model_at(plain.url)).message.text == "Done."


def test_opening_a_model_does_not_import_httpx():
    code = "import sys, agent_box.runner.model.registry as r; r.open_model(r.ModelSettings('ollama/m'), {});"
    assert subprocess.check_output([sys.executable, "-c", code + "print('httpx' in sys.modules)"]) == b"False\n"


@pytest.mark.parametrize(
    "answer", [error(404, "No"), raw(b"<html>"), raw(status=302, headers={"Location": "/b"}), None]
)
@pytest.mark.parametrize(
    "source", ["--base-url", "the base_url in your config", "providers.ollama.base_url in your config", "OLLAMA_HOST"]
)
def test_a_failure_names_where_the_address_came_from(source, answer):
    with ModelServer(then=answer) as server, socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        url = {source: server.url if answer else f"http://127.0.0.1:{unused.getsockname()[1]}/v1"}
        own = url.get("providers.ollama.base_url in your config")
        model = open_model(
            ModelSettings("ollama/m", url.get("--base-url")),
            url,
            ModelConfig((Provider("ollama", own, needs_key=False),) if own else ()),
            ModelSettings("ollama/m", url.get("the base_url in your config")),
        )
        with pytest.raises(ModelError) as caught:
            ask(model)
    assert source in str(caught.value) and "--base-url" not in str(caught.value).replace(source, "")


@pytest.mark.parametrize(
    ("scheme", "variable"), [("http", "HTTP_PROXY"), ("https", "https_proxy"), ("https", "ALL_PROXY")]
)
def test_a_407_names_the_proxys_credentials(monkeypatch, scheme, variable):
    class Refusing(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(407, explain="Invalid API key")

        do_POST = do_CONNECT

    monkeypatch.setattr(http, "is_loopback", lambda host: False)
    with HTTPServer(("127.0.0.1", 0), Refusing) as proxy:
        address = f"127.0.0.1:{proxy.server_port}"
        monkeypatch.setenv(variable, f"http://me:hush@{address}")
        threading.Thread(target=proxy.handle_request, daemon=True).start()
        caught = failure(f"{scheme}://{address}/v1")
    assert f"user name and password in {variable}" in str(caught) and not re.search("base.url|hush", str(caught))
    assert caught.kind == "fatal" and not caught.bad_key
