"""Where agent-box keeps its state."""

import os
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from agent_box.runner.util.errors import UsageError


@dataclass(frozen=True)
class Home:
    folder: Path

    @classmethod
    def find(cls) -> "Home":
        named = os.environ.get("AGENT_BOX_HOME")
        try:
            return cls(Path(os.path.abspath(os.path.expanduser(named or platformdirs.user_state_dir("agent-box")))))
        except RuntimeError:
            raise UsageError("This user has no home folder; set HOME or AGENT_BOX_HOME.") from None

    def make(self, *parts: str) -> Path:
        """A folder in the home, which only this user can read: logs hold source code."""
        folder = self.folder
        try:
            for part in ("", *parts):
                folder /= part
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"The state folder {folder} can't be made ({error.strerror}); set AGENT_BOX_HOME to a writable folder."
            ) from None
        return folder

    def session(self, session: str) -> Path:
        return self.folder / "sessions" / session

    def log(self, session: str) -> Path:
        return self.session(session) / "events.jsonl"

    def store(self, name: str) -> Path:
        return self.folder / "stores" / os.path.basename(name)

    def journal(self, session: str) -> Path:
        return self.make("journals") / f"{session}.json"
