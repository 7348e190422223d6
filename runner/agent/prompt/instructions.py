"""The repo's instructions for agents, with the files that they import."""

import posixpath
import re
from collections.abc import Iterator

from agent_box.runner.agent.prompt.checkpoint_files import CheckpointFiles, NotText
from agent_box.runner.agent.prompt.template import fenced
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.guidance import FURTHER_FILES, MAIN_FILES, spellings

MAX_BYTES = 32 << 10
MAX_IMPORT_DEPTH = 5
MAX_IMPORTS = 50  # by one file

_CODE = re.compile(r"^ {0,3}(`{3,}|~{3,}).*?(?:^ {0,3}\1|\Z)|(`+)[^`\n]+\2", re.DOTALL | re.MULTILINE)
_IMPORT = re.compile(r"""(?<![^\s(])[*_"']*@((?:\\ |[^\s()])+)""")
# Else a word with no such file is taken for a person, a decorator, an npm scope or an alias like `@/lib`.
_SURELY_A_PATH = re.compile(r"^[.~]|\.(md|mdc|txt|rst)$|/.*\.\w+$", re.IGNORECASE)
# The files that may hold a folder's instructions, and the folder that may be a link to some.
_WAYS_IN = (*(each for name in (*MAIN_FILES, *FURTHER_FILES) for each in spellings(name)), ".claude")


def top_instructions(files: CheckpointFiles, room: int) -> str:
    """Returns the instructions of the workspace and the folders above it, in about `room` bytes at most.

    The nearest come last, and have the first claim on the room.
    """
    reader = _Reader(files, room)
    texts = [reader.folder(folder, "for agents") for folder in files.folders()]
    return "\n\n".join(filter(None, reversed(texts)))


def nested_instructions(files: CheckpointFiles, room: int, folder: str) -> str:
    """Returns the instructions of a folder in the workspace; empty if it has none."""
    if not files.holds_any(files.from_top(folder), _WAYS_IN):  # each word of each command comes here
        return ""
    return _Reader(files, room).folder(files.from_top(folder), f"for work under {folder}/")


def imports(text: str) -> list[str]:
    """Returns the words that follow an `@` outside code, without a sentence's punctuation."""
    words = (found.replace("\\ ", " ").rstrip(".,;:!?*_\"'") for found in _IMPORT.findall(_CODE.sub(" ", text)))
    return list(dict.fromkeys(filter(None, (word.partition("#")[0] for word in words))))


class _Reader:
    """Reads files into a shared room, each of them once."""

    def __init__(self, files: CheckpointFiles, room: int) -> None:
        self._files = files
        self._room = min(room, MAX_BYTES)
        self._seen: set[str] = set()

    def folder(self, folder: str, scope: str) -> str:
        main = [path for name in MAIN_FILES if (path := self._find(folder, name))]
        further = [path for name in FURTHER_FILES if (path := self._find(folder, name))]
        title = f"The repository's instructions {scope}"
        parts = [part for path in (*main[:1], *further) for part in self._with_imports(path, title, depth=0)]
        for path in main[1:]:
            self._name_if_it_adds(path, main[0])
        return "\n\n".join(parts)

    def _find(self, folder: str, name: str) -> str | None:
        files = self._files
        for path in spellings(posixpath.join(folder, name)):
            if (entry := files.find(path)) and entry.size:
                return path
            if not entry and files.is_link(path):
                files.problems.append(
                    f"{files.for_user(path)} was not read, since it links to no file in the sandbox; "
                    "copy that file here, or pass it with --instructions."
                )
        return None

    def _with_imports(self, path: str, title: str, depth: int) -> Iterator[str]:
        files = self._files
        real = files.real_path(path)
        if real in self._seen:
            return
        self._seen.add(real)
        try:
            text = files.read(path, self._room)
        except NotText:
            text = "[This file is not UTF-8 text, so it was not read.]"
        if not text:
            return
        part = f"# {title} ({files.in_sandbox(path)})\n{fenced(text, 'markdown')}"
        has_room = self._room > 0
        self._room -= len(part.encode(errors="replace"))
        yield part
        for imported in self._imported(path, text, depth) if has_room else ():
            yield from self._with_imports(imported, f"Imported by {files.in_sandbox(path)}", depth + 1)

    def _imported(self, path: str, text: str, depth: int) -> list[str]:
        files = self._files
        folder = posixpath.dirname(files.real_path(path))
        targets = {word: posixpath.normpath(posixpath.join(folder, word)) for word in imports(text)}
        found = [word for word, target in targets.items() if not word.startswith("/") and files.find(target)]
        most = MAX_IMPORTS if depth < MAX_IMPORT_DEPTH else 0
        if missing := [f"@{word}" for word in targets if word not in found and _SURELY_A_PATH.search(word)]:
            files.problems.append(
                f"{files.for_user(path)} imports what is not in the sandbox, and so was not read: "
                f"{name_list(missing)}. To give the model such a file, pass it with --instructions."
            )
        if beyond := [f"@{word}" for word in found[most:] if files.real_path(targets[word]) not in self._seen]:
            limit = f"{MAX_IMPORTS} imports in a file, {MAX_IMPORT_DEPTH} deep"
            files.problems.append(f"Not read, past the limit of {limit}: {name_list(beyond)} in {files.for_user(path)}")
        return [targets[word] for word in found[:most]]

    def _name_if_it_adds(self, path: str, chosen: str) -> None:
        """Tells the user of a file that was passed over, unless it only repeats or points to the chosen one."""
        files = self._files
        if files.real_path(path) in self._seen or files.find(path) == files.find(chosen):
            return
        try:
            lines = files.read(path, MAX_BYTES).lower().splitlines()
        except NotText:
            return
        name = posixpath.basename(chosen)
        if any(line.strip() and not line.startswith("#") and name.lower() not in line for line in lines):
            files.problems.append(
                f"{files.for_user(path)} is not read, since {name} is; "
                f"to have both, add the line @{posixpath.basename(path)} to {name}."
            )
