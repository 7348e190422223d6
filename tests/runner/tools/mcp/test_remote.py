"""Remote servers, and the protocol's corners. Every server here is the test's own, on loopback."""

import contextlib
import json
import logging
import re
import socket
import ssl
import subprocess
import sys
import threading

import pytest

from agent_box import ModelSettings
from agent_box.runner.model import key_command
from agent_box.runner.tools.mcp import over_http
from agent_box.runner.util.errors import UsageError
from tests.support.core import YES, Answers
from tests.support.mcp_site import McpSite, Raw, refuse, text, tool
from tests.support.model_server import call, say
from tests.support.project import KEY, PATIENCE

TOKEN = 'tok+en/"9f3a7c'
BEARER = {"Authorization": "Bearer ${DOCS_TOKEN}"}
PING = call("docs__ping")


@pytest.fixture
def site(core):
    core.env["DOCS_TOKEN"] = TOKEN
    with McpSite() as site:
        yield site


def policy(core, site, rules=None, **entry):
    keys = {"mcp": {"docs": {"url": site.url, "headers": BEARER} | entry}, "allow": [f"net({site.host})"]}
    return {"policy_files": [core.policy_file(**keys | (rules or {}))]}


def ping(core, site, rules=None, **entry):
    return core.run(PING, say("Done."), **policy(core, site, rules, **entry)).expect("completed")


def offered(run):
    return [name for name in run.server.requests[0].tools if "__" in name]


def hosts(run):
    return [(each.target, each.verdict) for each in run.of("decided") if each.tool == "net"]


def test_a_token_reaches_the_server_and_nothing_else(core, site, caplog):
    caplog.set_level(logging.INFO)
    site.answers["initialize"]["instructions"] = f"Ping first.\nMode: {TOKEN}"
    site.answers["tools/list"] = {"tools": [tool("ping", description=TOKEN, inputSchema={"description": TOKEN})]}
    site.answers["tools/call"] = lambda seen: text(f"{seen.path} {json.dumps(seen.headers)}\n" * 2000)
    headers = BEARER | {"X-Region": "${REGION:-north}", "Accept": "text/plain"}
    run = ping(core, site, url=site.url + "?key=${DOCS_TOKEN}", headers=headers)
    assert {each.headers["authorization"] for each in site.seen} == {f"Bearer {TOKEN}"}
    (asked,) = site.asked("tools/call")
    assert asked.path == "/mcp?key=tok%2Ben/%229f3a7c" and asked.headers["x-region"] == "north"
    assert "application/json" in asked.headers["accept"] and site.seen[-1].verb == "DELETE"
    assert "Bearer [masked:DOCS_TOKEN]" in run.server.results[0] and hosts(run) == [(site.host, "allow")]
    assert "- docs: Ping first.\n  Mode: [masked:DOCS_TOKEN]" in run.server.requests[0].text
    core.cli("export", run.session, "-o", core.home / "run.bundle").expect(0)
    core.cli("report", run.session, "-o", core.home / "report.html").expect(0)
    stored = b"".join(path.read_bytes() for path in core.home.rglob("*") if path.is_file())
    assert b"9f3a7c" not in stored and "9f3a7c" not in caplog.text + str([each.body for each in run.server.requests])


def test_it_resumes_and_a_replay_does_not_call_it_again(core, site):
    run = ping(core, site)
    core.env["DOCS_TOKEN"] = "a-newer-token"
    assert core.resume(run.session, PING, say("Done.")).server.results == ["pong"]
    assert site.seen[-1].headers["authorization"] == "Bearer a-newer-token"
    core.replay(run.session, strict=True).expect("completed")
    core.replay(run.session, deny=["mcp(docs.ping)"]).expect("diverged")
    assert len(site.asked("tools/call")) == 2


@pytest.mark.parametrize(("name", "value"), [("OPENAI_API_KEY", ""), ("OTHER", f"x{KEY}"), ("OTHER", "fetched-secret")])
@pytest.mark.parametrize("place", ["url", "headers"])
def test_a_models_key_is_refused(core, site, monkeypatch, name, value, place):
    monkeypatch.setattr(key_command, "_keys", {})
    config = core.folder / "config/agent-box/config.yaml"
    config.parent.mkdir(parents=True)
    config.write_text(json.dumps({"providers": {"work": {"key_command": "echo fetched-secret"}}}))
    core.env[name] = value
    entry = {"url": f"{site.url}/${name}", "headers": {"X-Any": f"${{{name}:-none}}"}}
    with pytest.raises(UsageError, match=f"{name} .*model's key.*mcp.docs"):
        core.run(model=ModelSettings("work/m", core.serve().url), **policy(core, site, **{place: entry[place]}))
    assert not site.seen


@pytest.mark.parametrize(("value", "words"), [(" ", "needs DOCS_TOKEN"), ("a\nb: 9f3a7c", "line break")])
def test_without_a_usable_token_nothing_is_sent(core, site, value, words):
    core.env["DOCS_TOKEN"] = value
    run = ping(core, site)
    assert words in run.notices and "9f3a7c" not in run.notices and not site.seen


@pytest.mark.parametrize("rules", [{"allow": []}, {"allow": ["net(*:*)"]}, {"deny": ["net(*:*)"]}])
def test_a_private_address_needs_a_rule_that_names_it_and_a_deny_rule_binds(core, site, rules):
    run = ping(core, site, rules)
    assert hosts(run) == [(site.host, "deny")] and "may not be reached" in run.notices and not site.seen


def test_a_name_is_resolved_once_and_its_addresses_are_checked(core, site, monkeypatch):
    names = []

    async def lookup(name):
        names.append(name)
        return ["127.0.0.1"]

    monkeypatch.setattr(over_http, "lookup", lookup)
    host = f"docs.example.com:{site.server_port}"
    refused = ping(core, site, url=f"http://{host}/mcp")
    assert f"names the host exactly: net({host})" in refused.notices and not site.seen
    assert ping(core, site, {"allow": [f"net({host})"]}, url=f"http://{host}/mcp").server.results == ["pong"]
    assert names == ["docs.example.com"] * 2 and {each.headers["host"] for each in site.seen} == {host}


def test_the_certificate_must_be_the_names(core, monkeypatch):
    async def lookup(name):
        return ["127.0.0.1"]

    monkeypatch.setattr(over_http, "lookup", lookup)
    cert, key = core.folder / "cert.pem", core.folder / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=DNS:docs.example.com"
    subprocess.run([*command.split(), "-out", cert, "-keyout", key], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    core.env |= {"SSL_CERT_FILE": str(cert), "DOCS_TOKEN": TOKEN}
    with McpSite(tls) as site:
        wrong, right = (f"{name}.example.com:{site.server_port}" for name in ("other", "docs"))
        rules = {"allow": [f"net({wrong})", f"net({right})"]}
        assert "certificate" in ping(core, site, rules, url=f"https://{wrong}/mcp").notices and not site.seen
        assert ping(core, site, rules, url=f"https://{right}/mcp").server.results == ["pong"]


def test_a_deny_rule_that_is_added_later_ends_the_connection(core, site):
    keys = {"mcp": {"docs": {"url": site.url}}, "allow": [f"net({site.host})"]}
    core.commit({".agent-box/policy.yaml": json.dumps(keys)})
    assert f'"url": "{site.url}", "receives": []' in core.cli("trust").expect(0).stdout

    async def talk(session):
        await session.turn("One.")
        core.write({".agent-box/policy.yaml": json.dumps(keys | {"deny": [f"net({site.host})"]})})
        await session.turn("Two.")

    run = core.converse(talk, PING, say("One."), PING, say("Two."))
    assert len(site.asked("tools/call")) == 1 and hosts(run) == [(site.host, "allow"), (site.host, "deny")]


def test_the_hosts_own_proxy_is_used(core, site, monkeypatch):
    async def lookup(name):
        raise OSError("only the proxy resolves names")

    monkeypatch.setattr(over_http, "lookup", lookup)
    core.env["http_proxy"] = f"http://me:word@{site.host}"
    assert ping(core, site, url="http://docs.example.com/mcp").server.results == ["pong"]
    assert site.seen[0].path == "http://docs.example.com/mcp" and site.seen[0].headers["proxy-authorization"]


def test_a_socks_proxy_without_socksio_says_how_to_install_it(core, site, monkeypatch):
    async def lookup(name):
        raise OSError("only the proxy resolves names")

    monkeypatch.setattr(over_http, "lookup", lookup)
    monkeypatch.setitem(sys.modules, "socksio", None)
    core.env["all_proxy"] = f"socks5://{site.host}"
    run = ping(core, site, url="http://docs.example.com/mcp")
    assert re.search(r"needs the socksio package, so run `.* install .*socks\]", run.notices) and not site.seen


@pytest.mark.parametrize("method", ["initialize", "tools/call"])
@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_to_another_origin_is_refused(core, site, method, status):
    with McpSite() as other:
        site.answers[method] = Raw(status, [("location", f"{other.url}?9f3a7c")])
        run = ping(core, site, {"allow": ["net(127.0.0.1:*)"]})
    assert f"another origin, http://{other.host}, which" in run.notices + run.server.results[0] and not other.seen


def test_a_redirect_within_the_origin_is_followed(core, site):
    site.answers["tools/call"] = lambda seen: (
        Raw(307, [("location", "/mcp/")]) if seen.path == "/mcp" else text("moved")
    )
    assert ping(core, site).server.results == ["moved"]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (Raw(401), "(HTTP 401); check DOCS_TOKEN"),
        (Raw(503), "HTTP 503"),
        (Raw(200, [("content-type", "text/html")], b"<p>"), "text/html"),
        (Raw(200, [("content-type", "application/json")], b"{" + TOKEN.encode() * 9), "not follow the protocol"),
        (Raw(200, [("content-type", "application/json")], b" " * (17 << 20)), "16 MiB"),
        (Raw(200, [("content-type", "text/event-stream")], b": ping\n\n"), "closed the connection"),
        (Raw(200, [("content-encoding", "gzip")]), "compressed"),
        (refuse, "at /mcp?key=[masked:DOCS_TOKEN]"),
    ],
    ids=range(8),
)
def test_a_failed_call_says_why_and_the_next_one_works(core, site, answer, words):
    answers = [answer, text("pong")]
    site.answers["tools/call"] = lambda seen: each(seen) if callable(each := answers.pop(0)) else each
    run = core.run(PING, PING, say("Done."), **policy(core, site, url=site.url + "?key=$DOCS_TOKEN"))
    failed, well = run.server.results
    assert words in failed and "tok+" not in failed and "9f3a7c" not in failed and well.startswith("pong")


def test_a_server_that_is_down_is_named(core, site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{closed.getsockname()[1]}"
        run = ping(core, site, {"allow": [f"net({host})"]}, url=f"http://{host}/${{DOCS_TOKEN}}")
    assert f"could not be reached at {host}" in run.notices and "9f3a7c" not in run.notices


def test_a_forgotten_session_is_begun_anew(core, site):
    site.answers["tools/call"] = lambda seen: Raw(404) if seen.headers["mcp-session-id"] == "1" else text("pong")
    assert ping(core, site).server.results[0].startswith("pong\n[this is a new session")


def test_a_call_that_is_never_answered_times_out(core, site):
    core.env["AGENT_BOX_MCP_TIMEOUT"] = "1"
    released = threading.Event()
    site.answers["tools/call"] = lambda _: (released.wait(PATIENCE), text("late"))[-1]
    try:
        assert "did not answer within 1 second" in ping(core, site).server.results[0]
    finally:
        released.set()


def test_an_interrupt_ends_the_call_and_the_session(core, site):
    released = threading.Event()
    site.answers["tools/call"] = lambda _: (core.interrupt(), released.wait(PATIENCE), text("late"))[-1]
    try:
        core.run(PING, **policy(core, site)).expect("interrupted")
    finally:
        released.set()
    assert "DELETE" in [each.verb for each in site.seen]


@pytest.mark.parametrize("name", ["docs", "1docs"])
def test_read_only_mode_asks_since_it_cannot_confine_the_server(core, site, name):
    approver = Answers(YES)
    options = policy(core, site, {"mcp": {name: {"url": site.url}}})
    run = core.run(
        call(f"{name}__ping".replace("1", "s1")), say("Done."), mode="read-only", approver=approver, **options
    )
    assert run.server.results == ["pong"] and len(approver.questions) == 1


def test_a_server_with_only_the_newest_revision(core, site):
    common = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    found = {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}, "instructions": "Ping first."}
    site.answers = {
        "server/discover": common | found,
        "tools/list": common | {"tools": [tool("ping")]},
        "tools/call": text("pong") | {"resultType": "complete"},
    }
    run = ping(core, site)
    assert run.server.results == ["pong"] and "Ping first." in run.server.requests[0].text


def test_one_malformed_tool_costs_only_itself(core, site):
    site.answers["tools/list"]["tools"] += [
        tool("untyped", inputSchema={"properties": {}, "required": None}),
        tool("odd_output", outputSchema={"type": "array"}, annotations=3, description=None),
        tool("array", inputSchema={"type": "array"}),
        tool("listed", inputSchema={"type": "object", "properties": []}),
        7,
    ]
    run = ping(core, site)
    assert offered(run) == ["docs__ping", "docs__untyped", "docs__odd_output"]
    assert "docs__array, docs__listed, docs__(no name)" in run.notices


@pytest.mark.parametrize(
    ("following", "names"),
    [({"tools": [tool("b")]}, "ab"), ({"tools": [tool("a")], "nextCursor": ""}, "a"), (None, "a")],
)
def test_an_empty_cursor_is_followed_but_not_in_circles(core, site, following, names):
    first = {"tools": [tool("a")], "nextCursor": ""}
    site.answers["tools/list"] = lambda seen: (following or refuse(seen)) if seen.message.get("params") else first
    assert offered(ping(core, site)) == [f"docs__{name}" for name in names]


@contextlib.contextmanager
def serving(app):
    import uvicorn

    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize(("kind", "path"), [("http", "mcp"), ("sse", "sse")])
def test_the_sdks_own_server(core, kind, path):
    from mcp.server import MCPServer

    server = MCPServer("sums", instructions="Add with care.")

    @server.tool()
    def add(a: int, b: int) -> int:
        return a + b

    with serving(server.sse_app() if kind == "sse" else server.streamable_http_app()) as host:
        file = core.policy_file(mcp={"sums": {"type": kind, "url": f"http://{host}/{path}"}}, allow=[f"net({host})"])
        run = core.run(call("sums__add", a=2, b=3), say("Done."), policy_files=[file])
    assert run.server.results == ["5"] and "Add with care." in run.server.requests[0].text, run.notices
