"""Records of what the user trusts in a repo.

A record holds one set of pins for each subject, such as `policy`, so that one subject can change and lose its
trust while another keeps it. Pins map a file's path, from the top of the repo, to the SHA-256 of its content.
"""

import hashlib
import json
import os
import shlex
from collections.abc import Iterable, Mapping
from pathlib import Path

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer
from agent_box.runner.config.audit_log import audit_trust
from agent_box.runner.config.state import read_state, state_file, update_state
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source

VERSION = 1
Pins = Mapping[str, str]


def digest(data: bytes) -> str:
    """Returns the pin of a file's content: its SHA-256 in hex."""
    return hashlib.sha256(data).hexdigest()


def pins_of(layers: Iterable[Layer]) -> dict[str, str]:
    """Joins the pins of several layers into one set."""
    return {name: pin for layer in layers for name, pin in layer.pins.items()}


def changed_pins(before: Pins, now: Pins) -> list[str]:
    """Lists the files that were added, removed or changed between two sets of pins."""
    return sorted(name for name in {*before, *now} if before.get(name) != now.get(name))


def record_path(home: Home, folder: Path) -> Path:
    """Returns the file that records what is trusted in a folder."""
    return state_file(home, "trust", folder, ".json")


def folders_from_top(source: Source) -> list[Path]:
    """Lists the folders from the repo's top down to the workspace."""
    top = source.git_top or source.folder
    return [each for each in (*reversed(source.folder.parents), source.folder) if each.is_relative_to(top)]


def trusted_pins(home: Home, source: Source, subject: str) -> list[Pins]:
    """Lists what was trusted for this folder and for those above it in its repo, nearest first."""
    return [pins for pins in _recorded(home, source, subject) if pins]


def is_trusted(home: Home, source: Source, subject: str, pins: Pins) -> bool:
    """Says whether the user has trusted exactly these pins for the subject. No pins stand for having no such file."""
    return pins in _recorded(home, source, subject)


def record_trust(home: Home, source: Source, subject: str, pins: Pins) -> None:
    """Records that the user trusts these pins, in place of the subject's earlier ones."""
    path = record_path(home, source.folder)

    def add(data: bytes) -> bytes:
        subjects = _parse(data, path) | {subject: dict(pins)}
        return json.dumps({"version": VERSION, "folder": str(source.folder), "pins": subjects}, indent=2).encode()

    audit_trust(source.folder, subject, pins)
    update_state(home, path, add)


def trust_command(source: Source) -> str:
    """Returns the command that trusts the repo, as it would be typed in the current folder."""

    here = source.folder == Path(os.path.realpath("."))
    return "agent-box trust" + ("" if here else f" --repo {shlex.quote(str(source.folder))}")


def _recorded(home: Home, source: Source, subject: str) -> list[Pins | None]:
    paths = [record_path(home, folder) for folder in reversed(folders_from_top(source))]
    return [_parse(read_state(path), path).get(subject) for path in paths]


def _parse(data: bytes, path: Path) -> dict[str, Pins]:
    """Returns a record's pins by subject. A damaged record trusts nothing, and trusting again replaces it."""
    try:
        record = json.loads(data)
        if record["version"] > VERSION:
            raise PolicyError(f"{path} was written by a newer agent-box; upgrade, or remove the file and trust again.")
        return {subject: dict(pins) for subject, pins in record["pins"].items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        return {}
