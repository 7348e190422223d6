"""Joins the toolchains that a folder needs into one `sandbox` section. It runs none of the project's code."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from agent_box.runner.config.toolchain.folder import Project
from agent_box.runner.config.toolchain.search import find_toolchains, ignored_lockfiles
from agent_box.runner.config.toolchain.supply import supply
from agent_box.runner.workspace.source import Source

_NOTHING_FOUND = "Found nothing that init can set up; put what the tests need in sandbox.image, packages and setup."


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
        lines = [f"image: {_quoted(self.image)}"] if self.image else []
        if self.packages:
            lines.append(f"packages: {_quoted(self.packages)}")
        if self.include:
            lines.append(f"include: {_quoted(self.include)}")
        if self.env:
            lines += ["env:", *(f"  {name}: {_quoted(value)}" for name, value in self.env.items())]
        if self.setup:
            lines += ["setup:", *(f"  - {_quoted(command)}" for command in self.setup)]
        return lines


def propose(workspace: Path, image: str | None = None) -> Proposal:
    """Proposes an image and set-up for the workspace. With `image`, the proposal builds on that one."""
    project = Project(Source.locate(workspace), image)
    chains = find_toolchains(project)
    if not chains:
        return Proposal(image=image, notes=tuple(dict.fromkeys([*project.notes, _NOTHING_FOUND])))
    base = supply([program for chain in chains for program in chain.programs], image)
    return Proposal(
        tools=tuple(dict.fromkeys(chain.tool for chain in chains)),
        image=base.image,
        packages=tuple(dict.fromkeys(base.packages)),
        env=_merged([*base.env, *(chain.env for chain in chains)]),
        setup=(*base.setup, *(command for chain in chains for command in chain.setup)),
        include=ignored_lockfiles(project),
        notes=tuple(dict.fromkeys([*project.notes, *base.notes])),
    )


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # YAML would not join the halves of an escaped emoji


def _merged(sets: Iterable[dict[str, str]]) -> dict[str, str]:
    """Joins sets of variables. Each one's additions to PATH are kept."""
    pairs = list(dict.fromkeys(pair for each in sets for pair in each.items()))
    added = "".join(value.removeprefix("$PATH") for name, value in pairs if name == "PATH")
    return dict(pairs) | ({"PATH": f"$PATH{added}"} if added else {})
