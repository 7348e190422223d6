"""`acp`: gives the standard streams to an editor."""

import asyncio
import os
import sys

from agent_box.runner.cli.driver import until_signal
from agent_box.runner.cli.flags import Format, RunFlags
from agent_box.runner.cli.running import settings_from
from agent_box.runner.cli.stdio import Outlet
from agent_box.runner.integrations.acp.agent import serve
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import emit


def run_acp(flags: RunFlags) -> int:
    """Serves an editor until it leaves, and returns the exit code."""
    if flags.best_of is not None:
        raise UsageError("--best-of can't hold a conversation; use it with `agent-box run`.")
    if flags.output is not Format.TEXT:
        raise UsageError("`acp` writes only its protocol to standard output; leave out --output.")
    settings = settings_from(flags, conversing=True)
    if os.isatty(0):
        emit("This command is for an editor to start, and waits for its messages. Ctrl-D leaves.", sys.stderr)
    # Only the protocol keeps the real streams, so that no library or child process reads or writes among its messages.
    source = os.fdopen(os.dup(0), "rb")
    outlet = Outlet(os.dup(1))
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    number = asyncio.run(until_signal(serve(settings, source, outlet.write), lambda again: os._exit(128 + again)))
    return 128 + number if number else 0
