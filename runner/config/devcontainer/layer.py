"""A repo's devcontainer as a layer, which lies beneath the repo's policy and is trusted on its own."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer
from agent_box.policies.spelling import quoted
from agent_box.runner.config.files import Missing, RefFiles, RepoFiles, Unreadable
from agent_box.runner.config.jsonc import read_jsonc
from agent_box.runner.config.project import named_files, pin_name
from agent_box.runner.config.trust import changed_pins, digest, trust_command, trusted_pins
from agent_box.runner.util.home import Home
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.source import Source

_logger = logging.getLogger(__name__)

PATHS = (".devcontainer/devcontainer.json", ".devcontainer.json")
SUBJECT = "devcontainer"


@dataclass(frozen=True)
class Devcontainer:
    """The layer that a devcontainer gives, if it is used, and notices for the user."""

    layer: Layer | None = None
    notices: tuple[str, ...] = ()


def names_an_image(layers: Sequence[Layer]) -> bool:
    """Says whether a policy sets the image, and so describes the sandbox in the devcontainer's place.

    The --image flag doesn't count, since it only swaps the image.
    """
    return any(layer.sandbox.keys() & {"image", "dockerfile"} for layer in layers if layer.kind != "flags")


def find_devcontainer(files: RepoFiles) -> Path | None:
    """Returns the path of the repo's devcontainer file, if it has one."""
    for name in PATHS:
        try:
            files.read(files.folder / name)
        except Missing:
            continue
        except Unreadable:
            pass  # `read_devcontainer` says why
        return files.folder / name
    return None


def trusted_devcontainer(source: Source, files: RepoFiles, home: Home) -> Devcontainer:
    """Reads the repo's devcontainer, if the user trusts it.

    The file is there for other tools too, so one that can't be used never stops a run.
    """
    if (path := find_devcontainer(files)) is None:
        return Devcontainer()
    name = files.name(path)
    vouched = isinstance(files, RefFiles)
    trusted = [] if vouched else trusted_pins(home, source, SUBJECT)
    fix = f"to use it, read it, then run `{trust_command(source)}`."
    if not (vouched or trusted):
        return Devcontainer(None, (f"{name} is not trusted, so it was skipped; {fix}",))
    try:
        layer, notices = read_devcontainer(path, files)
    except PolicyError as error:
        return Devcontainer(None, (f"The devcontainer was skipped. {error}",))
    if vouched or layer.pins in trusted:
        return Devcontainer(layer, notices)
    changed = changed_pins(trusted[0], layer.pins)
    return Devcontainer(None, (f"{name} was skipped, since {name_list(changed)} changed after it was trusted; {fix}",))


def read_devcontainer(path: Path, files: RepoFiles) -> tuple[Layer, tuple[str, ...]]:
    """Reads a devcontainer file as a layer, with notices of what is left out of it."""
    from agent_box.runner.config.devcontainer.keys import translate

    name = files.name(path)
    _logger.debug("reading %s", name)
    try:
        data = files.read(path).data
    except Unreadable as error:
        raise PolicyError(f"{name} {error}; make it a file in the repo.") from None
    found = translate(read_jsonc(data, name), name, os.path.relpath(path.parent, files.folder))
    context = found.sandbox.get("build_context", ".")
    if not Path(os.path.normpath(files.folder / context)).is_relative_to(files.top):
        raise PolicyError(f"{name}: the context {quoted(context)} is outside the repo; name a folder in it.")
    layer = Layer("project", name, sandbox=found.sandbox)
    contents = {path: data} | {each: file.data for each, file in named_files(layer, files).items()}
    notices = []
    if found.ignored:
        notices.append(f"{name}: these keys are ignored: {name_list(found.ignored, 40)}.")
    if found.unread:
        notices.append(
            f"{name}: the host's variables are not read ({name_list(found.unread)}); "
            "name those that the sandbox needs in the policy's sandbox.pass_env or setup_env."
        )
    pins = {pin_name(each, files): digest(content) for each, content in contents.items()}
    return replace(layer, pins=pins), tuple(notices)
