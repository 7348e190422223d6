"""Leads paths under the repo's place on the host to the workspace. Users paste such paths into prompts."""

import re
from dataclasses import dataclass
from pathlib import PurePosixPath

from agent_box.sandbox.engine import HOME, OUTPUTS, WORKSPACE

_OWN_FOLDERS = (WORKSPACE, OUTPUTS, HOME, "/tmp")


@dataclass(frozen=True)
class HostFolder:
    """The repo's absolute path on the host."""

    path: str = WORKSPACE
    aliases: tuple[str, ...] = ()  # of the workspace, in the sandbox

    def in_sandbox(self, path: str) -> str:
        """Returns the path in the workspace for one under this folder. Any other comes back as it is."""
        given = PurePosixPath(path)
        if given.is_relative_to(self.path) and self._is_distinct():
            return str(WORKSPACE / given.relative_to(self.path))
        return path

    def hints(self, command: str) -> list[str]:
        """Returns a note for the model if a command names this folder. A command is never rewritten."""
        named = self.path in command and re.search(rf"(?<![\w./-]){re.escape(self.path)}(?![\w.-])", command)
        if named and self._is_distinct():
            return [f"{self.path} is the repo's place on the user's machine; in commands, use {WORKSPACE} for it"]
        return []

    def _is_distinct(self) -> bool:
        """Whether paths under it can't mean one of the sandbox's own folders, or a folder of the repo's."""
        holds_ours = any(PurePosixPath(own).is_relative_to(self.path) for own in (*_OWN_FOLDERS, *self.aliases))
        return not (holds_ours or any(map(PurePosixPath(self.path).is_relative_to, (WORKSPACE, *self.aliases))))
