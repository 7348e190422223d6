"""Where policy files come from: the host, a repo's working tree, or a git ref."""

import logging
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from agent_box.policies.errors import PolicyError
from agent_box.policies.spelling import quoted
from agent_box.runner.workspace.git import git, git_text
from agent_box.runner.workspace.paths import is_safe
from agent_box.runner.workspace.source import Source

_logger = logging.getLogger(__name__)

MAX_FILE_BYTES = 16 << 20
_MAX_LINKS = 40


class Unreadable(Exception):
    """A file can't be read. The message follows the file's name, as in `x does not exist`."""


class Missing(Unreadable):
    """A file does not exist."""

    def __init__(self, where: str = "") -> None:
        super().__init__(f"does not exist{where}")


@dataclass(frozen=True)
class File:
    """A file's content, and the way that led to it."""

    name: str  # for messages
    path: Path  # with no links in it
    links: tuple[Path, ...]  # those followed on the way
    data: bytes


class HostFiles:
    """Reads any file that the user can. It is for policies that the user chose."""

    def read(self, path: Path) -> File:
        """Reads a file, following links. Raises `Unreadable`."""
        data = _read_file(path, regular_only=False)
        real, links = self.resolve(path.absolute())
        return File(os.path.normpath(path), real, links, data)

    def link(self, path: Path) -> str | None:
        """Returns a link's target, or None if the path is no link."""
        return os.readlink(path) if os.path.islink(path) else None

    def resolve(self, path: Path) -> tuple[Path, tuple[Path, ...]]:
        """Returns where an absolute path leads, and the links on the way. Raises `Unreadable` for a loop."""
        real = Path("/")
        ahead = list(reversed(path.parts[1:]))
        links: list[Path] = []
        while ahead:
            part = ahead.pop()
            real = real.parent if part == ".." else real / part
            if (target := self.link(real)) is not None:
                links.append(real)
                if len(links) > _MAX_LINKS:
                    raise Unreadable("is a loop of links")
                real = Path("/") if target.startswith("/") else real.parent
                ahead += reversed([each for each in target.split("/") if each not in ("", ".")])
        return real, tuple(links)


class RepoFiles(HostFiles):
    """Reads a repo's working tree, and nothing outside it or in its `.git`."""

    def __init__(self, source: Source) -> None:
        self.folder = source.folder
        self.top = source.git_top or source.folder

    def read(self, path: Path) -> File:
        if "\0" in str(path) or len(str(path)) > 4096:
            raise Unreadable("is not a file's name")
        real, links = self.resolve(path)
        if not self._holds(real):
            raise Unreadable("leads outside the repo's files")
        return File(self.name(real), real, links, self._content(real))

    def name(self, path: Path) -> str:
        """Returns how messages name the path."""
        return os.path.relpath(path, self.folder)

    def entries(self, folder: Path) -> list[str]:
        """Lists the names in a folder, in order. Empty if it can't be listed."""
        try:
            return sorted(os.listdir(folder))
        except OSError:
            return []

    def link(self, path: Path) -> str | None:
        return self._link(path) if self._holds(path) else None

    def _holds(self, path: Path) -> bool:
        return path.is_relative_to(self.top) and is_safe(path.relative_to(self.top).as_posix())

    def _link(self, path: Path) -> str | None:
        return super().link(path)

    def _content(self, path: Path) -> bytes:
        return _read_file(path, regular_only=True)  # a pipe or a device would never end


class RefFiles(RepoFiles):
    """Reads a repo as it is in one commit."""

    def __init__(self, source: Source, ref: str) -> None:
        super().__init__(source)
        if source.git_top is None:
            raise PolicyError(f"--policy-ref needs a git repo, and {source.folder} is not in one; use --policy FILE.")
        self._ref = ref
        self.commit = ""
        if ref and not ref.startswith(("-", "^")) and "\0" not in ref:
            self.commit = git_text(self.top, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}", ok=(0, 1, 128))
        if not self.commit.isalnum():
            raise PolicyError(
                f"--policy-ref: {quoted(ref)} is no commit in {self.top}; check its spelling, or fetch it first."
            )

    def name(self, path: Path) -> str:
        return f"{self._ref}:{path.relative_to(self.top)}"

    def entries(self, folder: Path) -> list[str]:
        tree = f"{self.commit}:{folder.relative_to(self.top)}"
        return git_text(self.top, "ls-tree", "--name-only", "-z", tree, ok=(0, 128)).split("\0")[:-1]

    def _entry(self, path: Path) -> list[str]:
        """Returns a path's mode, type, id and size. Empty if there is no such path."""
        name = str(path.relative_to(self.top))
        listing = git_text(self.top, "--literal-pathspecs", "ls-tree", "-l", "-z", self.commit, "--", name)
        return listing.partition("\t")[0].split()

    def _link(self, path: Path) -> str | None:
        return os.fsdecode(self._content(path)).replace("\0", "") if self._entry(path)[:1] == ["120000"] else None

    def _content(self, path: Path) -> bytes:
        if not (entry := self._entry(path)):
            raise Missing(f" in {self._ref}")
        if entry[1] != "blob":
            raise Unreadable("is not a regular file")
        if not entry[3].isdigit():
            raise Unreadable(f"is not in this clone of {self._ref}")
        _check_size(int(entry[3]))
        return git(self.top, "cat-file", "blob", entry[2]).stdout


def read_if_present(path: Path, files: HostFiles) -> File | None:
    """Reads a file that need not exist. Raises `PolicyError` if it does, and can't be read."""
    try:
        return files.read(path)
    except Unreadable as error:
        if isinstance(error, Missing) and not os.path.islink(path):
            _logger.debug("there is no %s", path)
            return None
        raise PolicyError(f"{path} {error}; repair it or remove it.") from None


def _read_file(path: Path, *, regular_only: bool) -> bytes:
    try:
        if regular_only and not stat.S_ISREG(os.lstat(path).st_mode):
            raise Unreadable("is not a regular file")
        with open(path, "rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        raise Missing from None
    except OSError as error:
        raise Unreadable(f"can't be read ({error.strerror})") from None
    _check_size(len(data))
    return data


def _check_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Unreadable("is too large")
