"""`net(HOST[:PORT])` rules: how they are spelt, and which one applies to a connection."""

import ipaddress
import re
from collections.abc import Sequence

import idna

from agent_box.policies.decision import STRICTEST_FIRST, Rule

WEB_PORTS = (80, 443)
_MAX_PATTERN = 1000
_MAX_NAME = 253
_LABEL = re.compile(r"[a-z0-9_-]{1,63}")
_NUMBER = re.compile(r"[0-9]+|0x[0-9a-f]*")


def check_pattern(pattern: str) -> str:
    """Returns the normal form of `HOST[:PORT]`. Raises ValueError, with the cause and the fix."""
    text = pattern.strip()
    if len(text) > _MAX_PATTERN:
        raise ValueError(f"the host is over {_MAX_NAME} characters long; write one such as example.com")
    _refuse_url(text)
    host, port = split(text)
    return _host(host) if port is None else f"{_host(host)}:{_port(port)}"


def names_exactly(rule: Rule) -> bool:
    """Whether the rule names one host, on whichever ports."""
    return not rule.pattern.lstrip().startswith("*")


def pattern_for(host: str, port: int) -> str:
    """Returns the narrowest pattern that people would write for this connection."""
    return _bracketed(host) if port in WEB_PORTS else f"{_bracketed(host)}:{port}"


def displayed(host: str) -> str:
    """Returns a host in the letters that it was typed in, where its normal form has `xn--` labels."""
    try:
        return idna.decode(host.removeprefix("*.")) if "xn--" in host else host
    except UnicodeError:
        return host


class HostRules:
    """The `net` rules, indexed by host and port. Rules of other kinds are ignored."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self._best: dict[tuple[str, str], tuple[tuple[int, bool, int], Rule]] = {}
        for index, rule in enumerate(rules):
            if rule.kind != "net":
                continue
            host, port = split(check_pattern(rule.pattern))
            ranked = (STRICTEST_FIRST.index(rule.verdict), not names_exactly(rule), index), rule
            for each in [port] if port else map(str, WEB_PORTS):
                self._best[host, each] = min(ranked, self._best.get((host, each), ranked), key=lambda pair: pair[0])

    def match(self, host: str, port: int) -> Rule | None:
        """Returns the strictest rule for a normalised host; among equals, one that names it exactly, then the first."""
        labels = host.split(".")
        names = [_bracketed(host), "*", *(".".join(["*", *labels[at:]]) for at in range(1, len(labels)))]
        found = [self._best[name, each] for name in names for each in (str(port), "*") if (name, each) in self._best]
        return min(found, key=lambda pair: pair[0])[1] if found else None


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host and not host.startswith("[") else host


def _refuse_url(text: str) -> None:
    _, scheme, rest = text.rpartition("://")
    authority = re.split(r"[/?#]", rest)[0].rpartition("@")[2]
    if authority == text:
        return
    if re.fullmatch(r"[0-9a-fA-F.:\[\]]*[.:][0-9\]]*/[0-9]+", text):
        raise ValueError(f"{text!r} is a range of addresses; write a rule for each address")
    if scheme:
        cause = "is a URL"
    elif "@" in text:
        cause = "has a user name"
    else:
        cause = "has a path"
    raise ValueError(f"the rule {cause}, but only a host and a port can be matched; write {authority or 'a host'!r}")


def split(text: str) -> tuple[str, str | None]:
    """Returns the host and the port, if any, of `HOST[:PORT]`."""
    if text.endswith("]") or ":" not in text:
        return text, None
    if text.count(":") > 1 and not text.startswith("["):
        if re.fullmatch(r"[0-9a-fA-F:.]+", text) and ("::" in text or text.count(":") > 5):
            raise ValueError(f"{text!r} needs brackets; write an IPv6 address as [2001:db8::1] or [2001:db8::1]:8080")
        raise ValueError(f"{text!r} has more than one port; write a rule for each, or `:*` for any")
    host, _, port = text.rpartition(":")
    return host, port


def _port(text: str) -> str:
    if text == "*":
        return text
    if not re.fullmatch(r"[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise ValueError(f"{text!r} is not a port; write a number from 1 to 65535, or `*` for any")
    return str(int(text))


def _host(text: str) -> str:
    if not text:
        raise ValueError("the host is missing; write one such as example.com, or `*` for any")
    if text == "*":
        return text
    if text.startswith("["):
        return _ipv6(text)
    rest = text.removeprefix("*.")
    if "*" in rest:
        raise ValueError(f"{text!r} has a misplaced wildcard; write `*` alone or as the first label: *.example.com")
    name = _name(rest)
    if _NUMBER.fullmatch(name.rpartition(".")[2]):
        return _ipv4(name if rest == text else text)
    return name if rest == text else f"*.{name}"


def _name(text: str) -> str:
    name = text.lower()
    if not text.isascii():
        # The standard library's codec is the 2003 edition, which turns some names into other people's.
        try:
            name = idna.encode(text, uts46=True).decode()
        except UnicodeError:
            name = ""
    name = name.removesuffix(".")
    if len(name) > _MAX_NAME or not all(_LABEL.fullmatch(label) for label in name.split(".")):
        raise ValueError(f"{text!r} is not a host name; write one host in each rule, as example.com or *.example.com")
    return name


def _ipv4(text: str) -> str:
    try:
        return str(ipaddress.IPv4Address(text))
    except ValueError:
        raise ValueError(f"{text!r} is not an IPv4 address; write four plain numbers, such as 192.0.2.1") from None


def _ipv6(text: str) -> str:
    try:
        address = ipaddress.IPv6Address(text[1:-1] if text.endswith("]") and "%" not in text else "")
    except ValueError:
        raise ValueError(f"{text!r} is not an IPv6 address; write one such as [2001:db8::1]") from None
    return str(address.ipv4_mapped or f"[{address}]")
