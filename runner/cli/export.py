"""`export`. It needs no engine."""

import os
import sys
from pathlib import Path

from agent_box.runner.archive.bundle.writing import write_bundle
from agent_box.runner.log.stored import find
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import emit


def run_export(name: str, output: Path) -> None:
    """Writes a session's bundle, and says what it holds."""
    home = Home.find()
    session = find(home, name)
    for note in write_bundle(home, session, output, os.environ):
        emit(f"note: {note}", sys.stderr)
    emit(f"Exported session {session} to {output}. It holds the conversation, the files and their history.", sys.stderr)
