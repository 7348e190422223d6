"""Finds the folders to set up, and names what it passes over."""

import posixpath
import re
import shlex
from dataclasses import replace
from fnmatch import fnmatchcase

from agent_box.runner.config.toolchain import dotnet, go, jvm, native, node, php, python, ruby, rust
from agent_box.runner.config.toolchain.folder import Folder, Project
from agent_box.runner.config.toolchain.listing import depth, is_within
from agent_box.runner.config.toolchain.pins import note_unread_pins
from agent_box.runner.config.toolchain.toolchain import Language, Toolchain
from agent_box.runner.util.text import name_list

# The first that is found gives the image: packages serve the later ones better.
LANGUAGES = (rust.RUST, jvm.JVM, ruby.RUBY, php.PHP, go.GO, python.PYTHON, node.NODE, dotnet.DOTNET, native.NATIVE)
_UNSERVED = {
    "Bazel": ("MODULE.bazel", "WORKSPACE", "WORKSPACE.bazel"), "Clojure": ("deps.edn", "project.clj"),
    "Conan": ("conanfile.txt", "conanfile.py"), "Crystal": ("shard.yml",), "Dart": ("pubspec.yaml",),
    "Deno": ("deno.json", "deno.jsonc"), "Elixir": ("mix.exs",), "Elm": ("elm.json",), "Erlang": ("rebar.config",),
    "Gleam": ("gleam.toml",), "Haskell": ("*.cabal", "stack.yaml"), "Julia": ("Project.toml",), "Lua": ("*.rockspec",),
    "Meson": ("meson.build",), "Nim": ("*.nimble",), "Nix": ("flake.nix", "shell.nix"), "OCaml": ("dune-project",),
    "Perl": ("cpanfile", "Makefile.PL", "Build.PL"), "Pixi": ("pixi.toml",), "R": ("DESCRIPTION", "renv.lock"),
    "Ant": ("build.xml",), "sbt": ("build.sbt",), "SCons": ("SConstruct",), "Swift": ("Package.swift",),
    "Terraform": ("main.tf",), "vcpkg": ("vcpkg.json",), "Zig": ("build.zig",),
}  # fmt: skip
_MAIN_FOLDERS = ("backend", "server", "api", "app")
_TEST_FOLDERS = r"tests?|testing|e2e"
# These have manifests too, but the project's tests don't need them.
_SIDE_FOLDERS = (
    r"docs?|documentation|website|site|examples?|samples?|demos?|templates?|bench(es|marks?)?|fuzz|fixtures?|testdata"
    r"|vendor|third[-_]?party|3rdparty|extern(al)?|deps|contrib|tools?|scripts?|ci|binder|android|ios"
)
_PLAIN_PATH = r"[\w ./+@-]*"  # sandbox.env would expand a `$`
_MAX_DEPTH = 2
_MAX_FOLDERS = 12  # for each language


def find_toolchains(project: Project) -> list[Toolchain]:
    """Returns the toolchain of each folder that needs one, with commands that start from the workspace."""
    found = [(language, *pair) for language in LANGUAGES for pair in _search(project, language).items()]
    for inside in dict.fromkeys(["", *(inside for _, inside, _ in found)]):
        note_unread_pins(Folder(project, inside))
    for language, inside, _ in found:
        _note_lockfile_above(Folder(project, inside), language)
    for name, globs in _UNSERVED.items():
        if paths := sorted(project.listing.paths(*globs), key=depth):
            what = f"init has no set-up for {name} ({name_list(paths, 3)})"
            project.notes.append(f"{what}; if the tests need it, add it to sandbox.packages and sandbox.setup.")
    return [_placed(Folder(project, inside), chain) for _, inside, chain in found]


def ignored_lockfiles(project: Project) -> tuple[str, ...]:
    """Lists the lockfiles that git ignores, as libraries' often are.

    They would not reach the sandbox, where set-up counts on them.
    """
    listing = project.listing
    paths = [
        posixpath.join(inside, name)
        for inside in listing.folders
        for language in LANGUAGES
        if not inside or (_is_part(inside, language) and listing.names(inside, *language.manifests))
        for name in language.lockfiles
    ]
    return tuple(f"/{path}" for path in paths if Folder(project, "").has(path) and listing.ignores(path))


def _search(project: Project, language: Language) -> dict[str, Toolchain]:
    listing = project.listing
    found: dict[str, Toolchain] = {}
    passed: list[str] = []
    for inside in sorted(listing.folders, key=lambda each: (depth(each), each not in _MAIN_FOLDERS)):
        folder = Folder(project, inside)
        names = listing.names(inside, *language.manifests)
        if not names or _is_member(inside, found):
            continue
        if not _is_part(inside, language) or len(found) >= (1 if language.once else _MAX_FOLDERS):
            passed += map(folder.path, names)
        elif chain := language.describe(folder):
            found[inside] = chain
        else:
            passed += (path for path in map(folder.path, names) if path not in project.unusable)
    if passed:
        why = ", and there is only one .venv" if language.once and found else ""
        what = f"Set-up passes over {name_list(dict.fromkeys(passed), 10)}{why}"
        project.notes.append(f"{what}; add what the tests need to sandbox.setup.")
    return found


def _is_part(inside: str, language: Language) -> bool:
    """Says whether a folder may hold a part of the project itself."""
    side = _SIDE_FOLDERS if language.tests_apart else f"{_SIDE_FOLDERS}|{_TEST_FOLDERS}"
    if any(re.fullmatch(side, name.lower()) for name in inside.split("/")):
        return False
    return depth(inside) <= _MAX_DEPTH and bool(re.fullmatch(_PLAIN_PATH, inside))


def _is_member(inside: str, found: dict[str, Toolchain]) -> bool:
    """Says whether the set-up of a folder above covers this one."""
    return any(
        fnmatchcase(inside.removeprefix(f"{above}/"), posixpath.normpath(glob))
        for above, chain in found.items()
        if is_within(inside, above)
        for glob in chain.members
    )


def _note_lockfile_above(folder: Folder, language: Language) -> None:
    for each in folder.upwards():
        if name := each.first(*language.lockfiles):
            if each.inside.startswith(".."):
                each.note(name, "is above the workspace, so set-up can't use it; give --repo its folder if it must.")
            return


def _placed(folder: Folder, chain: Toolchain) -> Toolchain:
    """Completes a toolchain's commands for the folder that it is in."""
    if folder.path(chain.manifest) in folder.project.unusable:
        # The commands would fail, and stop every run, even one that is to mend the file.
        folder.note(chain.manifest, f"gets no set-up for now; once it is right, add: {'; '.join(chain.setup)}")
        return replace(chain, setup=[])
    listing = folder.project.listing
    setup = list(chain.setup)
    outputs = [name for name in chain.outputs if not listing.ignores(folder.path(name), True)]
    outputs = [name for name in outputs if not listing.paths("*", under=folder.path(name))]
    if words := " ".join(_word(name) for name in outputs if re.fullmatch(_PLAIN_PATH, name)):
        setup.append(f"""for each in {words}; do mkdir -p "$each" && echo '*' > "$each/.gitignore"; done""")
    return replace(chain, setup=[f"cd {_word(folder.inside)} && {each}" for each in setup] if folder.inside else setup)


def _word(path: str) -> str:
    return shlex.quote(f"./{path}" if path.startswith("-") else path)
