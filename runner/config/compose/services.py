"""Turns a Compose file's services into a policy's. Whatever would reach past a sidecar is left out, and named."""

import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer
from agent_box.policies.ports import port_clash
from agent_box.policies.schema import MAX_SERVICES, SandboxKeys
from agent_box.policies.spelling import quoted
from agent_box.runner.config.compose.files import Compose, Entry, read_compose
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.util.text import name_list

_HARMLESS = (  # keys whose absence nobody would notice
    "init", "labels", "logging", "profiles", "pull_policy", "restart", "shm_size",
    "stdin_open", "stop_grace_period", "stop_signal", "tty",
)  # fmt: skip
_AS_WRITTEN = {"env": "environment", "ready": "healthcheck", "data": "volumes", "workdir": "working_dir"}


@dataclass
class Translation:
    """The value of `sandbox.services` that Compose files amount to, and what the user should know of it."""

    services: dict[str, dict[str, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Mount:
    """One of a service's `volumes`."""

    host_path: str | None  # None for a volume
    target: str


def with_compose(layer: Layer, files: RepoFiles) -> Layer:
    """Returns a layer with the services of its Compose file. Those that it describes itself take their place."""
    origin = layer.origin("sandbox.compose")
    path = files.folder / layer.sandbox["compose"]
    compose = read_compose([path], files, f"{origin}: sandbox.compose")
    own = layer.sandbox.get("services", {})
    found = translate(compose, default_services(compose), given=own)
    if not (found.services or own):
        found.notes.append(f"{compose.name} has no service that names an image, so none is started.")
    found.notes += override_notes(path, files)
    services = {"services": found.services | own} if found.services else {}
    return replace(layer, sandbox=layer.sandbox | services, notes=tuple(found.notes))


def override_notes(path: Path, files: RepoFiles) -> list[str]:
    """Names the file that `docker compose` would lay over this one by itself. It is often one person's own."""
    overrides = (path.with_name(f"{path.stem}.override{ending}") for ending in (".yaml", ".yml"))
    present = [files.name(each) for each in overrides if each.name in files.entries(path.parent)]
    return [f"{name} is not read; put what the sandbox needs of it under sandbox.services." for name in present]


def default_services(compose: Compose) -> list[str]:
    """Names the services that `docker compose up` would start."""
    return [name for name, entry in compose.entries.items() if not entry.keys.get("profiles")]


def translate(
    compose: Compose, names: Collection[str], given: Mapping[str, dict[str, Any] | None] | None = None
) -> Translation:
    """Translates some services, each after those that it depends on.

    What is `given` for a service takes its place; None leaves it out.
    """
    given = given or {}
    ports = {}
    found = Translation(notes=list(compose.notes))
    built = []
    for name in _in_order(compose, names, found.notes):
        entry = compose.entries[name]
        if name in given:
            if keys := given[name]:
                found.services[name] = keys
        elif "build" in entry.keys:
            built.append(name)
        elif "image" not in entry.keys:
            why = "`extends` of another file is not followed" if "extends" in entry.keys else "it names no image"
            found.notes.append(f"{compose.name}: {name} is not started, since {why}.")
        else:
            ports[name] = _first_port(entry, found.notes)
            found.services[name] = _checked(entry, _service(entry, ports[name], found.notes))
    if clash := port_clash(ports):
        raise PolicyError(f"{compose.name}: {clash}")
    if len(found.services) > MAX_SERVICES:
        raise PolicyError(f"{compose.name} has over {MAX_SERVICES} services; list those you need in sandbox.services.")
    if built:
        how = "sandbox.services can run its command in the sandbox"
        found.notes.append(f"{compose.name}: a service that is built is not started ({name_list(built)}); {how}.")
    return found


def mounts(entry: Entry) -> Iterator[Mount]:
    """Takes a service's `volumes`."""
    for volume in entry.items("volumes"):
        if isinstance(volume, dict):
            source, target = (entry.filled(volume.get(key) or "", "volumes") for key in ("source", "target"))
            yield Mount(source if volume.get("type") == "bind" else None, target)
            continue
        source, *rest = entry.filled(volume, "volumes").split(":")
        is_named = not rest or re.fullmatch(r"\w[\w.-]*", source)
        yield Mount(None if is_named else source, rest[0] if rest else source)


def unread_notes(entry: Entry) -> list[str]:
    """Returns a note if a service asks for variables that it does not get."""
    wanted = [*sorted(entry.unread), *(["its env_file"] if entry.keys.pop("env_file", None) else [])]
    if not wanted:
        return []
    return [
        f"{entry.document.name}: nothing is read from the host, so {entry.name} goes without {name_list(wanted, 20)}; "
        "write the values, or defaults, under `environment`."
    ]


def _service(entry: Entry, port: int | None, notes: list[str]) -> dict[str, Any]:
    volumes = list(mounts(entry))
    if not any(":" in str(link) for link in entry.keys.get("links", ())):  # which would give it another name
        entry.keys.pop("links", None)
    service = {
        "image": entry.text("image") or "",
        "entrypoint": _words(entry, "entrypoint"),
        "command": _words(entry, "command"),
        "env": entry.variables(entry.keys.pop("environment", None), "environment"),
        "ready": _health_check(entry) or port,
        "aliases": sorted({entry.text(key) or entry.name for key in ("container_name", "hostname")} - {entry.name}),
        "data": [mount.target for mount in volumes if mount.host_path is None],
        "user": entry.text("user") or None,
        "workdir": (entry.text("working_dir") or "").rstrip("/") or None,
    }
    notes += unread_notes(entry)
    ignored = [f"`{key}`" for key in entry.keys if key not in _HARMLESS and not key.startswith("x-")]
    ignored += [f"`volumes` from the host ({mount.target})" for mount in volumes if mount.host_path is not None]
    if ignored:
        what = "a service gets only the sandbox's loopback and its own data"
        notes.append(f"{entry.document.name}: {what}, so {entry.name} goes without {name_list(ignored, 20)}.")
    return service


def _checked(entry: Entry, service: dict[str, Any]) -> dict[str, Any]:
    try:
        keys = SandboxKeys.model_validate({"services": {entry.name: service}})
    except ValidationError as error:
        first = error.errors()[0]
        cause = str(first["ctx"]["error"]) if first["type"] == "value_error" else f"{first['msg']}."
        key = str(first["loc"][2]) if len(first["loc"]) > 2 and first["loc"][2] != "[key]" else ""
        raise entry.error(_AS_WRITTEN.get(key, key), cause) from None
    return keys.services[entry.name].model_dump(exclude_defaults=True)


def _words(entry: Entry, key: str) -> list[str] | None:
    value = entry.keys.pop(key, None)
    if value is None or isinstance(value, list):
        return value and [entry.filled(word or "", key) for word in value]
    try:
        return shlex.split(entry.filled(value, key))
    except ValueError:
        raise entry.error(key, "a quote is never closed; close it.") from None


def _health_check(entry: Entry) -> str | None:
    check = entry.keys.pop("healthcheck", None) or {}
    if not isinstance(check, dict):
        raise entry.error("healthcheck", "this takes keys, such as `test`.")
    test = check.get("test") or ["NONE"]
    kind, *words = (
        entry.filled(each, "healthcheck") for each in (test if isinstance(test, list) else ["CMD-SHELL", test])
    )
    if kind not in ("NONE", "CMD", "CMD-SHELL"):
        raise entry.error("healthcheck", f"its `test` starts with {quoted(kind)}; start it with CMD or CMD-SHELL.")
    if kind == "NONE" or str(check.get("disable")).lower() == "true":
        return None
    return shlex.join(words) if kind == "CMD" else " ".join(words)


def _first_port(entry: Entry, notes: list[str]) -> int | None:
    """Takes `ports` and `expose`, and returns the first TCP port on the container's side."""
    ports = []
    for key in ("ports", "expose"):
        for port in entry.items(key):
            if isinstance(port, dict):
                port = f"{port.get('target')}/{port.get('protocol') or 'tcp'}"
            found = re.fullmatch(r"(?:.*:)?([0-9]{1,5})(?:-[0-9]+)?(?:/(tcp|udp|sctp))?", entry.filled(port, key), re.I)
            if not found:
                notes.append(str(entry.error(key, f"{quoted(port)} names no port of the container, and is ignored.")))
            elif (found[2] or "tcp").lower() == "tcp":
                ports.append(int(found[1]))
    return next(iter(ports), None)


def _in_order(compose: Compose, names: Collection[str], notes: list[str]) -> list[str]:
    """Returns the services with all that they depend on, those first."""
    needs: dict[str, list[str]] = {}
    waiting = list(names)
    for name in waiting:
        if name not in needs:
            entry = compose.entries[name]
            if "service_completed_successfully" in str(entry.keys.get("depends_on")) and "build" not in entry.keys:
                notes.append(f"{compose.name}: {name} does not wait for a service to complete, only to start.")
            needs[name] = [entry.filled(each, "depends_on") for each in entry.items("depends_on")]
            if missing := [each for each in needs[name] if each not in compose.entries]:
                raise entry.error("depends_on", f"there is no service {quoted(missing[0])}; correct the name.")
            waiting += needs[name]
    try:
        return list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = error.args[1]
        raise compose.entries[circle[0]].error("depends_on", f"{' → '.join(circle)} is a circle; break it.") from None
