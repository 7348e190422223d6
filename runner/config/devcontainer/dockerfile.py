"""What a devcontainer needs to know of its Dockerfile's stages."""

import re
from collections.abc import Mapping

_ARGUMENT = r"""(?im)^[ \t]*ARG[ \t]+(\w+)=["']?([^\s"']*)"""
_FROM = r"(?im)^[ \t]*FROM[ \t]+(?:--\S+[ \t]+)?(\S+)(?:[ \t]+AS[ \t]+(\S+))?"


def base_images(dockerfile: str, arguments: Mapping[str, str]) -> dict[str, str]:
    """Returns the image that each stage descends from, by the stage's name in lower case. The last is also at ""."""
    text = re.sub(r"\\[ \t]*\r?\n", " ", dockerfile)
    values = dict(re.findall(_ARGUMENT, text)) | dict(arguments)
    bases: dict[str, str] = {}
    for parent, stage in re.findall(_FROM, text):
        name = re.sub(r"\$\{?(\w+)(?::-([^}]*))?\}?", lambda found: values.get(found[1]) or found[2] or "", parent)
        bases[""] = bases[stage.lower()] = bases.get(name.lower(), name)
    return bases
