"""npm, pnpm and Yarn. The last two are installed under the home folder, since corepack's shims need root."""

import re
from typing import Any

from agent_box.runner.config.toolchain.folder import Folder, string
from agent_box.runner.config.toolchain.toolchain import Toolchain
from agent_box.runner.config.toolchain.versions import choose

_SERIES = [(major,) for major in (22, 24, 20, 18, 16, 14, 12, 26, 25, 23, 21)]
_LTS = {"erbium": "12", "fermium": "14", "gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22", "krypton": "24"}
_ALIASES = {"lts/*": "lts", "node": "current", "stable": "current"} | {f"lts/{k}": v for k, v in _LTS.items()}
_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm", "npm-shrinkwrap.json": "npm"}
_INSTALL = "npm install --global --prefix ~/.local --no-audit --no-fund"


def detect(folder: Folder) -> Toolchain | None:
    """Returns the toolchain for a Node project, or None if the folder has no package.json."""
    if not folder.has("package.json"):
        return None
    keys = folder.json("package.json")
    tool, version = _manager(folder, keys)
    setup = {"npm": _npm, "pnpm": _pnpm, "yarn": _yarn}[tool](folder, version)
    if not folder.ignores("node_modules"):
        setup.append("mkdir -p node_modules && echo '*' > node_modules/.gitignore")
    env = {"NPM_CONFIG_UPDATE_NOTIFIER": "false"}
    image = f"node:{_version(folder, keys)}"
    return Toolchain(tool=tool, image=image, instead=("nodejs", "npm", "ca-certificates"), setup=setup, env=env)


def _manager(folder: Folder, keys: dict[str, Any]) -> tuple[str, str]:
    if named := string(keys, "packageManager"):
        if found := re.fullmatch(r"(npm|pnpm|yarn)@([0-9]{1,4}(?:\.[0-9]{1,4}){0,2})(?:[+-].*)?", named):
            return found[1], found[2]
        folder.note("package.json", "has a packageManager that is no release of npm, pnpm or Yarn; it was not used.")
    locks = list(filter(folder.has, _LOCKS))
    if len({_LOCKS[name] for name in locks}) > 1:
        folder.note(locks[0], f"was chosen over {locks[1]}; set packageManager in package.json to settle it.")
    if locks:
        return _LOCKS[locks[0]], ""
    return ("pnpm" if folder.has("pnpm-workspace.yaml") else "npm"), ""


def _version(folder: Folder, keys: dict[str, Any]) -> str:
    if pinned := folder.first_word(".nvmrc", ".node-version"):
        if found := re.fullmatch(r"v?([0-9]{1,3}(?:\.[0-9]{1,3}){0,2})(?:\.x)*", pinned):
            return found[1]
        if pinned in _ALIASES:
            return _ALIASES[pinned]
        folder.note(".nvmrc" if folder.has(".nvmrc") else ".node-version", "names no known release of Node.")
    if (series := choose(string(keys, "engines", "node"), _SERIES)) is None:
        folder.note("package.json", "has an engines.node that no known Node fits; check sandbox.image.")
    return str((series or _SERIES[0])[0])


def _npm(folder: Folder, version: str) -> list[str]:
    locked = folder.has("package-lock.json", "npm-shrinkwrap.json")
    install = f"npm {'ci' if locked else 'install --no-package-lock'} --no-audit --no-fund"
    return [f"{_INSTALL} npm@{version}", install] if version else [install]


def _pnpm(folder: Folder, version: str) -> list[str]:
    form = re.search(r"""lockfileVersion: ['"]?([0-9]+)""", folder.text("pnpm-lock.yaml"))
    version = version or {"5": "7", "6": "8"}.get(form[1] if form else "", "10")
    return [
        f"{_INSTALL} pnpm@{version}",
        # It would otherwise keep its store in the workspace, which is another file system than the home folder.
        "pnpm config set --global store-dir ~/.local/share/pnpm/store",
        f"pnpm install {'--frozen-lockfile' if folder.has('pnpm-lock.yaml') else '--no-lockfile'}",
    ]


def _yarn(folder: Folder, version: str) -> list[str]:
    locked = folder.has("yarn.lock")
    if form := re.search(r"(?m)^__metadata:\n +version: ([0-9]+)", folder.text("yarn.lock")):
        version = version or {"4": "2", "5": "3", "6": "3"}.get(form[1], "4")
    version = version or ("4" if folder.has(".yarnrc.yml") else "1")
    if version.partition(".")[0] in ("0", "1"):
        return [f"{_INSTALL} yarn@{version}", f"yarn install {'--frozen-lockfile' if locked else '--no-lockfile'}"]
    # Classic Yarn hands over to a release that the repo holds.
    held = re.search(r"(?m)^yarnPath:", folder.text(".yarnrc.yml"))
    package = "yarn@1" if held else f"@yarnpkg/cli-dist@{version}"
    return [f"{_INSTALL} {package}", "yarn install --immutable" if locked else "yarn install"]
