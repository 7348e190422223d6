"""The terms in which a language is described.

Commands are fixed text, checked version numbers and quoted file names: a manifest only chooses among them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from agent_box.runner.config.toolchain.folder import Folder
from agent_box.runner.config.toolchain.pins import Pin


@dataclass(frozen=True)
class Forge:
    """How conda-forge supplies a program."""

    name: str  # of the folder that it is installed in
    specs: tuple[str, ...] = ()
    links: str = ""  # a shell pattern for the files in that folder that belong on PATH
    env: dict[str, str] = field(default_factory=dict)  # what activating it would set


@dataclass(frozen=True)
class Program:
    """A compiler, interpreter or build tool, and the places that it can come from."""

    name: str  # for people, such as `Node`
    words: str  # a pattern for the words by which an image's name shows that it has the program
    image: str | None = None  # the best base for it, on a distribution that still serves packages
    debian: tuple[str, ...] = ()  # the system packages that supply it in another image
    forge: Forge | None = None  # for when the system has no package, or a version is pinned
    pin: Pin | None = None


@dataclass(frozen=True)
class Toolchain:
    """The programs, commands and variables that set one folder up."""

    tool: str  # for people, such as `Poetry`
    programs: tuple[Program, ...]
    setup: list[str]
    manifest: str = ""  # the file that the commands fail without
    env: dict[str, str] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()  # folders that it fills, which don't belong in the diff
    members: tuple[str, ...] = ()  # globs for the folders below, whose manifests the commands cover too


@dataclass(frozen=True)
class Language:
    """How to recognise a language's projects, and to describe one."""

    manifests: tuple[str, ...]  # globs for file names
    lockfiles: tuple[str, ...]
    describe: Callable[[Folder], Toolchain | None]  # None if the folder has nothing to install
    once: bool = False  # whether the sandbox has room for only one of its projects
    tests_apart: bool = False  # whether its tests are projects of their own
