"""`batch`: from a file and flags to results and an exit code."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any

from agent_box.runner.api.resolve import check_settings
from agent_box.runner.cli.batch_progress import BatchProgress
from agent_box.runner.cli.driver import until_signal
from agent_box.runner.cli.flags import Changes, Format, RunFlags
from agent_box.runner.cli.running import settings_from
from agent_box.runner.ui.jsonl import write_json
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import emit
from agent_box.runner.workflows.batch.file import read_batch
from agent_box.runner.workflows.batch.ledger import open_ledger
from agent_box.runner.workflows.batch.runner import Batch
from agent_box.runner.workflows.capacity import allow_open_files


def run_batch(path: Path, jobs: int, restart: bool, flags: RunFlags) -> int:
    """Runs a batch file, prints each result, and returns the exit code."""
    if flags.changes in (Changes.APPLY, Changes.LIVE) or flags.branch:
        raise UsageError(
            "Entries may share a repo, so their changes are kept; use --changes keep or branch, with no name."
        )
    if flags.publish:
        raise UsageError("Entries run side by side, and can't share a port; leave out --publish.")
    entries = read_batch(path, flags.repo or Path())
    settings = settings_from(flags)
    home = Home.find()
    check_settings(settings, home)
    allow_open_files(jobs, "--jobs")
    progress = BatchProgress(len(entries))
    results = []

    def report(result: dict[str, Any]) -> None:
        emit(progress.line(result), sys.stdout if flags.output is Format.TEXT else sys.stderr)
        if flags.output is Format.JSONL:
            write_json({"type": "result", **result}, sys.stdout)
        elif flags.output is Format.JSON:
            results.append(result)

    with open_ledger(home, path, restart=restart) as ledger:
        batch = Batch(settings, ledger, report, lambda entry, text: emit(progress.note(entry, text), sys.stderr))
        with progress.shown(batch):
            signal = asyncio.run(until_signal(batch.run(entries, jobs), _quit))
    if flags.output is Format.JSON:
        write_json(results, sys.stdout)
    completed = progress.statuses["completed"] == len(entries)
    advice = "See each with `agent-box diff SESSION`." if completed else "Run it again to go on with the rest."
    emit(f"{progress.summary(batch)}. {advice}", sys.stderr)
    return 128 + signal if signal else int(not completed)


def _quit(signal_number: int) -> None:
    os._exit(128 + signal_number)  # every container ends with our end of its stream
