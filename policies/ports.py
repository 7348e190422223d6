"""The ports of `sandbox.ports`, `--publish` and services."""

import re
from collections.abc import Iterable, Mapping

from agent_box.policies.spelling import quoted


def check_port(text: str) -> str:
    """Returns the normal form of `[HOSTPORT:]PORT`, or raises ValueError. The host's port 0 stands for any free one."""
    found = re.fullmatch(r"(?:(?:127\.0\.0\.1:|localhost:)?([0-9]{1,5}):)?([0-9]{1,5})(?:/tcp)?", text.strip())
    if not found or not (int(found[1] or 0) <= 65535 and 1 <= int(found[2]) <= 65535):
        raise ValueError(
            f"{quoted(text)} is not a port to publish; write PORT or HOSTPORT:PORT, such as 8080:3000. "
            "It is always TCP, on 127.0.0.1."
        )
    return f"{int(found[1])}:{int(found[2])}" if found[1] else str(int(found[2]))


def host_ports(texts: Iterable[str]) -> dict[int, int]:
    """Returns the host's port for each of the sandbox's. Of two for the same, the later counts."""
    pairs = (check_port(text).rpartition(":") for text in texts)
    return {int(port): int(host or port) for host, _, port in pairs}


def port_clash(ports: Mapping[str, object]) -> str | None:
    """Says which two services have the same port, if any do. A value that is no number stands for an unknown one."""
    owners: dict[int, str] = {}
    for name, port in ports.items():
        if isinstance(port, int) and owners.setdefault(port, name) != name:
            return (
                f"{owners[port]} and {name} both listen on port {port}, and all services share one loopback; "
                "have one listen on another, under sandbox.services."
            )
    return None
