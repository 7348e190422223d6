"""Reads a devcontainer file, with the files that it names, as a layer."""

import logging
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer
from agent_box.policies.rules import literal_glob
from agent_box.policies.spelling import quoted
from agent_box.runner.config.devcontainer import commands, folders
from agent_box.runner.config.devcontainer.features import LANGUAGES, Served, serve
from agent_box.runner.config.devcontainer.keys import Repo, Translation, checked, translate
from agent_box.runner.config.files import RepoFiles, Unreadable
from agent_box.runner.config.jsonc import read_jsonc
from agent_box.runner.config.project import named_files, named_scripts, pin_name
from agent_box.runner.config.trust import digest
from agent_box.runner.util.text import name_list

_logger = logging.getLogger(__name__)

_INSTALLS = (
    r"\b(?:install|sync|restore|fetch|download|tidy|bootstrap|setup|develop|build|make|just|task|mvnw?|gradlew?"
    r"|yarn|bundle|env (?:create|update)|(?:p?npm|bun) c?i)\b"
)
_BEYOND_BASIC = r"(?i)'(features|postStartCommand|target|workspaceFolder|workspaceMount)'|/workspaces|Basename|sudo"
_TOOL_INSTALLS = (  # which bring none of the project's dependencies
    r"\b(?:apt|apt-get|apk|dnf|yum|nvm|sdk|pipx|pre-commit|npm (?:i|install) (?:-g|--global))\b[^;&|\n]*"
    r"|\binstall (?:-U|--upgrade) pip *(?![^;&|\n])"
)
_MANIFESTS = r"requirements|pyproject|Pipfile|environment\.ya?ml|Gemfile|go\.mod|Cargo\.|pom\.xml|package\S*\.json"


@dataclass(frozen=True)
class Reading:
    """A devcontainer's layer, and what the user should know of it."""

    layer: Layer
    notes: tuple[str, ...] = ()  # on what is left out or served in another way
    doubts: tuple[str, ...] = ()  # clauses on why it may not give a working sandbox
    installs: bool = False  # whether any step seems to install the project's dependencies
    has_more: bool = False  # whether a basic reading has left out anything that a whole one uses


@dataclass
class _Draft:
    """The `sandbox` keys while features and commands are fitted to them."""

    sandbox: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def read_devcontainer(
    path: Path, files: RepoFiles, *, image: str | None = None, may_add: bool = True, basic: bool = False
) -> Reading:
    """Reads a devcontainer file. Raises `PolicyError` if it can't be used at all.

    `image` takes the place of its own, and `may_add` says whether the engine can add packages. With `basic`, it is read
    as the first release did: only its image, variables and set-up commands count, as they are written.
    """
    name = files.name(path)
    _logger.debug("reading %s", name)
    try:
        data = files.read(path).data
    except Unreadable as error:
        raise PolicyError(f"{name} {error}; make it a file in the repo.") from None
    repo = None if basic else Repo(files.folder.name, lambda inside: bool(files.entries(files.folder / inside)))
    keys = read_jsonc(data, name)
    found = translate(keys, name, os.path.relpath(path.parent, files.folder), repo)
    context = found.sandbox.get("build_context", ".")
    if not Path(os.path.normpath(files.folder / context)).is_relative_to(files.top):
        raise PolicyError(f"{name}: the context {quoted(context)} is outside the repo; name a folder in it.")
    layer = Layer("project", name, sandbox=found.sandbox)
    contents = {path: data} | {each: file.data for each, file in named_files(layer, files, found.within).items()}
    layer = replace(layer, pins={pin_name(each, files): digest(content) for each, content in contents.items()})
    if basic:
        return Reading(layer, _named(name, _left_out(found)), has_more=bool(re.search(_BEYOND_BASIC, repr(keys))))
    dockerfile = contents.get(files.folder / found.sandbox.get("dockerfile", ""), b"").decode("utf-8-sig", "replace")
    return _fitted(layer, found, files, dockerfile, image, may_add)


def _fitted(
    layer: Layer, found: Translation, files: RepoFiles, dockerfile: str, image: str | None, may_add: bool
) -> Reading:
    """Serves the features, and fits the commands to what the sandbox then has."""
    draft = _Draft(dict(layer.sandbox))
    setup = layer.sandbox.get("setup", [])
    start = layer.sandbox.get("start", [])
    scripts = {}
    for command in (*setup, *start):
        named = named_scripts(
            replace(layer, sandbox=layer.sandbox | {"setup": [command], "start": []}), files, found.within
        )
        scripts[command] = "\n".join(file.data.decode(errors="replace") for file in named.values())
        if found.within and command in setup:  # the cache looks for the words of a command from the workspace's top
            inputs = [
                literal_glob(os.path.relpath(each, files.folder)) for each in named if each.is_relative_to(files.folder)
            ]
            draft.sandbox["cache_inputs"] = [*draft.sandbox.get("cache_inputs", ()), *inputs]
    code = "\n".join([*scripts, *scripts.values()])
    base = image or layer.sandbox.get("image") or _base_of(dockerfile, layer.sandbox)
    served = serve(found.features, base, code, may_swap=not (image or dockerfile), may_add=may_add)
    _add_features(draft, served)
    for command in setup:
        _add_command(draft, commands.fit(command, scripts[command], served.lacking, may_add=may_add), found)
    draft.sandbox["start"] = [found.in_its_folder(command) for command in start]
    for command in start:
        if commands.needs_root(f"{command}\n{scripts[command]}"):
            draft.notes.append(f"what needs root (as for sudo) in the start command {quoted(command, 120)} fails.")
    if re.search(r"\bnpm (?:i|install)\b[^;&|\n]* (?:-g|--global)\b", code) and "nvm" not in code:
        draft.sandbox["env"] = {"NPM_CONFIG_PREFIX": "$HOME/.local"} | draft.sandbox["env"]  # nvm refuses it
    aliases = draft.sandbox.get("workspace_aliases", ())
    draft.sandbox["workspace_aliases"] = folders.with_aliases(aliases, folders.spelled_in(f"{code}\n{dockerfile}"))
    if not (base or dockerfile or served.image):
        draft.doubts.append("it names no image and no Dockerfile")
    steps = re.sub(_TOOL_INSTALLS, "", "\n".join([*setup, *(scripts[command] for command in setup)]))
    return Reading(
        replace(layer, sandbox=checked(draft.sandbox, layer.name)),
        _named(layer.name, [*_left_out(found), *draft.notes]),
        tuple(draft.doubts),
        installs=bool(re.search(_INSTALLS, steps) or re.search(rf"(?m)^[^#\n]*(?:{_MANIFESTS})", dockerfile)),
    )


def _base_of(dockerfile: str, sandbox: dict[str, Any]) -> str:
    """Returns the name of the image that the Dockerfile's target descends from, with its arguments filled in."""
    arguments = dict(re.findall(r"""(?im)^ARG +(\w+)=["']?([^\s"']*)""", dockerfile)) | sandbox.get("build_args", {})
    bases: dict[str, str] = {}
    base = ""
    for parent, stage in re.findall(r"(?im)^[ \t]*FROM +(?:--\S+ +)?(\S+)(?: +AS +(\S+))?", dockerfile):
        name = re.sub(r"\$\{?(\w+)\}?", lambda found: arguments.get(found[1], found[0]), parent)
        base = bases[stage.lower()] = bases.get(name.lower(), name)
    return bases.get(target.lower(), base) if (target := sandbox.get("build_target")) else base


def _add_features(draft: _Draft, served: Served) -> None:
    sandbox = draft.sandbox
    if served.image:
        sandbox["image"] = served.image
    sandbox["packages"] = list(dict.fromkeys(served.packages))
    sandbox["setup"] = list(served.setup)
    sandbox["env"] = served.env | sandbox.get("env", {})
    if served.path:
        sandbox["env"]["PATH"] = ":".join([*served.path, sandbox["env"].get("PATH", "${PATH}")])
    draft.notes += served.notes
    draft.doubts += [f"the feature {name} is not served" for name in served.lacking if name in LANGUAGES]


def _add_command(draft: _Draft, fitted: commands.Fitted, found: Translation) -> None:
    if fitted.command:
        draft.sandbox["setup"].append(found.in_its_folder(fitted.command))
    draft.sandbox["packages"] = list(dict.fromkeys([*draft.sandbox["packages"], *fitted.packages]))
    draft.notes += filter(None, [fitted.note])
    draft.doubts += filter(None, [fitted.doubt])


def _left_out(found: Translation) -> list[str]:
    notes = list(found.notes)
    if found.ignored:
        notes.append(f"these keys are ignored: {name_list(found.ignored, 40)}.")
    if found.unread:
        notes.append(
            f"the host's variables are not read ({name_list(found.unread)}); "
            "name those that the sandbox needs in the policy's sandbox.pass_env or setup_env."
        )
    return notes


def _named(name: str, notes: list[str]) -> tuple[str, ...]:
    return tuple(f"{name}: {note}" for note in notes)
