"""Serves a devcontainer's features, and fits its commands to what the sandbox then has."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from agent_box.policies.spelling import quoted
from agent_box.runner.config.devcontainer import commands, folders
from agent_box.runner.config.devcontainer.features import LANGUAGES, Served, serve
from agent_box.runner.config.devcontainer.keys import Translation

_NPM_GLOBAL = r"\bnpm (?:i|install)\b[^;&|\n]* (?:-g|--global)\b"
_INSTALLS = (
    r"\b(?:install|sync|restore|fetch|download|tidy|bootstrap|setup|develop|build|make|just|task|mvnw?|gradlew?"
    r"|yarn|bundle|(?:env|conda|micromamba|mamba) (?:create|update)|(?:p?npm|bun) c?i)\b"
)
_TOOL_INSTALLS = (  # which bring none of the project's dependencies
    r"\b(?:apt|apt-get|apk|dnf|yum|nvm|sdk|pipx|pre-commit|npm (?:i|install) (?:-g|--global))\b[^;&|\n]*"
    r"|\binstall (?:-U|--upgrade) pip *(?![^;&|\n])"
)
_MANIFESTS = r"requirements|pyproject|Pipfile|environment\.ya?ml|Gemfile|go\.mod|Cargo\.|pom\.xml|package\S*\.json"


@dataclass(frozen=True)
class Sources:
    """The text of what a devcontainer builds and runs."""

    dockerfile: str  # empty if it has none
    scripts: Mapping[str, str]  # for each command, the scripts that it names

    @property
    def code(self) -> str:
        """All commands and scripts."""
        return "\n".join([*self.scripts, *self.scripts.values()])


@dataclass
class Fitting:
    """The `sandbox` keys with the features served and the commands fitted, and what the user should know of them."""

    sandbox: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)


def fit_sandbox(found: Translation, sources: Sources, base: str, *, may_swap: bool, may_add: bool) -> Fitting:
    """Fits a translation to the image called `base`. `may_swap` and `may_add` allow another image, and packages."""
    fitting = Fitting(dict(found.sandbox))
    served = serve(found.features, base, sources.code, may_swap=may_swap, may_add=may_add)
    _add_features(fitting, served)
    for command in found.sandbox.get("setup", ()):
        _add_set_up(fitting, commands.fit(command, sources.scripts[command], served.absent, may_add=may_add), found)
    _add_start(fitting, found, sources)
    sandbox = fitting.sandbox
    sandbox["packages"] = list(dict.fromkeys(sandbox["packages"]))
    if re.search(_NPM_GLOBAL, sources.code) and "nvm" not in sources.code:  # nvm refuses this variable
        sandbox["env"] = {"NPM_CONFIG_PREFIX": "$HOME/.local"} | sandbox["env"]
    spelled = folders.spelled_in(f"{sources.code}\n{sources.dockerfile}")
    sandbox["workspace_aliases"] = folders.with_aliases(sandbox.get("workspace_aliases", ()), spelled)
    if not (base or sources.dockerfile or served.image):
        fitting.doubts.append("it names no image and no Dockerfile")
    return fitting


def installs_dependencies(found: Translation, sources: Sources) -> bool:
    """Says whether set-up or the Dockerfile seems to install the project's dependencies."""
    steps = "\n".join(f"{command}\n{sources.scripts[command]}" for command in found.sandbox.get("setup", ()))
    by_set_up = re.search(_INSTALLS, re.sub(_TOOL_INSTALLS, "", steps))
    return bool(by_set_up or re.search(rf"(?m)^[^#\n]*(?:{_MANIFESTS})", sources.dockerfile))


def _add_features(fitting: Fitting, served: Served) -> None:
    sandbox = fitting.sandbox
    if served.image:
        sandbox["image"] = served.image
    sandbox["packages"] = list(served.packages)
    sandbox["setup"] = list(served.setup)
    sandbox["env"] = served.env | sandbox.get("env", {})
    if served.path:
        sandbox["env"]["PATH"] = ":".join([*served.path, sandbox["env"].get("PATH", "${PATH}")])
    fitting.notes += served.notes
    fitting.doubts += [f"the feature {name} is not served" for name in served.lacking if name in LANGUAGES]


def _add_set_up(fitting: Fitting, fitted: commands.Fitted, found: Translation) -> None:
    if fitted.command:
        fitting.sandbox["setup"].append(found.in_its_folder(fitted.command))
    fitting.sandbox["packages"] += fitted.packages
    if fitted.note:
        fitting.notes.append(fitted.note)
    if fitted.doubt:
        fitting.doubts.append(fitted.doubt)


def _add_start(fitting: Fitting, found: Translation, sources: Sources) -> None:
    start = found.sandbox.get("start", ())
    fitting.sandbox["start"] = [found.in_its_folder(command) for command in start]
    for command in start:
        if commands.needs_root(f"{command}\n{sources.scripts[command]}"):
            fitting.notes.append(f"what needs root (as for sudo) in the start command {quoted(command, 120)} fails.")
