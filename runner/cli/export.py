"""The command `export`. It needs no engine."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent_box.runner.cli import flags as f


def register(app: typer.Typer) -> None:
    app.command()(export)


def export(
    session: f.Id,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The bundle to write.")],
) -> None:
    """Write a session to one file that replays on another machine."""
    from agent_box.runner.archive.bundle.writing import write_bundle
    from agent_box.runner.log.stored import find
    from agent_box.runner.util.home import Home
    from agent_box.runner.util.safe_text import emit

    home = Home.find()
    found = find(home, session)
    for note in write_bundle(home, found, output, os.environ):
        emit(f"note: {note}", sys.stderr)
    emit(f"Exported session {found} to {output}. It holds the conversation, the files and their history.", sys.stderr)
