"""Records of what the user trusts in a repo.

A record holds one set of pins for each subject, such as `policy`, so that one subject can change and lose its
trust while another keeps it. Pins map a file's path, from the top of the repo, to the SHA-256 of its content.

Beside a subject's pins, its `details` hold the digests of what its documents say, so that a change to comments keeps
the trust, and its layers, so that a later change can be shown. A record from the first release has none.
"""

import hashlib
import json
import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer
from agent_box.runner.config.audit_log import audit_trust
from agent_box.runner.config.differences import differences
from agent_box.runner.config.state import read_state, state_file, update_state
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source

VERSION = 1
Pins = Mapping[str, str]


@dataclass(frozen=True)
class _Trusted:
    """What a record says of one subject."""

    pins: Pins
    meanings: Pins = field(default_factory=dict)
    layers: Sequence[Any] = ()  # as JSON

    def changed(self, pins: Pins, meanings: Pins) -> list[str]:
        """Lists the files that have been added or removed, or have changed in more than their comments."""
        same = {name for name, meaning in meanings.items() if self.meanings.get(name) == meaning}
        return sorted(name for name in {*self.pins, *pins} - same if self.pins.get(name) != pins.get(name))


def digest(data: bytes) -> str:
    """Returns the pin of a file's content: its SHA-256 in hex."""
    return hashlib.sha256(data).hexdigest()


def pins_of(layers: Iterable[Layer]) -> dict[str, str]:
    """Joins the pins of several layers into one set."""
    return {name: pin for layer in layers for name, pin in layer.pins.items()}


def meanings_of(layers: Sequence[Layer]) -> dict[str, str]:
    """Joins the meanings of several layers. A file has none if any of them runs it as a program."""
    run = {name for layer in layers for name in layer.pins.keys() - layer.meanings.keys()}
    return {name: meaning for layer in layers for name, meaning in layer.meanings.items() if name not in run}


def record_path(home: Home, folder: Path) -> Path:
    """Returns the file that records what is trusted in a folder."""
    return state_file(home, "trust", folder, ".json")


def folders_from_top(source: Source) -> list[Path]:
    """Lists the folders from the repo's top down to the workspace."""
    top = source.git_top or source.folder
    return [each for each in (*reversed(source.folder.parents), source.folder) if each.is_relative_to(top)]


def trusted_pins(home: Home, source: Source, subject: str) -> list[Pins]:
    """Lists what was trusted for this folder and for those above it in its repo, nearest first."""
    return [each.pins for each in _recorded(home, source, subject) if each.pins]


def is_trusted(home: Home, source: Source, subject: str, pins: Pins, meanings: Pins | None = None) -> bool:
    """Says whether the user has trusted these files for the subject. No pins stand for having no such file."""
    return any(not each.changed(pins, meanings or {}) for each in _recorded(home, source, subject))


def changed_files(home: Home, source: Source, subject: str, layers: Sequence[Layer]) -> list[str]:
    """Lists the layers' files that differ from those last trusted; none if there were none."""
    former = next((each for each in _recorded(home, source, subject) if each.pins), None)
    return former.changed(pins_of(layers), meanings_of(layers)) if former else []


def changes_since_trust(home: Home, source: Source, subject: str, layers: Sequence[Layer]) -> list[str]:
    """Words how the layers differ from those last trusted: each rule and setting, and each program by its name.

    Only the files are named if the record has no layers, or is a higher folder's, whose paths start elsewhere.
    """
    from agent_box.policies.reading import layer_from_json

    files = changed_files(home, source, subject, layers)
    path = record_path(home, source.folder)
    former = _parse(read_state(path), path).get(subject)
    found = []
    if files and former and former.layers:
        with suppress(PolicyError):  # the record is damaged
            found = differences([layer_from_json(each) for each in former.layers], layers, whole=True)
    if found:  # which says all that there is to say of the documents
        programs = pins_of(layers).keys() - meanings_of(layers).keys()
        files = [name for name in files if name in programs]
    return [*found, *(f"changed {name}" for name in files)]


def record_trust(home: Home, source: Source, subject: str, pins: Pins, layers: Sequence[Layer] = ()) -> None:
    """Records that the user trusts these pins, which are those of any `layers`, in place of the subject's last ones."""
    path = record_path(home, source.folder)
    trusted = _Trusted(dict(pins), meanings_of(layers), [layer.to_json() for layer in layers])

    def add(data: bytes) -> bytes:
        subjects = _parse(data, path) | {subject: trusted}
        record = {
            "version": VERSION,
            "folder": str(source.folder),
            "pins": {name: each.pins for name, each in subjects.items()},
            "details": {name: {"meanings": each.meanings, "layers": each.layers} for name, each in subjects.items()},
        }
        return json.dumps(record, indent=2).encode()

    audit_trust(source.folder, subject, pins)
    update_state(home, path, add)


def trust_command(source: Source) -> str:
    """Returns the command that trusts the repo, as it would be typed in the current folder."""
    here = source.folder == Path(os.path.realpath("."))
    return "agent-box trust" + ("" if here else f" --repo {shlex.quote(str(source.folder))}")


def _recorded(home: Home, source: Source, subject: str) -> list[_Trusted]:
    paths = [record_path(home, folder) for folder in reversed(folders_from_top(source))]
    return [found for path in paths if (found := _parse(read_state(path), path).get(subject))]


def _parse(data: bytes, path: Path) -> dict[str, _Trusted]:
    """Returns what a record says of each subject. A damaged one trusts nothing, and trusting again replaces it."""
    try:
        record = json.loads(data)
        if record["version"] > VERSION:
            raise PolicyError(f"{path} was written by a newer agent-box; upgrade, or remove the file and trust again.")
        subjects = {subject: _Trusted(dict(pins)) for subject, pins in record["pins"].items()}
        for subject, details in record.get("details", {}).items():
            subjects[subject] = _Trusted(subjects[subject].pins, dict(details["meanings"]), list(details["layers"]))
        return subjects
    except (ValueError, TypeError, KeyError, AttributeError):
        return {}
