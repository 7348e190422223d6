"""npm, pnpm, Yarn and Bun. pnpm and Yarn are installed under the home folder, since corepack's shims need root."""

import re
from typing import Any

from agent_box.runner.config.toolchain.folder import Folder, string, strings, table
from agent_box.runner.config.toolchain.pins import Pin, decline, find_pin, pinned_number
from agent_box.runner.config.toolchain.toolchain import Forge, Language, Program, Toolchain
from agent_box.runner.config.toolchain.versions import Series, choose, dotted, nearest_maintained

_SERIES = [(major,) for major in (22, 24, 20, 18, 16, 14, 12, 26, 25, 23, 21)]
_DEBIANS = (18,)  # the Node of the oldest Debian that serves packages
_FIRST_MAINTAINED = ((18, 17), (20, 4))
_FIRST_MAINTAINED_BUN = (1, 3)
_LTS = {"erbium": 12, "fermium": 14, "gallium": 16, "hydrogen": 18, "iron": 20, "jod": 22, "krypton": 24}
_TAGS = {"lts/*": "lts", "lts": "lts", "node": "current", "stable": "current"}
_LOCKS = {
    "pnpm-lock.yaml": "pnpm", "bun.lock": "bun", "bun.lockb": "bun", "yarn.lock": "yarn", "package-lock.json": "npm",
    "npm-shrinkwrap.json": "npm",
}  # fmt: skip
_HINTS = {"pnpm-workspace.yaml": "pnpm", "bunfig.toml": "bun", ".yarnrc.yml": "yarn"}
_INSTALL = "npm install --global --prefix ~/.local --no-audit --no-fund"
# pnpm would otherwise keep its store in the workspace, which is another file system than the home folder.
_PNPM_STORE = "$HOME/.local/share/pnpm/store"


def _describe(folder: Folder) -> Toolchain:
    keys = folder.json("package.json")
    tool, pin = _manager(folder, keys)
    folder.pass_over(tuple(name for name, owner in _LOCKS.items() if owner != tool), tool)
    setup = {"npm": _npm, "pnpm": _pnpm, "yarn": _yarn, "bun": _bun}[tool](folder, dotted(pin.number()) if pin else "")
    programs = [_bun_program(folder, pin)] if tool == "bun" else []
    if tool != "bun" or find_pin(folder, "node"):
        programs.insert(0, _node_program(folder, keys))
    members = strings(keys, "workspaces") + strings(keys, "workspaces", "packages")
    return Toolchain(
        tool=tool,
        programs=tuple(programs),
        setup=setup,
        needs=("package.json", "pnpm-workspace.yaml", *(name for name, owner in _LOCKS.items() if owner == tool)),
        env={"NPM_CONFIG_UPDATE_NOTIFIER": "false"}
        | ({"pnpm_config_store_dir": _PNPM_STORE} if tool == "pnpm" else {}),
        outputs=("node_modules",),
        members=members + strings(folder.yaml("pnpm-workspace.yaml"), "packages"),
    )


def _manager(folder: Folder, keys: dict[str, Any]) -> tuple[str, Pin | None]:
    if named := string(keys, "packageManager"):
        if found := re.fullmatch(r"(npm|pnpm|yarn|bun)@([0-9]{1,4}(?:\.[0-9]{1,4}){0,2})(?:[+-].*)?", named):
            folder.project.pins_read.add(found[1])
            return found[1], Pin(folder.path("package.json"), found[1], found[2])
        folder.note("package.json", "has a packageManager that is no release of npm, pnpm, Yarn or Bun.")
    tool = next((name for name in _LOCKS.values() if _dev_engine(keys, "packageManager", name)), None)
    tool = tool or (_LOCKS | _HINTS).get(folder.first(*_LOCKS, *_HINTS))
    if not tool and re.match(r"bunx?\b", string(keys, "scripts", "test")):
        tool = "bun"
    tool = tool or next((name for name in ("pnpm", "yarn", "bun") if find_pin(folder, name)), "npm")
    return tool, pinned_number(folder, tool)[0]


def _dev_engine(keys: dict[str, Any], kind: str, name: str) -> str:
    """Returns the range that `devEngines` gives a program. Empty if it names another, or none."""
    entry = table(keys, "devEngines", kind)
    return (string(entry, "version") or "*") if string(entry, "name") == name else ""


def _node_program(folder: Folder, keys: dict[str, Any]) -> Program:
    debian = ("nodejs", "npm", "ca-certificates")
    pin = find_pin(folder, "node")
    if pin and pin.text in _TAGS:
        return Program("Node", "node|nodejs", f"node:{_TAGS[pin.text]}", debian)
    version: Series
    if pin and (major := _LTS.get(re.sub("^lts[/-]", "", pin.text))):
        version = (major,)
    else:
        pin, version = pinned_number(folder, "node")
    if not version:
        wanted = _dev_engine(keys, "runtime", "node") or string(keys, "engines", "node")
        if (series := choose(wanted, _SERIES)) is None:
            folder.note("package.json", "has an engines.node that no known Node fits; check sandbox.image.")
        version = series or _SERIES[0]
        is_strict = version != _SERIES[0] or (series and not choose(wanted, [_DEBIANS]))
        pin = Pin(folder.path("package.json"), "node", wanted) if is_strict else None
    tag = (16,) if version[0] == 16 else nearest_maintained(version, _FIRST_MAINTAINED)
    if pin and tag and tag != version:
        decline(folder, pin, f"that image's Debian serves no packages now, so Node {dotted(tag)} is proposed")
    image = "node:16-bookworm" if tag == (16,) else f"node:{dotted(tag)}" if tag else None
    return Program(
        "Node", "node|nodejs", image, debian, Forge("node", (f"nodejs={version[0]}",), "bin/{node,npm,npx}"), pin
    )


def _bun_program(folder: Folder, pin: Pin | None) -> Program:
    if pin and pin.number() < _FIRST_MAINTAINED_BUN:
        decline(folder, pin, "the latest Bun 1 is proposed, since older images can't be added to")
        pin = None
    version = pin.number() if pin else (1,)
    forge = Forge("bun", (f"bun={dotted(version[:2])}",), "bin/bun*")
    return Program("Bun", "bun", f"oven/bun:{dotted(version)}", forge=forge, pin=pin)


def _npm(folder: Folder, version: str) -> list[str]:
    locked = folder.has("package-lock.json", "npm-shrinkwrap.json")
    install = f"npm {'ci' if locked else 'install --no-package-lock'} --no-audit --no-fund"
    # --force replaces the link to conda-forge's npm.
    return [f"{_INSTALL} --force npm@{version}", install] if version else [install]


def _pnpm(folder: Folder, version: str) -> list[str]:
    form = re.search(r"""lockfileVersion: ['"]?([0-9]+)""", folder.text("pnpm-lock.yaml"))
    version = version or {"5": "7", "6": "8"}.get(form[1] if form else "", "10")
    # From 11 on, pnpm reads the variable, and refuses --global until `pnpm setup` has run.
    reads_variable = int(version.partition(".")[0]) >= 11
    return [
        f"{_INSTALL} pnpm@{version}",
        *([] if reads_variable else [f"pnpm config set --global store-dir {_PNPM_STORE}"]),
        f"pnpm install {'--frozen-lockfile' if folder.has('pnpm-lock.yaml') else '--no-lockfile'}",
    ]


def _yarn(folder: Folder, version: str) -> list[str]:
    locked = folder.has("yarn.lock")
    if form := re.search(r"(?m)^__metadata:\n +version: ([0-9]+)", folder.text("yarn.lock")):
        # Volta often pins classic Yarn, which can't read this lockfile.
        version = "" if version.startswith("1.") else version
        version = version or {"4": "2", "5": "3", "6": "3"}.get(form[1], "4")
    version = version or ("4" if folder.has(".yarnrc.yml") else "1")
    if version.partition(".")[0] in ("0", "1"):
        return [f"{_INSTALL} yarn@{version}", f"yarn install {'--frozen-lockfile' if locked else '--no-lockfile'}"]
    # Classic Yarn hands over to a release that the repo holds.
    held = re.search(r"(?m)^yarnPath:", folder.text(".yarnrc.yml"))
    package = "yarn@1" if held else f"@yarnpkg/cli-dist@{version}"
    return [f"{_INSTALL} {package}", "yarn install --immutable" if locked else "yarn install"]


def _bun(folder: Folder, _version: str) -> list[str]:
    return [f"bun install {'--frozen-lockfile' if folder.has('bun.lock', 'bun.lockb') else '--no-save'}"]


NODE = Language(("package.json",), tuple(_LOCKS), _describe)
