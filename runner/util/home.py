"""Where agent-box keeps its state."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from agent_box.runner.util.errors import UsageError, disk_is_full


@dataclass(frozen=True)
class Home:
    """The state folder, and the places of things in it."""

    folder: Path

    @classmethod
    def find(cls) -> "Home":
        """Returns the folder that AGENT_BOX_HOME names, or else the platform's."""
        named = os.environ.get("AGENT_BOX_HOME")
        try:
            return cls(Path(os.path.abspath(os.path.expanduser(named or platformdirs.user_state_dir("agent-box")))))
        except RuntimeError:
            raise UsageError("This user has no home folder; set HOME or AGENT_BOX_HOME.") from None

    def make(self, *parts: str) -> Path:
        """Makes a folder in the home, which only this user can read: logs hold source code."""
        folder = self.folder
        try:
            for part in ("", *parts):
                folder /= part
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            if disk_is_full(error):
                raise
            raise UsageError(
                f"The state folder {folder} can't be made ({error.strerror}); set AGENT_BOX_HOME to a writable folder."
            ) from None
        return folder

    def session(self, session: str) -> Path:
        """A session's folder."""
        return self.folder / "sessions" / session

    def log(self, session: str) -> Path:
        """A session's log."""
        return self.session(session) / "events.jsonl"

    def store(self, name: str) -> Path:
        """A store's folder."""
        return self.folder / "stores" / os.path.basename(name)

    def journalled_sessions(self) -> list[str]:
        """Returns the sessions that are in the middle of an apply, or were when they crashed."""
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return sorted({name.partition(".")[0] for name in os.listdir(self.folder / "journals")} - {""})
        return []

    def journal(self, session: str) -> Path:
        """The file that lets a session's apply be finished after a crash."""
        return self.make("journals") / f"{session}.json"
