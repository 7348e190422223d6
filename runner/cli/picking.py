"""Asks which of a repo's sessions to resume."""

import os
from pathlib import Path

from agent_box.runner.archive.listing import summaries
from agent_box.runner.ui.picker import Picker
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home


async def pick_session(repo: Path, search: str = "") -> str | None:
    """Returns the id of the session that the user picks, if they do."""
    usable = [each for each in summaries(Home.find(), repo) if each.status not in ("running", "damaged", "newer")]
    if not usable:
        raise UsageError(f"There is no session to resume in {os.path.realpath(repo)}; `agent-box sessions` lists all.")
    if os.environ.get("TERM", "").lower() in ("dumb", "unknown"):
        raise UsageError("This terminal can't show a list to pick from; take an id from `agent-box sessions`.")
    return await Picker(usable, search).run()
