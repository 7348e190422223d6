"""The sandbox's files and their changes, as an editor shows them: at the host's paths."""

import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from acp import schema

from agent_box.runner.integrations.acp.markdown import code, literal
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.tree import Change, Entry

MAX_DIFFS = 50  # files for one call
MAX_DIFF_BYTES = 1 << 20  # of one side of a file
_MAX_CALL_BYTES = 8 << 20
_HUNK = re.compile(r"^@@ -\d+(?:,\d+)? \+\d+(?:,\d+)? @@\n", re.MULTILINE)

Content = schema.ContentToolCallContent | schema.FileEditToolCallContent


def text_content(markdown: str) -> Content:
    """Returns Markdown as a part of a tool call."""
    return schema.ContentToolCallContent(content=schema.TextContentBlock(text=markdown))


@dataclass(frozen=True)
class HostFiles:
    """Describes files of the workspace by their places in the working tree."""

    root: Path  # as the editor spells it
    content: Callable[[Entry], bytes]

    def place(self, path: str) -> str | None:
        """Returns the host's path for one of the workspace's; None for any other, such as /outputs."""
        path = os.path.normpath(path)
        if os.path.isabs(path) or path.partition("/")[0] == ".." or not path.isprintable():
            return None
        return str(self.root / path)

    def locations(self, paths: Sequence[str], line: int | None = None) -> list[schema.ToolCallLocation]:
        """Returns the places that an editor can follow a call to."""
        places = filter(None, map(self.place, dict.fromkeys(paths[:MAX_DIFFS])))
        return [schema.ToolCallLocation(path=place, line=line) for place in places]

    def diffs(self, changes: Sequence[Change]) -> list[Content]:
        """Returns a diff for each change, and names those that can't have one."""
        shown: list[Content] = []
        rest = []
        room = _MAX_CALL_BYTES
        for change in changes:
            size = sum(entry.size for entry in (change.before, change.after) if entry)
            if len(shown) < MAX_DIFFS and size <= room and (diff := self._diff(change)):
                shown.append(diff)
                room -= size
            else:
                rest.append(change.path)
        if deleted := [change.path for change in changes if not change.after]:
            shown.append(text_content(literal(f"Deleted: {name_list(deleted, MAX_DIFFS)}")))
        if rest:
            shown.append(text_content(literal(f"Changed, with no diff to show here: {name_list(rest, MAX_DIFFS)}")))
        return shown

    def proposal(self, path: str, diff: str) -> list[Content]:
        """Returns the diff of a question, whole.

        One file's bare hunks become the editor's own diffs. A patch with headers is shown as text.
        """
        before_hunks, *hunks = _HUNK.split(diff)
        place = self.place(path)
        if before_hunks or not (place and hunks):
            return [text_content(code(diff, "diff"))]
        return [
            schema.FileEditToolCallContent(path=place, old_text=_side(hunk, "-") or None, new_text=_side(hunk, "+"))
            for hunk in hunks
        ]

    def _diff(self, change: Change) -> Content | None:
        place = self.place(change.path)
        before, after = self._text(change.before), self._text(change.after)
        if place is None or before is None or after is None or (change.before and change.after and before == after):
            return None
        return schema.FileEditToolCallContent(path=place, old_text=before if change.before else None, new_text=after)

    def _text(self, entry: Entry | None) -> str | None:
        """Returns one side of a change; None for a link, or a file that is binary or large."""
        if entry is None:
            return ""
        if entry.kind == "link" or entry.size > MAX_DIFF_BYTES or b"\0" in (data := self.content(entry)):
            return None
        return data.decode(errors="replace")


def _side(hunk: str, sign: str) -> str:
    """Returns a hunk's text before the change (`-`) or after it (`+`)."""
    lines = re.findall(rf"^[ {sign}](.*)(\n\\ No newline)?", hunk, re.MULTILINE)
    return "".join(line if unended else f"{line}\n" for line, unended in lines)
