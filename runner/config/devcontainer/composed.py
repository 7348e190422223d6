"""A devcontainer that is one service of a Compose file: that one is the sandbox, and the others run beside it."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.policies.spelling import quoted
from agent_box.runner.config.compose.files import Entry, read_compose
from agent_box.runner.config.compose.services import Translation, default_services, mounts, translate, unread_notes
from agent_box.runner.config.files import File, RepoFiles
from agent_box.runner.util.text import name_list

_OWN_KEYS = ("dockercomposefile", "service", "runservices", "shutdownaction", "overridecommand")
_UNMISSED = ("command", "entrypoint", "network_mode", "networks", "depends_on", "restart", "init", "tty", "stdin_open")


@dataclass(frozen=True)
class Composed:
    """A devcontainer's keys as if it had no Compose file, and what that adds to them."""

    keys: Any
    others: Translation = field(default_factory=Translation)
    files: dict[Path, File] = field(default_factory=dict)


def without_compose(keys: Any, path: Path, files: RepoFiles) -> Composed:
    """Reads the Compose files that the devcontainer at `path` names, if it does."""
    top = {key.strip().lower(): value for key, value in keys.items()} if isinstance(keys, dict) else {}
    name = files.name(path)
    if not (written := _names(top.get("dockercomposefile"), f"{name}: `dockerComposeFile`")):
        return Composed(keys)
    paths = [Path(os.path.normpath(path.parent / each.replace("\\", "/"))) for each in written]
    compose = read_compose(paths, files, f"{name}: `dockerComposeFile`")
    main = str(top.get("service") or "")
    wanted = _names(top.get("runservices"), f"{name}: `runServices`") or default_services(compose)
    for key, service in (("service", main), *(("runServices", each) for each in wanted)):
        if service not in compose.entries:
            known = name_list(list(compose.entries), 20)
            raise PolicyError(f"{name}: `{key}`: {compose.name} has no service {quoted(service)}; it has: {known}.")
    others = translate(compose, [*wanted, main], given={main: None})
    entry = compose.entries[main]
    own = _as_devcontainer(entry, paths[0].parent, path.parent, files)
    environment = entry.variables(entry.keys.pop("environment", None), "environment")
    if isinstance(given := top.get("containerenv") or {}, dict):
        own["containerEnv"] = environment | given
    others.notes.extend(unread_notes(entry))
    if ignored := [key for key in entry.keys if key not in _UNMISSED]:
        others.notes.append(
            f"{compose.name}: these keys of {main}, the sandbox, are ignored: {name_list(ignored, 20)}."
        )
    replaced = (*_OWN_KEYS, *map(str.lower, own))
    return Composed({k: v for k, v in keys.items() if k.strip().lower() not in replaced} | own, others, compose.files)


def _names(value: Any, key: str) -> list[str]:
    if not value:
        return []
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) and "\0" not in each for each in names):
        raise PolicyError(f"{key}: this takes a name, or a list of names.")
    return names


def _as_devcontainer(entry: Entry, project: Path, folder: Path, files: RepoFiles) -> dict[str, Any]:
    """Returns the service's image and mount. Its paths start at `project`, and a devcontainer's at `folder`."""
    keys: dict[str, Any] = {"image": entry.text("image")}
    if build := entry.keys.pop("build", None):
        build = build if isinstance(build, dict) else {"context": build}
        context = project / entry.filled(build.get("context") or ".", "build")
        dockerfile = context / entry.filled(build.get("dockerfile") or "Dockerfile", "build")
        keys = {
            "build": {
                "context": os.path.relpath(context, folder),
                "dockerfile": os.path.relpath(dockerfile, folder),
                "args": entry.variables(build.get("args"), "build"),
                "target": entry.filled(build.get("target") or "", "build"),
            }
        }
    for mount in mounts(entry):
        if mount.host_path and Path(os.path.normpath(project / mount.host_path)) == files.folder:
            keys["workspaceMount"] = f"source=${{localWorkspaceFolder}},target={mount.target},type=bind"
        elif not f"{mount.target}/".startswith("/workspaces/"):
            entry.keys[f"the volume at {mount.target}"] = None  # to be named as ignored
    return keys
