"""Translates the keys of a devcontainer.json into a policy's `sandbox` keys."""

import posixpath
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from agent_box.policies.errors import PolicyError
from agent_box.policies.schema import SandboxKeys
from agent_box.policies.spelling import quoted
from agent_box.runner.config.devcontainer.features import feature_name
from agent_box.runner.config.devcontainer.folders import PARENT, Folders, locate, spelled_in, with_aliases
from agent_box.runner.util.text import name_list
from agent_box.sandbox.engine import WORKSPACE

_COMMANDS = ("onCreateCommand", "updateContentCommand", "postCreateCommand")
_PLACEHOLDER = r"\$\{(\w+)(?::([^:{}]*)(?::([^{}]*))?)?\}"
_MAX_EXPANDED = 1 << 20
_VARIABLE = r"(?a)[A-Za-z_]\w*"
_AS_WRITTEN = {  # the devcontainer's keys behind a policy's, for messages
    "dockerfile": "build.dockerfile",
    "build_context": "build.context",
    "build_args": "build.args",
    "build_target": "build.target",
    "packages": "features",
    "start": "postStartCommand",
}
_BASENAME = "${localWorkspaceFolderBasename}"


@dataclass(frozen=True)
class Repo:
    """What a translation needs to know of the repo."""

    name: str  # of its folder
    is_folder: Callable[[str], bool]  # says whether it has a folder


@dataclass(frozen=True)
class Translation:
    """The `sandbox` keys that a devcontainer amounts to, and what in it is not among them."""

    sandbox: dict[str, Any]
    ignored: list[str]  # keys
    unread: list[str]  # the host's variables that it asks for
    features: dict[str, dict[str, str]]  # the options of each, by its name
    opened: str  # the folder of the sandbox in which the commands are to run
    notes: list[str]

    @property
    def within(self) -> str:
        """The folder in which the commands run, as seen from the workspace. Empty for any outside it."""
        return self.opened.removeprefix(f"{WORKSPACE}/") if self.opened.startswith(f"{WORKSPACE}/") else ""

    def in_its_folder(self, command: str) -> str:
        """Returns a line that runs the command in the folder that the devcontainer opens."""
        return command if self.opened == WORKSPACE else f"cd {shlex.quote(self.opened)} || exit 1; {command}"


def translate(keys: Any, name: str, folder: str, repo: Repo | None = None) -> Translation:
    """Translates the parsed file called `name`. `folder` holds the file, and is relative to the workspace.

    Without `repo`, only the image, the variables and the set-up commands are read.
    """
    return _Translator(name, folder, repo).translate(keys)


def checked(sandbox: dict[str, Any], name: str) -> dict[str, Any]:
    """Returns `sandbox` keys without the empty ones. Raises `PolicyError` for any that a policy could not have."""
    try:
        return SandboxKeys.model_validate(sandbox).model_dump(exclude_defaults=True)
    except ValidationError as error:
        first = error.errors()[0]
        cause = str(first["ctx"]["error"]) if first["type"] == "value_error" else first["msg"]
        key = str(first["loc"][0])
        raise PolicyError(f"{name}: {quoted(_AS_WRITTEN.get(key, key))}: {cause.rstrip('.')}.") from None


class _Translator:
    """The state of one file's translation."""

    def __init__(self, name: str, folder: str, repo: Repo | None) -> None:
        self._name = name
        self._folder = folder
        self._repo = repo
        # It is put into commands unquoted, so it holds nothing that a shell would act on.
        self._basename = re.sub(r"[^\w.+@-]", "-", repo.name) if repo else posixpath.basename(WORKSPACE)
        self._folders = Folders()
        self._notes: list[str] = []
        self._unread: list[str] = []
        self._container_env: dict[str, str] = {}
        self._room = _MAX_EXPANDED

    def translate(self, keys: Any) -> Translation:
        """Translates the top-level object."""
        if not isinstance(keys, dict):
            raise PolicyError(f'{self._name}: this is not an object; write one such as {{"image": "node:22"}}.')
        top = dict(keys)
        build = self._object(self._take(top, "build"), "build")
        sandbox = self._image(top, build)
        features = {}
        if self._repo:
            self._locate(top, self._repo)
            features = self._features(self._take(top, "features"))
        sandbox["env"] = self._environment(top)
        sandbox["setup"] = [line for key in _COMMANDS for line in self._commands(self._take(top, key), key)]
        if self._repo:
            sandbox["start"] = self._commands(self._take(top, "postStartCommand"), "postStartCommand")
            sandbox["workspace_aliases"] = self._aliases(
                [*sandbox["env"].values(), *sandbox["setup"], *sandbox["start"]]
            )
        left = top | {f"build.{key}": value for key, value in build.items()}
        return Translation(
            sandbox=checked(sandbox, self._name),
            ignored=[
                key for key, value in left.items() if key not in ("name", "$schema") and value not in (None, [], {})
            ],
            unread=list(dict.fromkeys(self._unread)),
            features=features,
            opened=self._folders.opened,
            notes=self._notes,
        )

    def _image(self, top: dict[str, Any], build: dict[str, Any]) -> dict[str, Any]:
        dockerfile = self._take(build, "dockerfile") or self._take(top, "dockerFile")
        if not dockerfile:
            return {"image": self._text(self._take(top, "image") or "", "image").strip() or None}
        context = self._take(build, "context") or self._take(top, "context") or "."
        target = self._take(build, "target") if self._repo else None
        return {
            "dockerfile": self._path(dockerfile, "build.dockerfile"),
            "build_context": self._path(context, "build.context"),
            "build_args": self._values(self._object(self._take(build, "args"), "build.args"), "build.args"),
            "build_target": self._text(target or "", "build.target").strip() or None,
        }

    def _locate(self, top: dict[str, Any], repo: Repo) -> None:
        folder = self._text(self._take(top, "workspaceFolder") or "", "workspaceFolder").strip()
        mount = self._text(self._take(top, "workspaceMount") or "", "workspaceMount")
        if "\0" in folder + mount:
            raise self._error("workspaceFolder", "this or workspaceMount has a NUL character; remove it")
        found = self._folders = locate(self._basename, folder, mount, repo.is_folder)
        if not found.is_mounted:
            self._notes.append(
                f"the sandbox can't have the repo at {quoted(found.root)}, so that is read as {found.shows} "
                "in this file's commands and variables, though not in scripts."
            )

    def _aliases(self, texts: list[str]) -> list[str]:
        root = [self._folders.root] if self._folders.is_mounted else []
        return with_aliases([], [*root, f"{PARENT}/{self._basename}", *spelled_in("\n".join(texts))])

    def _features(self, value: Any) -> dict[str, dict[str, str]]:
        """Reads each feature's options. In place of them, a file may give a version, or true or false."""
        features = {}
        for reference, given in self._object(value, "features").items():
            if given is False or given is None:
                continue
            options = given if isinstance(given, dict) else {"version": None if given is True else given}
            features[feature_name(reference)] = {
                option.strip().lower(): self._option(each, f"features.{reference}.{option}")
                for option, each in options.items()
                if each is not None
            }
        return features

    def _option(self, value: Any, key: str) -> str:
        values = value if isinstance(value, list) else [value]
        return ",".join(self._text(each, key).strip().lower() for each in values if isinstance(each, str | bool))

    def _environment(self, top: dict[str, Any]) -> dict[str, str]:
        self._container_env = self._values(
            self._object(self._take(top, "containerEnv"), "containerEnv"), "containerEnv"
        )
        remote = self._object(self._take(top, "remoteEnv"), "remoteEnv")
        kept = {name: value for name, value in self._container_env.items() if remote.get(name, "") is not None}
        return kept | self._values(remote, "remoteEnv")

    def _values(self, entries: dict[str, Any], key: str) -> dict[str, str]:
        """Fills in the values of variables or build arguments.

        One that only passes on a host's variable is left unset: an empty HTTP_PROXY would cut off the network.
        """
        usable = {name: value for name, value in entries.items() if re.fullmatch(_VARIABLE, name)}
        if odd := [quoted(name) for name in entries if name not in usable]:
            self._notes.append(f"these names in {key} are ignored, since a shell can't hold them: {name_list(odd)}.")
        texts = {name: self._text(value, f"{key}.{name}") for name, value in usable.items() if value is not None}
        return {name: text for name, text in texts.items() if text or entries[name] == ""}

    def _commands(self, value: Any, key: str) -> list[str]:
        named = value if isinstance(value, dict) else {"": value}
        lines = (self._command(each, key) for each in named.values() if each is not None)
        return [line for line in lines if line.strip()]

    def _command(self, value: Any, key: str) -> str:
        if isinstance(value, list):
            return " ".join(self._word(each, key) for each in value)
        if not isinstance(value, str):
            raise self._error(key, "this is not a command; write a string or a list of words")
        return self._text(value, key, lambda name, default: f"${{{name}:-{default}}}" if default else f"${{{name}}}")

    def _word(self, value: Any, key: str) -> str:
        # A NUL, which no command can hold, sets the variables apart from the text that is quoted.
        if isinstance(value, str) and "\0" in value:
            raise self._error(key, "this has a NUL character; remove it")
        parts = self._text(value, key, lambda name, default: default or f"\0{name}\0").split("\0")
        return "".join(f'"${part}"' if n % 2 else shlex.quote(part) for n, part in enumerate(parts) if part) or "''"

    def _path(self, value: Any, key: str) -> str:
        path = self._text(value, key).replace("\\", "/")
        if f"{path}/".startswith(f"{WORKSPACE}/"):
            return posixpath.relpath(path, WORKSPACE)
        return posixpath.normpath(posixpath.join(self._folder, path))

    def _text(self, value: Any, key: str, in_shell: Callable[[str, str], str] | None = None) -> str:
        if isinstance(value, bool):
            return str(value).lower()
        if not isinstance(value, str):
            raise self._error(key, "this is not text; write a string")
        fixed = {
            "containerWorkspaceFolder": self._folders.opened,
            "containerWorkspaceFolderBasename": self._folders.opened_name,
            "localWorkspaceFolder": WORKSPACE,
            "devcontainerId": "agent-box",
        }

        def fill(found: re.Match[str]) -> str:
            kind = found[1]
            name = found[2]
            default = found[3] or ""
            if kind in ("localEnv", "env") and name:
                self._unread.append(name)
                return default
            if kind != "containerEnv" or not re.fullmatch(_VARIABLE, name or ""):
                return fixed.get(kind, found[0])
            return in_shell(name, default) if in_shell else self._container_value(name, default, key)

        return re.sub(_PLACEHOLDER, fill, self._folders.respell(value.replace(_BASENAME, self._basename)))

    def _container_value(self, name: str, default: str, key: str) -> str:
        if name not in self._container_env:
            return default if default and name not in ("PATH", "HOME") else f"${{{name}}}"
        self._room -= len(self._container_env[name])
        if self._room < 0:
            raise self._error(key, "the variables grow past 1 MiB; shorten them")
        return self._container_env[name]

    def _take(self, keys: dict[str, Any], name: str) -> Any:
        values = [keys.pop(key) for key in list(keys) if key.strip().lower() == name.lower()]
        if len(values) > 1:
            raise self._error(name, "this is there twice, in different letter case; keep one")
        return values[0] if values else None

    def _object(self, value: Any, key: str) -> dict[str, Any]:
        if value and not isinstance(value, dict):
            raise self._error(key, 'this is not an object; write it as {"NAME": "value"}')
        return dict(value or {})

    def _error(self, key: str, cause: str) -> PolicyError:
        return PolicyError(f"{self._name}: {quoted(key)}: {cause}.")
