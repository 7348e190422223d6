"""Writes what `cp` brings out of the sandbox. Its names and links are the agent's, so none may lead outside."""

import json
import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import BinaryIO, Self

from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.paths import fold, is_safe

MAX_BYTES = 16 << 30
MAX_ENTRIES = 1_000_000
_LEFT_OUT = {
    "git": "a .git folder can make git run programs here",
    "special": "they are devices, pipes, sockets or the kernel's files",
    "link": "these links lead outside the copy",
    "name": "this machine can't have these names, or takes them for others in the copy",
    "unread": "they could not be read",
}


class Extraction:
    """One copy, which is made beside its destination and moved there once it is whole."""

    def __init__(self, destination: Path) -> None:
        self._destination = destination
        self._require_free()
        try:
            self._draft = Path(tempfile.mkdtemp(prefix=".agent-box-", dir=destination.parent))
        except OSError as error:
            raise UsageError(
                f"{destination} can't be made ({error.strerror}); name a place in a writable folder."
            ) from None
        self._top = self._draft / "copy"
        self._folders: set[str] = set()
        self._file: BinaryIO | None = None
        self._entries = 0
        self._left_out: defaultdict[str, list[str]] = defaultdict(list)
        self.files = 0
        self.size = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_file()
        shutil.rmtree(self._draft, ignore_errors=True)

    def add_entry(self, description: bytes) -> None:
        """Makes the next file, folder or link, unless it must be left out."""
        self._close_file()
        self._entries += 1
        if self._entries > MAX_ENTRIES:
            raise UsageError(f"The copy has over {MAX_ENTRIES:,} entries; copy it in parts.")
        try:
            name, kind, detail = map(str, json.loads(description))
        except (ValueError, TypeError, RecursionError):
            raise UsageError("The sandbox sent something that is no copy; try again.") from None
        if reason := self._obstacle(name, kind, detail) or self._make(name, kind, detail):
            self._left_out[reason].append(name or self._destination.name)

    def add_content(self, data: bytes) -> None:
        """Writes the next bytes of the last file."""
        self.size += len(data)
        if self.size > MAX_BYTES:
            raise UsageError(f"The copy is over {MAX_BYTES >> 30} GiB; copy it in parts.")
        if self._file:
            self._file.write(data)

    def finish(self) -> list[str]:
        """Puts the copy in its place, and returns a sentence for each kind of thing that was left out."""
        self._close_file()
        notes = [f"Left out, since {_LEFT_OUT[reason]}: {name_list(names)}" for reason, names in self._left_out.items()]
        if not os.path.lexists(self._top):
            raise UsageError(f"Nothing was copied. {' '.join(notes)}")
        self._require_free()
        self._top.rename(self._destination)
        return notes

    def _obstacle(self, name: str, kind: str, target: str) -> str | None:
        if kind in ("git", "special", "unread"):
            return kind
        if ".git" in fold(name).split("/"):
            return "git"
        # Only a folder of our own making is written in, so no link is ever followed.
        if name and not (is_safe(name) and name.rpartition("/")[0] in self._folders):
            return "name"
        if kind == "link" and not (name and _stays_inside(target, depth=name.count("/"))):
            return "link"
        return None

    def _make(self, name: str, kind: str, target: str) -> str | None:
        path = self._top / name
        try:
            if kind == "folder":
                path.mkdir()
                self._folders.add(name)
            elif kind == "link":
                path.symlink_to(target)
            else:
                mode = 0o777 if kind == "executable" else 0o666
                self._file = open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb")  # noqa: SIM115
                self.files += 1
        except (FileExistsError, ValueError):
            return "name"
        return None

    def _close_file(self) -> None:
        if file := self._file:
            self._file = None
            file.close()

    def _require_free(self) -> None:
        if os.path.lexists(self._destination):
            raise UsageError(f"{self._destination} exists, and cp replaces nothing; name a new file or folder.")


def _stays_inside(target: str, depth: int) -> bool:
    """Whether a link climbs only at its start, and no higher than the top. Past a link, `..` could go anywhere."""
    parts = [part for part in target.split("/") if part not in ("", ".")]
    climbs = parts.count("..")
    return bool(target) and not target.startswith("/") and climbs <= depth and parts[:climbs] == [".."] * climbs
