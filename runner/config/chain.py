"""Reads a policy file and all that it extends into one layer. Importing this loads the YAML parser and the schema."""

import logging
import os
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from agent_box.policies.documents import Document, read_document, validate
from agent_box.policies.errors import Mistakes, PolicyError
from agent_box.policies.layers import Layer, LayerKind, stack
from agent_box.policies.reading import MISPLACED, layer_of
from agent_box.policies.schema import OrganisationFile, PolicyFile
from agent_box.policies.spelling import nearest, quoted
from agent_box.runner.config.files import File, HostFiles, Missing, RepoFiles, Unreadable

_logger = logging.getLogger(__name__)

PRESETS = ("default", "ci", "review")
MAX_FILES = 10


@dataclass(frozen=True)
class Chain:
    """A policy file and those that it extends, and the one layer that they make."""

    layer: Layer
    files: tuple[File, ...]
    keys: PolicyFile  # of the first file


def read_chain(
    file: File, kind: LayerKind, files: HostFiles, model: type[PolicyFile] | None = None, above: tuple[File, ...] = ()
) -> Chain:
    """Reads a policy file and all that it extends. `above` holds the files that led here, so that a cycle is seen."""
    _logger.debug("reading %s, %d bytes, for the %s layer", file.name, len(file.data), kind)
    document = read_document(file.data, file.name)
    if model is None:
        model = OrganisationFile if kind == "organisation" else PolicyFile
    above = (*above, file)
    try:
        keys = validate(document, model, MISPLACED)
    except PolicyError as error:
        raise Mistakes([error, *_mistakes_beneath(document, kind, files, above)]) from None
    layer = layer_of(document, keys, kind)
    if layer.audit_log:
        layer = replace(layer, audit_log=str(file.path.parent / os.path.expanduser(layer.audit_log)))
    if keys.extends is None:
        return Chain(layer, (file,), keys)
    if keys.extends.lower() in PRESETS:
        return Chain(stack(preset(keys.extends.lower(), kind), layer), (file,), keys)
    base = read_chain(_extended(document, keys.extends, files, above), kind, files, above=above)
    return Chain(stack(base.layer, layer), (file, *base.files), keys)


def preset(name: str, kind: LayerKind) -> Layer:
    """Reads a built-in preset as a layer.

    The default is beneath everything already, so naming it adds nothing and undoes nobody's choice.
    """
    if name == "default" and kind != "preset":
        return Layer(kind, "the preset default")
    _logger.debug("reading the preset %s", name)
    data = resources.files("agent_box.policies").joinpath(f"presets/{name}.yaml").read_bytes()
    document = read_document(data, f"the preset {name}")
    return layer_of(document, validate(document, PolicyFile), kind)


def _mistakes_beneath(
    document: Document, kind: LayerKind, files: HostFiles, above: tuple[File, ...]
) -> list[PolicyError]:
    """Returns the mistakes in what a faulty file extends, so that all are reported at once."""
    name = document.texts.get(("extends",))
    try:
        if name and name.isprintable() and name.lower() not in PRESETS:
            read_chain(_extended(document, name, files, above), kind, files, above=above)
    except PolicyError as error:
        return [error]
    return []


def _extended(document: Document, name: str, files: HostFiles, above: tuple[File, ...]) -> File:
    in_repo = isinstance(files, RepoFiles)
    if len(above) >= MAX_FILES:
        raise document.error(("extends",), f"more than {MAX_FILES} files extend each other; join some of them.")
    try:
        base = files.read(above[-1].path.parent / (Path(name) if in_repo else os.path.expanduser(name)))
    except Unreadable as error:
        a_file = "a file in the repo," if in_repo else "a file"
        fix = f"name a preset ({', '.join(PRESETS)}) or {a_file} relative to this one."
        if isinstance(error, Missing) and (near := nearest(name, PRESETS)):
            fix = f"did you mean the preset `{near}`?"
        raise document.error(("extends",), f"{quoted(name)} {error}; {fix}") from None
    if any(base.path == each.path for each in above):
        circle = " → ".join(each.path.name for each in (*above, base))
        raise document.error(("extends",), f"the files form a cycle ({circle}); remove one `extends`.")
    return base
