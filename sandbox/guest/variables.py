"""The variables that commands get: the image's, with the host's and those from set-up's profile laid over them."""

from __future__ import annotations

import os
import re
from typing import Mapping, Sequence

from .scan import ROOT
from .streams import Stream

_REFERENCE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}")
# The variables by which images send downloads outside the home folder. For each: its place under home, the folder of
# programs in that, and whatever in the image's own folder would be missed.
_CACHES: dict[str, tuple[str, str | None, tuple[str, ...]]] = {
    "GOPATH": ("go", "bin", ("pkg/mod", "src")),
    "GOMODCACHE": ("go/pkg/mod", None, ("",)),
    "GOBIN": ("go/bin", "", ()),
    "CARGO_HOME": (".cargo", "bin", ("registry", "config.toml", "config")),
    "GEM_HOME": (".gem", "bin", ("gems",)),
    "BUNDLE_APP_CONFIG": (".bundle", None, ("config",)),
    "COMPOSER_HOME": (".composer", "vendor/bin", ("vendor", "config.json")),
    "GRADLE_USER_HOME": (".gradle", None, ("",)),
    "NUGET_PACKAGES": (".nuget/packages", None, ("",)),
    "NPM_CONFIG_PREFIX": (".local", None, ()),
    "NPM_CONFIG_CACHE": (".npm", None, ("",)),
    "PNPM_HOME": (".local/share/pnpm", "", ("store",)),
    "BUN_INSTALL_BIN": (".local/bin", None, ()),
    "DENO_DIR": (".cache/deno", None, ("",)),
    "PIPX_HOME": (".local/pipx", None, ()),
    "PIPX_BIN_DIR": (".local/bin", None, ()),
    "UV_TOOL_BIN_DIR": (".local/bin", None, ()),
    "UV_CACHE_DIR": (".cache/uv", None, ("",)),
    "PUB_CACHE": (".pub-cache", "bin", ("hosted",)),
}


class Variables:
    """Changes `env` in place, since those who start commands hold it."""

    def __init__(self, env: dict[str, str]) -> None:
        self._env = env

    def take(self, given: Mapping[str, str], has_set_up: bool) -> None:
        """Sets the host's variables, in which `$NAME` stands for a value so far."""
        folders = self._bring_caches_home(given["HOME"]) if has_set_up else []
        for name, value in given.items():
            self._env[name] = _REFERENCE.sub(lambda match: self._env.get(match[1] or match[2], ""), value)
        self._add_to_path(folders)
        if not has_set_up:  # else it may yet install another Node
            self._quieten_node()

    def export(self, _: Stream, values: Mapping[str, Sequence[str]]) -> None:
        """Sets the profile's variables. A value is in parts, between which the variable's value so far goes."""
        for name, parts in values.items():
            if name == "PATH":
                self._add_to_path(*(part.split(":") if part else [] for part in parts))
            else:
                self._env[name] = self._env.get(name, "").join(parts)
        self._quieten_node()

    def _bring_caches_home(self, home: str) -> list[str]:
        """Points the image's caches at the home folder, which outlasts set-up. Returns their folders of programs."""
        folders = []
        for name, (place, programs, valuables) in _CACHES.items():
            old = self._env.get(name, "")
            is_outside = old.startswith("/") and not f"{old}/".startswith((f"{home}/", f"{ROOT}/"))
            if is_outside and not any(_has_content(os.path.join(old, each)) for each in valuables):
                self._env[name] = f"{home}/{place}"
                if programs is not None:
                    folders.append(os.path.normpath(f"{home}/{place}/{programs}"))
        return folders

    def _add_to_path(self, first: Sequence[str], last: Sequence[str] = ()) -> None:
        """Adds folders to PATH: `first` right after the project's own, and `last` at the end."""
        old = self._env.get("PATH", "").split(":")
        own = [folder for folder in old if folder.startswith(f"{ROOT}/")]
        if first or last:
            self._env["PATH"] = ":".join(dict.fromkeys([*own, *first, *old, *last]))
        self._env["SANDBOX_PATH"] = self._env.get("PATH", "")  # for login shells, since /etc/profile resets PATH

    def _quieten_node(self) -> None:
        """Node 22 calls its proxy support experimental at each start. Older ones refuse the option that stops that."""
        for folder in self._env.get("PATH", "").split(":"):
            if os.access(f"{folder}/node", os.X_OK):
                if _node_major(os.path.realpath(f"{folder}/node")) == "22":
                    options = self._env.get("NODE_OPTIONS", "")
                    self._env["NODE_OPTIONS"] = f"{options} --disable-warning=UNDICI-EHPA".strip()
                return


def _has_content(path: str) -> bool:
    try:
        return bool(os.listdir(path))
    except OSError:
        return os.path.exists(path)


def _node_major(program: str) -> str:
    """Reads a Node's major version without running it."""
    header = os.path.join(os.path.dirname(program), "../include/node/node_version.h")
    if not os.path.isfile(header):
        return ""
    with open(header, errors="replace") as file:
        found = re.search(r"NODE_MAJOR_VERSION (\d+)", file.read(1 << 16))
    return found[1] if found else ""
