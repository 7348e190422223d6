import random

import pytest

from agent_box.policies.decision import STRICTEST_FIRST, Rule
from agent_box.policies.hosts import HostRules, check_pattern, names_exactly, pattern_for


def rule(pattern, verdict="allow", kind="net"):
    return Rule(verdict, kind, pattern, "test")


@pytest.mark.parametrize(
    ("written", "normal"),
    [
        (" Example.COM. ", "example.com"),
        ("*.Example.com.:08080", "*.example.com:8080"),
        ("*", "*"),
        ("*:*", "*:*"),
        ("Bücher.example", "xn--bcher-kva.example"),
        ("*.faß.example", "*.xn--fa-hia.example"),
        ("my_db:5432", "my_db:5432"),
        ("192.0.2.1:*", "192.0.2.1:*"),
        ("[2001:DB8:0::1]:81", "[2001:db8::1]:81"),
        ("[::ffff:192.0.2.1]", "192.0.2.1"),
    ],
)
def test_normal_form(written, normal):
    assert check_pattern(written) == normal


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("https://example.com/a", "is a URL.*write 'example.com'"),
        ("example.com/a", "has a path"),
        ("me@example.com", "user name"),
        ("10.0.0.0/8", "range"),
        ("", "missing"),
        (":80", "missing"),
        *((f"example.com:{port}", "not a port") for port in ("", "0", "65536", "http", "80-90", "²")),
        ("example.com:80:443", "more than one port"),
        *((name, "wildcard") for name in ("*example.com", "a.*.com", "example.*", "**.example.com")),
        *((name, "not a host name") for name in (".example.com", "a..b", "a b", "a,b", "a\nb", "*.", "x" * 64)),
        *((name, "IPv4") for name in ("010.0.0.1", "127.1", "0x7f000001", "*.0.0.1", "256.0.0.1")),
        ("::1", "brackets"),
        *((name, "IPv6") for name in ("[example.com]", "[fe80::1%eth0]", "[::1")),
    ],
)
def test_bad_patterns(written, cause):
    with pytest.raises(ValueError, match=cause):
        check_pattern(written)


@pytest.mark.parametrize(
    ("pattern", "host", "port", "matches"),
    [
        ("example.com", "example.com", 80, True),
        ("Example.com.", "example.com", 443, True),
        ("example.com", "example.com", 8080, False),
        ("example.com", "a.example.com", 443, False),
        ("example.com:443", "example.com", 80, False),
        ("*.example.com", "a.b.example.com", 443, True),
        ("*.example.com", "example.com", 443, False),
        ("*.example.com", "badexample.com", 443, False),
        ("*", "example.com", 22, False),
        ("*:*", "2001:db8::1", 22, True),
        ("[2001:db8::1]", "2001:db8::1", 443, True),
    ],
)
def test_matching(pattern, host, port, matches):
    assert bool(HostRules([rule(pattern)]).match(host, port)) == matches


def test_the_strictest_wins_and_then_an_exact_name_in_any_order():
    generator = random.Random(1)
    patterns = ["*", "*:*", "*.example.com", "*.com:443", "a.example.com", "a.example.com:*"]
    for _ in range(300):
        rules = [rule(generator.choice(patterns), generator.choice(STRICTEST_FIRST)) for _ in range(3)]
        others = [rule("b.example.com", "deny"), rule("*", "deny", "bash")]
        found = HostRules(others + rules).match("a.example.com", 443)
        assert found.verdict == min((each.verdict for each in rules), key=STRICTEST_FIRST.index)
        assert names_exactly(found) == any(each.pattern[0] == "a" for each in rules if each.verdict == found.verdict)


def test_any_text_is_refused_or_has_a_stable_normal_form():
    generator, parts, accepted = random.Random(2), [*"a.B*:[]1/ü ", "::", "*.", ".com", "80"], 0
    for _ in range(5000):
        try:
            normal = check_pattern("".join(generator.choices(parts, k=generator.randint(1, 6))))
        except ValueError:
            continue
        accepted += 1
        assert check_pattern(normal) == normal
    assert accepted > 100


def test_suggested_patterns():
    assert pattern_for("example.com", 443) == pattern_for("example.com", 80) == "example.com"
    assert pattern_for("2001:db8::1", 81) == "[2001:db8::1]:81"
