"""Checks the parts of an MCP server's entry. No message quotes an address or a header, which may hold a token."""

import re
import shlex
from urllib.parse import parse_qsl, urlsplit

from agent_box.policies import hosts
from agent_box.policies.placeholders import PLACEHOLDER, respelt, variables
from agent_box.policies.spelling import quoted, suggestion

TRANSPORTS = ("stdio", "http", "sse")
_CREDENTIAL = re.compile("key|auth|token|secret|password|cookie", re.IGNORECASE)
_LEAST_TOKEN = 12  # characters; anything shorter is more likely a name
_WRITTEN_OUT = "a token is written out, and would be in every log of the policy; write ${NAME}, and set that variable."
_AS_ALLOW = "write allow rules in its place, as mcp(SERVER.TOOL)."
_AS_DENY = "write deny rules for the tools to leave out, as mcp(SERVER.TOOL)."
# What to do about the keys that other programs' entries have, by their names in lower case.
FOREIGN_KEYS = {
    **dict.fromkeys(("autoapprove", "alwaysallow", "trust"), _AS_ALLOW),
    **dict.fromkeys(("tools", "disabledtools", "includetools", "excludetools"), _AS_DENY),
    **dict.fromkeys(("serverurl", "httpurl"), "call it `url`."),
    **dict.fromkeys(("transport", "transporttype"), "call it `type`."),
    **dict.fromkeys(("timeout", "timeout_ms"), "AGENT_BOX_MCP_TIMEOUT sets the time limit for all servers."),
    **dict.fromkeys(("oauth", "auth"), "agent-box can't sign in to a server; give a token under `headers`."),
    "environment": "call it `env`.",
    "enabled": "remove it, or write `disabled: true`.",
    "envfile": "no file of variables is read; name them under `env` and sandbox.pass_env.",
    "headershelper": "no command is run on the host; give a token under `headers`, as ${NAME}.",
}


def check_transport(written: str) -> str:
    """Returns our name for a `type`, however other programs spell it. Raises ValueError."""
    plain = re.sub(r"[-_ ]", "", written).lower()
    name = {"streamablehttp": "http", "remote": "http", "local": "stdio"}.get(plain, plain)
    if name not in TRANSPORTS:
        raise ValueError(f"{quoted(written)} is not valid; {suggestion(written, TRANSPORTS)}")
    return name


def split_command(line: str) -> list[str]:
    """Splits a command that is written as one line. Raises ValueError if it would need a shell."""
    try:
        words = shlex.split(line) if len(line.split()) > 1 else line.split()
    except ValueError:
        raise ValueError("its `command` has a quote that is never closed; close it.") from None
    if {"&&", "||", "|", ";", ">", "<"}.intersection(words) or re.match(r"\w+=", line):
        raise ValueError("its `command` is run with no shell; write `command: sh` and `args: [-c, THE LINE]`.")
    return words


def check_url(written: str) -> str:
    """Returns a server's address, with its variables in our spelling. Raises ValueError."""
    url = respelt(written.strip())
    if "$" in re.match(r"(?:[^/?#]*//)?[^/?#]*", url)[0]:  # type: ignore[index]
        raise ValueError("trust must show where a token goes, so only the path and query take variables; write it out.")
    endpoint(url)
    parts = urlsplit(url)
    if "@" in parts.netloc:
        raise ValueError("it has a user name or password; give those in an Authorization header, as ${NAME}.")
    if any(is_written_out(*pair) for pair in parse_qsl(parts.query)):
        raise ValueError(_WRITTEN_OUT)
    return _check_variables(url)


def endpoint(url: str) -> tuple[str, int]:
    """Returns an address's host, in normal form, and its port. Raises ValueError."""
    try:
        parts = urlsplit(url)
        name = parts.hostname or ""
        if parts.scheme in ("http", "https") and parts.port != 0 and url.isprintable() and "*" not in name:
            host = hosts.check_pattern(f"[{name}]" if ":" in name else name).strip("[]")
            return host, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        pass
    raise ValueError("this is not an http:// or https:// address; write one such as https://example.com/mcp.")


def check_header_value(written: str) -> str:
    """Returns a header's value, with its variables in our spelling. Raises ValueError."""
    value = respelt(written.strip())
    if not re.fullmatch(r"[ -~]*", value):
        raise ValueError("a header can't hold a line break or a character that is not ASCII; remove that.")
    return _check_variables(value)


def check_headers(headers: dict[str, str]) -> dict[str, str]:
    """Returns the headers, unless one has a token written out or is there twice. Raises ValueError."""
    seen = set()
    for name, value in headers.items():
        if is_written_out(name, value):
            raise ValueError(f"in {name}, {_WRITTEN_OUT}")
        if name.lower() in seen:
            raise ValueError(f"{name} is there twice; keep one.")
        seen.add(name.lower())
    return headers


def is_written_out(name: str, value: str) -> bool:
    """Whether a header or a query's field seems to hold a token itself, and not a variable for one."""
    token = value.strip().rpartition(" ")[2]
    return bool(_CREDENTIAL.search(name)) and len(token) >= _LEAST_TOKEN and not variables([value])


def _check_variables(text: str) -> str:
    if "${" in PLACEHOLDER.sub("", text):
        raise ValueError("a `${` begins no variable; write ${NAME} or ${NAME:-default}, or `$$` for a dollar sign.")
    return text
