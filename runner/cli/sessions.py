"""`sessions`, `show`, `rm` and `prune`. The first two need no engine."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from agent_box.runner.cli import flags as f


def register(app: typer.Typer) -> None:
    for command in (sessions, show, rm, prune):
        app.command()(command)


def sessions(
    repo: Annotated[Path | None, typer.Option(metavar="DIR", help="Only those started in or below DIR.")] = None,
    output: Annotated[f.Format, typer.Option(help="text: a table. json: an array.")] = f.Format.TEXT,
) -> None:
    """List the sessions, the most recently used first."""
    import json
    import shutil
    import time

    from agent_box.runner.archive.listing import summaries
    from agent_box.runner.ui.session_table import table
    from agent_box.runner.util.home import Home
    from agent_box.runner.util.safe_text import emit

    found = summaries(Home.find(), repo)
    if output != f.Format.TEXT:
        emit(json.dumps([vars(each) for each in found], indent=2), sys.stdout)
    elif found:
        columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        emit("\n".join(table(found, time.time(), columns)), sys.stdout)
    else:
        emit(f"There are no sessions{f' in {repo}' if repo else ''}; `agent-box run` starts one.", sys.stderr)


def show(
    session: f.Id,
    full: Annotated[bool, typer.Option("--full", help="Whole calls and results, reasoning, every decision.")] = False,
) -> None:
    """Print a session's transcript, with the step numbers that undo and replay take."""
    from agent_box.runner.log.file import parse_log
    from agent_box.runner.log.stored import find
    from agent_box.runner.ui.transcript import transcript
    from agent_box.runner.util.home import Home
    from agent_box.runner.util.safe_text import emit

    home = Home.find()
    path, entries = home.log(find(home, session)), []
    try:
        with path.open("rb") as lines:
            for entry in parse_log(lines, str(path)):
                entries.append(entry)
    finally:  # what comes before a damaged line is still worth reading
        if entries:
            emit("\n".join(transcript(entries, full=full)), sys.stdout)


def rm(
    sessions: Annotated[list[str], typer.Argument(metavar="ID...", help="Ids, unique prefixes, or `last`.")],
) -> None:
    """Remove sessions, with their containers and volumes."""
    from agent_box.runner.cli import removal
    from agent_box.runner.util.home import Home

    removal.remove(Home.find(), sessions)


def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Time since last use, such as 12h or 2w.")] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go, with sizes.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Also drop changes that were never applied.")] = False,
) -> None:
    """Remove old sessions, and volumes that are unused for 7 days or belong to no session."""
    from agent_box.runner.cli import removal
    from agent_box.runner.util.home import Home

    removal.prune(Home.find(), older_than, dry_run=dry_run, yes=yes)
