"""Finds the scripts that a devcontainer's command names, wherever it goes to run them."""

import posixpath
import re
from pathlib import Path

from agent_box.policies.aliases import from_workspace
from agent_box.policies.layers import Layer
from agent_box.runner.config.files import File, RepoFiles
from agent_box.runner.config.project import named_scripts
from agent_box.sandbox.engine import WORKSPACE

_CD = r"""\b(?:cd|pushd)[ \t]+["']?([^\s"';&|)]+)"""
_HERE = r"""(?:\$PWD|\$\{PWD\}|\$\(pwd\)|`pwd`)"?(?=/)"""
_MOST_MOVES = 10


def scripts_of(command: str, layer: Layer, files: RepoFiles, within: str) -> dict[Path, File]:
    """Reads the scripts of one of the layer's commands, which starts in the workspace's folder `within`."""
    aliases = layer.sandbox.get("workspace_aliases", [])
    command = re.sub(_HERE, ".", command)
    folders = [within]
    for move in re.findall(_CD, command)[:_MOST_MOVES]:
        path = posixpath.normpath(posixpath.join(WORKSPACE, folders[-1], move))
        if (inside := from_workspace(path, [WORKSPACE, *aliases])) is not None:
            folders.append(inside)
    alone = Layer(layer.kind, layer.name, sandbox={"setup": [command], "workspace_aliases": aliases})
    return {path: file for folder in folders for path, file in named_scripts(alone, files, folder).items()}
