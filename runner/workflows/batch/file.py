"""Reads a batch file: one JSON object a line."""

import difflib
import hashlib
import json
import os
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import shorten

MAX_BYTES = 64 << 20
MAX_ENTRIES = 100_000
_KEYS = ("id", "repo", "prompt", "image", "policy", "check")
_EXAMPLE = '{"id": "a", "repo": "path", "prompt": "…"}'


@dataclass(frozen=True)
class Entry:
    """One line of a batch file: a prompt, and the settings that are its own."""

    id: str
    prompt: str
    repo: Path | None = None
    image: str | None = None
    policy: Path | None = None
    check: str | None = None

    @property
    def digest(self) -> str:
        """A hash of all its fields, by which the ledger knows it.

        An entry that was edited is a new one, whatever became of the old.
        """
        return hashlib.sha256(json.dumps(astuple(self), default=str).encode()).hexdigest()[:16]


def read_batch(path: Path, repo: Path) -> list[Entry]:
    """Reads and checks a batch file's entries. `repo` is for entries that name none."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"The batch file {path} can't be read ({error.strerror}); check its path.") from None
    lines = [
        (number, line) for number, line in enumerate(data.splitlines(), 1) if line.removeprefix(b"\xef\xbb\xbf").strip()
    ]
    if len(data) > MAX_BYTES or len(lines) > MAX_ENTRIES:
        raise UsageError(f"{path} is over {MAX_BYTES >> 20} MiB or {MAX_ENTRIES:,} entries; split it.")
    if not lines:
        raise UsageError(f"{path} has no entries; write one a line, as {_EXAMPLE}.")
    entries: dict[str, tuple[int, Entry]] = {}
    for number, line in lines:
        try:
            entry = _entry(_fields(line), path.parent, repo)
            if entry.id in entries:
                raise ValueError(f"the id {entry.id!r} is that of line {entries[entry.id][0]} too; make each unique")
        except ValueError as error:
            raise UsageError(f"{path}:{number}: {error}.") from None
        entries[entry.id] = number, entry
    return [entry for _, entry in entries.values()]


def _fields(line: bytes) -> dict[str, str]:
    try:
        pairs = json.loads(line.decode("utf-8-sig"), object_pairs_hook=tuple, parse_int=str)
    except UnicodeDecodeError:
        raise ValueError("this is not UTF-8 text; save the file as UTF-8") from None
    except (json.JSONDecodeError, RecursionError) as error:
        cause = "nested too deeply"
        if isinstance(error, json.JSONDecodeError):
            cause = f"{error.msg} at column {error.colno}"
        raise ValueError(f"this is not JSON ({cause}); write each entry on one line, as {_EXAMPLE}") from None
    if not isinstance(pairs, tuple):
        raise ValueError(f"this is not a JSON object; write each entry on one line, as {_EXAMPLE}")
    fields: dict[str, Any] = {}
    for key, value in pairs:
        name = key.strip().lower()
        if name not in _KEYS:
            near = difflib.get_close_matches(name[:100], _KEYS, 1)
            raise ValueError(f"{shorten(key, 60)!r} is not a key; use {near[0] if near else ', '.join(_KEYS)}")
        if name in fields:
            raise ValueError(f"{name} is given twice; keep one")
        if not isinstance(value, str | None) or "\0" in (value or ""):
            raise ValueError(f"{name} must be text, in quotes")
        fields[name] = value and value.encode(errors="replace").decode().strip()
    return {name: value for name, value in fields.items() if value}


def _entry(fields: dict[str, str], folder: Path, repo: Path) -> Entry:
    for name in ("id", "prompt"):
        if name not in fields:
            raise ValueError(f"{name} is missing or empty; write each entry as {_EXAMPLE}")
    where = _locate(fields["repo"], folder) if "repo" in fields else Path(os.path.realpath(repo))
    policy = _locate(fields["policy"], folder) if "policy" in fields else None
    return Entry(
        id=fields["id"],
        prompt=fields["prompt"],
        repo=where,
        image=fields.get("image"),
        policy=policy,
        check=fields.get("check"),
    )


def _locate(text: str, folder: Path) -> Path:
    """Finds a path from the current folder, as for a flag; failing that, from the batch file's.

    It is resolved, so that an entry's digest is the same from whichever folder the batch is run.
    """
    path = Path(os.path.expanduser(text))
    return next((each.resolve() for each in (path, folder / path) if os.path.exists(each)), path)
