"""The command `report`. It needs no engine."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent_box.runner.cli import flags as f


def register(app: typer.Typer) -> None:
    app.command()(report)


def report(
    session: f.Id,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")],
) -> None:
    """Write a session as one HTML page that works offline."""
    from agent_box.runner.log.stored import Stored, find
    from agent_box.runner.ui.report.page import render
    from agent_box.runner.util.errors import UsageError
    from agent_box.runner.util.home import Home
    from agent_box.runner.util.safe_text import emit

    home = Home.find()
    found = find(home, session)
    page = render(Stored.read(home, found), os.environ)
    try:
        output.write_bytes(page)
    except OSError as error:
        raise UsageError(
            f"{output} can't be written ({error.strerror}); give -o a file in a writable folder."
        ) from None
    emit(f"Wrote the report of session {found} to {output}. It holds the conversation and the diffs.", sys.stderr)
