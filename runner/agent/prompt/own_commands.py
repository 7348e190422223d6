"""A project's own slash commands, and its skills as commands. They are text for the model: nothing in them is run."""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from agent_box.runner.agent.prompt.front_matter import front_matter, without_front_matter
from agent_box.runner.config.files import RepoFiles, Unreadable
from agent_box.runner.config.trust import folders_from_top
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import shorten
from agent_box.runner.workspace.guidance import SKILL_FOLDERS
from agent_box.runner.workspace.secrets import has_secret_name
from agent_box.runner.workspace.source import Source

NAME = r"[\w][\w.:-]*"
MAX_BYTES = 256 << 10
_FOLDERS = (".agents/commands", ".claude/commands")
_MAX_IN_A_FOLDER = 500


@dataclass(frozen=True, kw_only=True)
class OwnCommand:
    """One command's file."""

    path: str
    text: str
    problem: str = ""  # why it can't be used; it follows the path
    is_skill: bool = False

    @property
    def summary(self) -> str:
        """One line on what it does."""
        first_line = without_front_matter(self.text).strip().partition("\n")[0].lstrip("# ")
        return shorten(front_matter(self.text).get("description") or first_line or self.problem, 100)

    def message(self, arguments: str) -> str:
        """Returns what to send. `$ARGUMENTS` stands for all that was typed, and `$1` for its first word."""
        body = without_front_matter(self.text).strip()
        if self.problem or not body:
            raise UsageError(f"{self.path} {self.problem or 'is empty; write what to ask in it'}.")
        words = arguments.split()
        with suppress(ValueError):  # a lone apostrophe
            words = shlex.split(arguments)
        values = {"ARGUMENTS": arguments, **{str(number): word for number, word in enumerate(words, 1)}}
        # A skill's scripts have their own $1.
        pattern = r"\$(ARGUMENTS)\b" if self.is_skill else r"\$(ARGUMENTS|[1-9])\b"
        filled = re.sub(pattern, lambda found: values.get(found[1], ""), body)
        parts = [
            f"Follow the skill in {self.path}:" if self.is_skill else "",
            filled,
            "" if re.search(pattern, body) else arguments,
        ]
        return "\n\n".join(filter(None, parts))


def find_commands(source: Source, hides: Callable[[str], bool]) -> dict[str, OwnCommand]:
    """Returns the commands by their names in lower case. Of two with one name, the nearer counts."""
    files = RepoFiles(source)
    commands: dict[str, OwnCommand] = {}
    for folder in reversed(folders_from_top(source)):
        for name, path, is_skill in islice(_candidates(folder), _MAX_IN_A_FOLDER):
            if re.fullmatch(NAME, name) and not hides(files.name(path)):
                commands.setdefault(name.lower(), _read(files, path, hides, is_skill))
    return commands


def _candidates(top: Path) -> Iterator[tuple[str, Path, bool]]:
    for folder in (top / each for each in SKILL_FOLDERS):
        yield from ((path.parent.name, path, True) for path in sorted(folder.glob("*/[Ss][Kk][Ii][Ll][Ll].md")))
    for folder in (top / each for each in _FOLDERS):
        paths = sorted(folder.rglob("*.[Mm][Dd]"), key=lambda path: len(path.parts))
        yield from ((":".join(path.relative_to(folder).with_suffix("").parts), path, False) for path in paths)
        yield from ((path.stem, path, False) for path in paths)


def _read(files: RepoFiles, path: Path, hides: Callable[[str], bool], is_skill: bool) -> OwnCommand:
    try:
        file = files.read(path)
        if hides(file.name) or has_secret_name(os.path.basename(file.name)):
            raise Unreadable("links to a file that stays out of the sandbox")
        if len(file.data) > MAX_BYTES:
            raise Unreadable(f"is over {MAX_BYTES >> 10} KiB")
        return OwnCommand(
            path=files.name(path), text=file.data.decode("utf-8-sig").replace("\r\n", "\n"), is_skill=is_skill
        )
    except Unreadable as error:
        return OwnCommand(path=files.name(path), text="", problem=f"{error}; make it a small file in the repo")
    except UnicodeDecodeError:
        return OwnCommand(path=files.name(path), text="", problem="is not UTF-8 text; save it as UTF-8")
