"""`report`. It needs no engine."""

import os
import sys
from pathlib import Path

from agent_box.runner.log.stored import Stored, find
from agent_box.runner.ui.report.page import render
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import emit


def run_report(name: str, output: Path) -> None:
    """Writes a session's HTML report, and says what it holds."""
    home = Home.find()
    session = find(home, name)
    page = render(Stored.read(home, session), os.environ)
    try:
        output.write_bytes(page)
    except OSError as error:
        raise UsageError(
            f"{output} can't be written ({error.strerror}); give -o a file in a writable folder."
        ) from None
    emit(f"Wrote the report of session {session} to {output}. It holds the conversation and the diffs.", sys.stderr)
