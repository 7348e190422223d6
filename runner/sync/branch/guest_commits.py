"""Reads the agent's commits from the sandbox. They are read with bounds, and are only ever a claim."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass

from agent_box.runner.environment.git import PRELUDE
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.workspace import limits
from agent_box.runner.workspace.git import shell_word
from agent_box.runner.workspace.sandbox_git.gitseed import GitSeed
from agent_box.runner.workspace.tree import KINDS, Entry, Kind
from agent_box.sandbox.container import Capture, Container

MAX_COMMITS = 1000

_MAX_LISTING_BYTES = 32 * 1024**2
_MAX_MESSAGE_CHARACTERS = 65536
_PAGE_BYTES = 128 * 1024
_SECONDS = 120
_SPOOL = "/tmp/agent-box-commits"
_ID = "[0-9a-f]{40,64}"
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class Unreadable(Exception):
    """The agent's commits can't be read. The message says why, as a clause."""


@dataclass(frozen=True)
class Label:
    """A commit's author, date and message."""

    name: str
    email: str
    date: str  # Seconds and zone; empty for now
    message: str


@dataclass(frozen=True)
class GuestCommit:
    """One of the agent's commits, as the sandbox reports it."""

    label: Label
    files: dict[str, tuple[Kind, str] | None]  # Kind and object, where it differs from its first parent


class GuestCommits:
    """Reads the commits that the agent made in the sandbox. Its methods raise `Unreadable`."""

    def __init__(self, container: Container, log: SessionLog) -> None:
        self._container = container
        self._log = log
        self._allowance = limits.MAX_WORKSPACE_BYTES
        position = log.position
        start = position.users_head.commit if position.users_head else ""
        self.moved = bool(re.fullmatch(_ID, start) and position.head and position.head.commit != start)
        # The user's later commits, the bases and the other side of an unfinished merge are not the agent's work.
        given = GitSeed(**log.trees.git.seed).tips() if log.trees.git else []
        others = " ".join(["--ignore-missing", *map(shell_word, given)])
        self._range = f"--reverse --topo-order HEAD --not {shell_word(start)} --glob=refs/agent-box {others} --"

    async def count(self) -> int:
        """Counts the agent's commits. The sandbox reports the number, so it may be false."""
        said = await self._text(f"git rev-list --count {self._range}") if self.moved else "0"
        if not re.fullmatch(r"[0-9]{1,9}\n?", said):
            raise Unreadable("git gave no count of them")
        return int(said)

    async def commits(self) -> list[GuestCommit]:
        """Returns the agent's commits, parents first."""
        count = await self.count()
        if not count:
            return []
        if count > MAX_COMMITS:
            raise Unreadable(f"there are over {MAX_COMMITS:,}")
        options = "-z --no-show-signature --no-notes --encoding=UTF-8 --date=raw --format=%H%x00%an%x00%ae%x00%ad%x00%B"
        fields = (await self._text(f"git log {options} {self._range}")).split("\0")[:-1]
        if len(fields) != 5 * count:
            raise Unreadable("git's list of them was malformed")
        claims = {fields[at]: GuestCommit(self._label(*fields[at + 1 : at + 5]), {}) for at in range(0, len(fields), 5)}
        pairs = f'git rev-list --parents {self._range} | while read -r own first _; do echo "$own" $first; done'
        _add_files(claims, await self._text(f"{pairs} | git diff-tree --stdin -r -z --root --no-renames --no-abbrev"))
        return list(claims.values())

    async def content(self, path: str, kind: Kind, name: str) -> Entry:
        """Fetches a file as a checkout would write it. The host does the hashing."""
        how = "blob" if kind == "link" else f"--filters --path={shell_word(path)}"
        writer = self._log.store.writer()
        try:
            await self._fetch(f"git cat-file {how} {name}", min(limits.MAX_FILE_BYTES, self._allowance), writer.write)
            entry = Entry(kind, *writer.finish())
        finally:
            writer.abort()
        self._allowance -= entry.size
        return entry

    def _label(self, name: str, email: str, date: str, message: str) -> Label:
        name, email, message = (
            _CONTROL.sub("", self._log.mask(os.fsencode(text).decode(errors="replace")))
            for text in (name, email, message)
        )
        date = date if re.fullmatch(r"[0-9]{1,10} [+-](0[0-9]|1[0-4])[0-5][0-9]", date) else ""
        return Label(name[:200], email[:200], date, message[:_MAX_MESSAGE_CHARACTERS])

    async def _text(self, command: str) -> str:
        data = bytearray()
        await self._fetch(command, _MAX_LISTING_BYTES, data.extend)
        return os.fsdecode(bytes(data))

    async def _fetch(self, command: str, most: int, take: Callable[[bytes], None]) -> None:
        script = f"set -o pipefail\n{{ {command}; }} | head -c {most + 1} > {_SPOOL}\n"
        for page in range(most // _PAGE_BYTES + 1):
            script += f"dd if={_SPOOL} bs={_PAGE_BYTES} skip={page} count=1"
            done = await self._container.run(
                f"{PRELUDE}exec 2>/dev/null\n{script}", _SECONDS, Capture(keep=_PAGE_BYTES)
            )
            data = done.output.head
            script = ""
            if done.exit_code != 0 or done.output.tail or len(data) > _PAGE_BYTES:
                raise Unreadable("git could not read them, or they are past the size limits")
            if page * _PAGE_BYTES + len(data) > most:
                break
            take(data)
            if len(data) < _PAGE_BYTES:
                return
        raise Unreadable("they are past the size limits")


def _add_files(claims: dict[str, GuestCommit], listing: str) -> None:
    claim = None
    words = iter(listing.split("\0")[:-1])
    for word in words:
        if word in claims:
            claim = claims[word]
        elif claim and (found := re.fullmatch(rf":\d+ (\d+) {_ID} ({_ID}) [A-Z]", word)):
            mode, name = found.groups()
            path = next(words, "")
            claim.files[path] = (KINDS[mode], name) if mode in KINDS else None
        else:
            raise Unreadable("git's list of their files was malformed")
    if sum(len(claim.files) for claim in claims.values()) > limits.MAX_FILES:
        raise Unreadable(f"they change over {limits.MAX_FILES:,} files")
