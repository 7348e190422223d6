"""Reads a devcontainer file, with the files that it names, as a layer."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer
from agent_box.policies.rules import literal_glob
from agent_box.policies.spelling import quoted
from agent_box.runner.config.devcontainer.composed import without_compose
from agent_box.runner.config.devcontainer.dockerfile import base_images
from agent_box.runner.config.devcontainer.fitting import Sources, fit_sandbox, installs_dependencies
from agent_box.runner.config.devcontainer.keys import Repo, Translation, checked, translate
from agent_box.runner.config.devcontainer.scripts import scripts_of
from agent_box.runner.config.files import File, RepoFiles, Unreadable
from agent_box.runner.config.jsonc import read_jsonc
from agent_box.runner.config.project import named_dockerfile, named_files, pin_name, pinned
from agent_box.runner.config.trust import digest
from agent_box.runner.util.text import name_list

_logger = logging.getLogger(__name__)

_FOR_EDITORS = ("customizations", "settings", "portsAttributes")  # never read, so a key may be in them twice
_BEYOND_BASIC = r"(?i)'(features|postStartCommand|target|workspaceFolder|workspaceMount)'|/workspaces|Basename|sudo"


@dataclass(frozen=True)
class Reading:
    """A devcontainer's layer, and what the user should know of it."""

    layer: Layer
    notes: tuple[str, ...] = ()  # on what is left out or served in another way
    doubts: tuple[str, ...] = ()  # clauses on why it may not give a working sandbox
    installs: bool = False  # whether any step seems to install the project's dependencies
    has_more: bool = False  # whether a basic reading has left out anything that a whole one uses


def read_devcontainer(path: Path, files: RepoFiles, *, image: str | None = None, may_add: bool = True) -> Reading:
    """Reads a devcontainer file. Raises `PolicyError` if it can't be used at all.

    `image` takes the place of its own, and `may_add` says whether the engine can add packages.
    """
    name = files.name(path)
    repo = Repo(files.folder.name, lambda inside: bool(files.entries(files.folder / inside)))
    file, keys = _parsed(path, files)
    composed = without_compose(keys, path, files)
    found = _translated(composed.keys, path, files, repo)
    written = Layer("project", name, sandbox=found.sandbox)
    setup = found.sandbox.get("setup", [])
    dockerfile = named_dockerfile(written, files)
    scripts = {
        command: scripts_of(command, written, files, found.within)
        for command in (*setup, *found.sandbox.get("start", ()))
    }
    sources = Sources(_text(dockerfile), {command: _text(named) for command, named in scripts.items()})
    base = image or _base(written, sources.dockerfile)
    fitting = fit_sandbox(found, sources, base, may_swap=not (image or dockerfile), may_add=may_add)
    # By itself, the cache finds only the scripts that are named from the workspace's top.
    inputs = _patterns({each for command in setup for each in scripts[command]}, files)
    sandbox = checked(fitting.sandbox | {"cache_inputs": inputs, "services": composed.others.services}, name)
    programs = dockerfile | {each: script for named in scripts.values() for each, script in named.items()}
    layer = pinned(Layer("project", name, sandbox=sandbox), composed.files, programs, files)
    is_run = any(program.path == file.path for program in programs.values())
    meaning = {} if is_run else {pin_name(path, files): digest(repr(keys).encode())}
    return Reading(
        replace(layer, pins=_pins({path: file}, files) | layer.pins, meanings=meaning | layer.meanings),
        (*_notes(name, found, fitting.notes), *composed.others.notes),
        tuple(fitting.doubts),
        installs=installs_dependencies(found, sources),
    )


def read_basics(path: Path, files: RepoFiles) -> Reading:
    """Reads a file as the first release did: only its image, variables and set-up commands, as they are written."""
    name = files.name(path)
    file, keys = _parsed(path, files)
    found = _translated(keys, path, files, None)
    named = named_files(Layer("project", name, sandbox=found.sandbox), files)
    layer = Layer("project", name, sandbox=found.sandbox, pins=_pins({path: file} | named, files))
    return Reading(layer, _notes(name, found), has_more=bool(re.search(_BEYOND_BASIC, repr(keys))))


def _parsed(path: Path, files: RepoFiles) -> tuple[File, Any]:
    name = files.name(path)
    _logger.debug("reading %s", name)
    try:
        file = files.read(path)
    except Unreadable as error:
        raise PolicyError(f"{name} {error}; make it a file in the repo.") from None
    return file, read_jsonc(file.data, name, unread=_FOR_EDITORS)


def _translated(keys: Any, path: Path, files: RepoFiles, repo: Repo | None) -> Translation:
    name = files.name(path)
    found = translate(keys, name, os.path.relpath(path.parent, files.folder), repo)
    context = found.sandbox.get("build_context", ".")
    if not Path(os.path.normpath(files.folder / context)).is_relative_to(files.top):
        raise PolicyError(f"{name}: the context {quoted(context)} is outside the repo; name a folder in it.")
    return found


def _base(layer: Layer, dockerfile: str) -> str:
    """Returns the name of the image that the sandbox descends from. Empty if there is none."""
    if image := layer.sandbox.get("image"):
        return str(image)
    bases = base_images(dockerfile, layer.sandbox.get("build_args", {}))
    target = layer.sandbox.get("build_target", "")
    if target and target.lower() not in bases:
        stages = name_list([each for each in bases if each], 20)
        raise PolicyError(
            f"{layer.name}: `build.target`: {layer.sandbox['dockerfile']} has no stage {quoted(target)}; "
            + (f"write one of these: {stages}." if stages else "remove the key.")
        )
    return bases.get(target.lower(), "")


def _patterns(paths: Iterable[Path], files: RepoFiles) -> list[str]:
    """Returns a pattern for each of the paths that is in the workspace."""
    names = sorted({os.path.relpath(each, files.folder) for each in paths})
    return [literal_glob(name) for name in names if not name.startswith("../")]


def _text(named: Mapping[Path, File]) -> str:
    return "\n".join(file.data.decode("utf-8-sig", "replace") for file in named.values())


def _pins(named: Mapping[Path, File], files: RepoFiles) -> dict[str, str]:
    return {pin_name(path, files): digest(file.data) for path, file in named.items()}


def _notes(name: str, found: Translation, more: Iterable[str] = ()) -> tuple[str, ...]:
    notes = list(found.notes)
    if found.ignored:
        notes.append(f"these keys are ignored: {name_list(found.ignored, 40)}.")
    if found.unread:
        notes.append(
            f"the host's variables are not read ({name_list(found.unread)}); "
            "name those that the sandbox needs in the policy's sandbox.pass_env or setup_env."
        )
    return tuple(f"{name}: {note}" for note in (*notes, *more))
