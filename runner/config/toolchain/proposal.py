"""Joins the toolchains that a folder needs into one `sandbox` section. It runs none of the project's code."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from agent_box.runner.config.toolchain import go, node, python, rust
from agent_box.runner.config.toolchain.folder import Folder
from agent_box.runner.config.toolchain.toolchain import Toolchain
from agent_box.runner.workspace.excludes import Excludes
from agent_box.runner.workspace.source import Source

# Folders such as docs and examples have manifests too, but the project's tests don't need them.
PARTS = ("backend", "server", "api", "app", "frontend", "client", "web", "ui")
# The first that is found gives the image: Debian's packages serve the later ones better.
_DETECTORS = (rust.detect, go.detect, python.detect, node.detect)
_LANGUAGES = {"rust": "rust|cargo", "golang": "go|golang", "python": "python|pypy|uv", "node": "node|nodejs"}
_LOCKFILES = (
    "uv.lock", "poetry.lock", "requirements.txt", "package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml",
    "yarn.lock", "Cargo.lock", "go.sum", "go.work",
)  # fmt: skip
_ON_ALPINE = {"python3-venv": "python3", "golang-go": "go"}


@dataclass(frozen=True)
class Proposal:
    """The `sandbox` section that is proposed for a project, with notes for the user."""

    tools: tuple[str, ...] = ()
    image: str | None = None
    packages: tuple[str, ...] = ()
    env: dict[str, str] = field(default_factory=dict)
    setup: tuple[str, ...] = ()
    include: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def lines(self) -> list[str]:
        """Returns the keys under `sandbox`, as YAML."""
        lines = [f"image: {json.dumps(self.image)}"] if self.image else []
        if self.packages:
            lines.append(f"packages: {json.dumps(self.packages)}")
        if self.include:
            lines.append(f"include: {json.dumps(self.include)}")
        if self.env:
            lines += ["env:", *(f"  {name}: {json.dumps(value)}" for name, value in self.env.items())]
        if self.setup:
            lines += ["setup:", *(f"  - {json.dumps(command)}" for command in self.setup)]
        return lines


def propose(workspace: Path, image: str | None = None) -> Proposal:
    """Proposes an image and set-up for the workspace. With `image`, the proposal builds on that one."""
    notes: list[str] = []
    chains = [chain for detect in _DETECTORS for chain in _find(detect, workspace, notes)]
    base = image or next((chain.image for chain in chains), None)
    packages: list[str] = []
    for chain in chains:
        if base and _lacks(base, chain):
            packages += chain.instead
            notes.append(f"{chain.tool} relies on the system's packages, which may be older than {chain.image}.")
        packages += chain.packages
    if "alpine" in (base or ""):
        packages = [_ON_ALPINE.get(name, name) for name in packages]
    return Proposal(
        tools=tuple(dict.fromkeys(chain.tool for chain in chains)),
        image=base,
        packages=tuple(dict.fromkeys(packages)),
        env={name: value for chain in chains for name, value in chain.env.items()},
        setup=tuple(command for chain in chains for command in chain.setup),
        include=_ignored_lockfiles(workspace) if chains else (),
        notes=tuple(dict.fromkeys(notes)),
    )


def _ignored_lockfiles(workspace: Path) -> tuple[str, ...]:
    """Lists the lockfiles that git ignores, as libraries' often are.

    They would not reach the sandbox, where set-up counts on them.
    """
    source = Source.locate(workspace)
    excludes = Excludes(source.folder, source.git_top)
    for part in ("", *PARTS):
        excludes.enter(part)
    paths = [os.path.join(part, name) for part in ("", *PARTS) for name in _LOCKFILES]
    return tuple(
        f"/{path}" for path in paths if os.path.isfile(workspace / path) and excludes.rules.covers(path, False)
    )


def _find(detect: Callable[[Folder], Toolchain | None], workspace: Path, notes: list[str]) -> list[Toolchain]:
    """Finds one language's toolchains, at the top or in the usual folders.

    A manifest at the top is taken to cover the folders below it.
    """
    if chain := detect(Folder(workspace, "", notes)):
        return [chain]
    found: dict[str, Toolchain] = {}
    for part in PARTS:
        folder = Folder(workspace, part, notes)
        if folder.has("") and (chain := detect(folder)):
            found[part] = replace(chain, setup=[f"cd {part} && {command}" for command in chain.setup])
    if detect is python.detect and len(found) > 1:
        first, *others = found
        notes.append(f"There is one .venv, for {first}; add {', '.join(others)} to sandbox.setup if it is needed.")
        return [found[first]]
    return list(found.values())


def _lacks(image: str, chain: Toolchain) -> bool:
    """Guesses from an image's name whether it lacks the toolchain.

    One that names no language is taken to have Python and venv, and no more.
    """
    named = [name for name, words in _LANGUAGES.items() if re.search(rf"(?<![a-z])({words})(?![a-z])", image.lower())]
    return chain.image.partition(":")[0] not in (named or ["python"])
