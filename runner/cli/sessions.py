"""`sessions` and `show`. Neither needs an engine."""

import json
import shutil
import sys
import time
from pathlib import Path

from agent_box.runner.archive.listing import summaries
from agent_box.runner.cli.flags import Format
from agent_box.runner.log.file import parse_log
from agent_box.runner.log.stored import find
from agent_box.runner.ui.session_table import table
from agent_box.runner.ui.transcript import transcript
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import emit


def list_sessions(repo: Path | None, output: Format) -> None:
    """Prints the sessions, or those of one repo, as a table or as JSON."""
    found = summaries(Home.find(), repo)
    if output != Format.TEXT:
        emit(json.dumps([vars(each) for each in found], indent=2), sys.stdout)
    elif found:
        columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        emit("\n".join(table(found, time.time(), columns)), sys.stdout)
    else:
        emit(f"There are no sessions{f' in {repo}' if repo else ''}; `agent-box run` starts one.", sys.stderr)


def show_session(name: str, *, full: bool) -> None:
    """Prints a session's transcript."""
    home = Home.find()
    path = home.log(find(home, name))
    entries = []
    try:
        with path.open("rb") as lines:
            for entry in parse_log(lines, str(path)):
                entries.append(entry)
    finally:  # what comes before a damaged line is still worth reading
        if entries:
            emit("\n".join(transcript(entries, full=full)), sys.stdout)
