"""The proxy's pure parts. Nothing here opens a socket."""

import asyncio
import contextlib
import random
import ssl

import h11
import pytest

from agent_box.sandbox.egress import relay
from agent_box.sandbox.egress.addresses import Target, parse_target, reach, why_forbidden
from agent_box.sandbox.egress.environment import certificates, variables, with_java_options
from agent_box.sandbox.egress.hello import Hello
from agent_box.sandbox.egress.judge import BadRequest, Forbidden, Unreachable
from agent_box.sandbox.egress.routes import Router
from agent_box.sandbox.egress.upstream import upstream_for
from agent_box.sandbox.guest.proxy import CA_FILE

REACH = {
    "public": "example.com 8.8.8.8 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::808:808",
    "private": "127.0.0.1 0.0.0.0 10.0.0.1 172.16.0.1 192.168.0.1 100.64.0.1 198.18.0.1 224.0.0.1 255.255.255.255 "
    "192.0.0.8 :: ::1 fd00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::7f00:1 2002:7f00:1:: ::127.0.0.1",
    "never": "169.254.169.254 169.254.0.1 fe80::1%eth0 100.100.100.200 168.63.129.16 192.0.0.192 fd00:ec2::254 "
    "::ffff:169.254.169.254 ::169.254.169.254 64:ff9b::a9fe:a9fe 64:ff9b:1::a9fe:a9fe 2002:a9fe:a9fe:: "
    "2001:0:808:808::5601:5601 2606:4700::5efe:a9fe:a9fe metadata.google.internal",
}


@pytest.mark.parametrize(("kind", "host"), [(kind, host) for kind, hosts in REACH.items() for host in hosts.split()])
def test_reach(kind, host):
    assert reach(host) == kind
    assert (why_forbidden(host, private=False) is None) == (kind == "public")
    assert (why_forbidden(host, private=True) is None) == (kind != "never")


@pytest.mark.parametrize("text", ["127.1", "2130706433", "0x7F000001", "0177.0.0.1", "127.0.0.1.", "[::ffff:7f00:1]"])
def test_an_address_has_one_spelling(text):
    assert parse_target(f"{text}:81") == ("127.0.0.1", 81)


@pytest.mark.parametrize(
    "text", ["", "a", "a:0", "a:65536", "a..b:1", "a b:1", "a@b:1", "1.2.3.4.5:1", "08.1:1", "[fe80::1%1]:1", "é:1"]
)
def test_bad_targets(text):
    with pytest.raises(BadRequest):
        parse_target(text)


def client_hello(name):
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


def pieces(data, generator):
    while data:
        size = generator.choice([1, 2, 7, 200])
        yield data[:size]
        data = data[size:]


def test_a_hello_is_read_however_it_is_cut():
    generator, message = random.Random(1), client_hello("example.com")[5:]
    for _ in range(200):
        records = b"".join(b"\x16\3\1" + len(part).to_bytes(2) + part for part in pieces(message, generator))
        reader = Hello()
        *early, last = [reader.feed(part) for part in pieces(records, generator)]
        assert (set(early), last, reader.received) == ({None}, ["example.com"], records)
    assert Hello().feed(client_hello("192.0.2.1")) == []


def test_a_damaged_hello_is_read_or_refused():
    generator, whole, refused = random.Random(2), client_hello("example.com"), 0
    for _ in range(2000):
        data = bytearray(whole)
        data[generator.randrange(200)] = generator.randrange(256)
        try:
            Hello().feed(bytes(data))
        except Forbidden:
            refused += 1
    assert 0 < refused < 2000
    with pytest.raises(Forbidden):
        Hello().feed((b"\x16\3\1\x40\0\1" + b"\xff" * 0x3FFF) * 5)


def test_a_request_keeps_one_framing_and_no_upgrade_to_http2():
    headers = {"Host": "a", "Content-Length": "1", "Transfer-Encoding": "chunked", "Upgrade": "h2c", "X": "1", "Y": "2"}
    request = h11.Request(method="POST", target="/", headers=[*headers.items(), ("Connection", "x, transfer-encoding")])
    assert relay.forwarded_headers(request) == [(b"Transfer-Encoding", b"chunked"), (b"Y", b"2")]
    assert relay.connection_headers(request) == [(b"Connection", b"close")]


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("*", "example.com", True),
        ("a.test, Example.com", "a.example.com", True),
        (".example.com", "example.com", True),
        ("example.com", "badexample.com", False),
        ("example.com:443", "example.com", True),
        ("example.com:80", "example.com", False),
        ("10.0.0.0/8", "10.1.2.3", True),
        ("2.3", "10.1.2.3", False),
        ("[fd00::1]:443", "fd00::1", True),
    ],
)
def test_no_proxy(no_proxy, host, direct):
    environ = {"HTTPS_PROXY": "proxy.example.com:3128", "NO_PROXY": no_proxy}
    assert (upstream_for(environ, "https", Target(host, 443)) is None) == direct


@pytest.mark.parametrize(
    "value", ["ftp://me:secret@a", "http://me:secret@a:b", "http://secret:1/x@a", "http://[secret"]
)
def test_a_bad_proxy_variable_is_named_but_not_shown(value):
    with pytest.raises(Unreachable, match="HTTP_PROXY") as caught:
        upstream_for({"HTTP_PROXY": value}, "http", Target("example.com", 80))
    assert "secret" not in str(caught.value)


def test_only_certificates_are_copied(tmp_path):
    certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
    path = tmp_path / "ca.pem"
    path.write_text(f"\ufeff{certificate}{certificate.replace('CERTIFICATE', 'PRIVATE KEY')}", "utf-8", newline="\r\n")
    assert certificates({"PIP_CERT": str(path), "SSL_CERT_FILE": str(tmp_path)}) == certificate
    assert variables({"PIP_CERT": str(path)})["GIT_SSL_CAINFO"] == CA_FILE
    assert variables({"NODE_EXTRA_CA_CERTS": str(path)}).keys() - variables({}).keys() == {"NODE_EXTRA_CA_CERTS"}
    assert variables({"SSL_CERT_FILE": str(tmp_path / "missing"), "HTTP_PROXY": "http://me:secret@a"}) == variables({})


@pytest.mark.parametrize(
    ("host", "address", "setting", "outcome"),
    [
        ("example.com", "198.18.0.7", "1", None),
        ("example.com", "198.19.0.7", "", "set AGENT_BOX_FAKE_IP_DNS=1"),
        ("example.com", "10.0.0.1", "1", "private"),
        ("198.18.0.7", "198.18.0.7", "1", "private"),
    ],
)
def test_fake_addresses_of_names_are_taken_only_with_the_setting(host, address, setting, outcome):
    async def resolve(_):
        return [address]

    routing = Router({"AGENT_BOX_FAKE_IP_DNS": setting}, resolve).route(Target(host, 443), private=False, tunnel=True)
    if outcome:
        with pytest.raises(Forbidden, match=outcome):
            asyncio.run(routing)
    else:
        assert asyncio.run(routing).addresses == [address]


def test_java_gets_the_proxy_before_the_users_own_options():
    env = with_java_options({"JAVA_TOOL_OPTIONS": "-Xmx1g"})
    assert "-Dhttps.proxyHost=127.0.0.1" in env["JAVA_TOOL_OPTIONS"] and env["JAVA_TOOL_OPTIONS"].endswith(" -Xmx1g")
    assert env["MAVEN_OPTS"].endswith(" $MAVEN_OPTS")
