"""Finds a repo's devcontainer files, and chooses one."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer, flatten
from agent_box.policies.spelling import quoted
from agent_box.runner.config.files import Missing, RepoFiles, Unreadable
from agent_box.runner.util.text import name_list

_FOLDER = ".devcontainer"
_FILE = "devcontainer.json"
_MAIN = (f"{_FOLDER}/{_FILE}", f".{_FILE}")
_MOST_ENTRIES = 200
HOW_TO_CHOOSE = "sandbox.devcontainer in .agent-box/policy.yaml"


def names_an_image(layers: Sequence[Layer]) -> bool:
    """Says whether a policy sets the image, and so describes the sandbox in the devcontainer's place.

    The --image flag doesn't count, since it only swaps the image.
    """
    return any(layer.sandbox.keys() & {"image", "dockerfile"} for layer in layers if layer.kind != "flags")


def is_devcontainer(layer: Layer) -> bool:
    """Says whether a layer was made from a devcontainer file."""
    return layer.kind == "project" and bool(re.search(r"(^|[/:])\.?devcontainer\.json$", layer.name))


def find_devcontainer(files: RepoFiles, layers: Sequence[Layer] = ()) -> Path | None:
    """Returns the file that the layers choose, else the main one, else the only one in a sub-folder.

    Raises `PolicyError` if the chosen one is missing, or if there are several and nothing settles it.
    """
    whole = flatten(layers)
    if choice := whole.sandbox.get("devcontainer"):
        names = [f"{_FOLDER}/{choice}/{_FILE}", f"{choice}/{_FILE}"]
        if os.path.basename(choice) in (_FILE, f".{_FILE}"):
            names = [choice]
        if path := _first(files, names):
            return path
        known = name_list(in_subfolders(files), 20)
        raise PolicyError(
            f"{whole.origin('sandbox.devcontainer')}: sandbox.devcontainer: {quoted(choice)} is no devcontainer; "
            + (f"write one of these: {known}." if known else f"write the path of a {_FILE}.")
        )
    if path := _first(files, _MAIN):
        return path
    folders = in_subfolders(files)
    if len(folders) > 1:
        raise PolicyError(
            f"{_FOLDER} has several: {name_list([f'{each}/{_FILE}' for each in folders], 20)}; "
            f"to choose one, set {HOW_TO_CHOOSE} to its folder's name, such as {quoted(folders[0])}."
        )
    return files.folder / _FOLDER / folders[0] / _FILE if folders else None


def in_subfolders(files: RepoFiles) -> list[str]:
    """Lists the folders in .devcontainer that hold a devcontainer file."""
    names = files.entries(files.folder / _FOLDER)[:_MOST_ENTRIES]
    return [name for name in names if _first(files, [f"{_FOLDER}/{name}/{_FILE}"])]


def _first(files: RepoFiles, names: Sequence[str]) -> Path | None:
    for name in names:
        path = Path(os.path.normpath(files.folder / name))
        try:
            files.read(path)
        except Missing:
            continue
        except Unreadable:
            pass  # whoever reads it says why
        return path
    return None
