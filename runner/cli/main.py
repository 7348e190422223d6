"""The command's entry point: runs a command, and turns its errors into a message and an exit code."""

import errno
import logging
import signal
import sys

from agent_box.policies.errors import PolicyError
from agent_box.runner.cli.commands import app, narrow_to
from agent_box.runner.cli.stdio import Stdio
from agent_box.runner.util import startup
from agent_box.runner.util.errors import Conflict, UsageError, disk_is_full, explain_os_error
from agent_box.runner.util.safe_text import emit, wrapped
from agent_box.sandbox.errors import SandboxError


def main() -> None:
    """Runs the command that the process's arguments name, and exits."""
    startup.require_utf8_names()
    stdio = Stdio()
    startup.tune_interpreter()
    code = _run()
    try:
        if lost := stdio.finish_output():
            failure = _report_lost_output(lost)
            code = code or failure
        stdio.finish_errors()
    except KeyboardInterrupt:
        code = 128 + signal.SIGINT
    startup.skip_last_collection()
    sys.exit(code)


def _run() -> int | str | None:
    if len(sys.argv) > 1:
        narrow_to(sys.argv[1])
    try:
        app(prog_name="agent-box")
    except SystemExit as ending:
        return ending.code
    except (UsageError, PolicyError) as error:
        return _fail(str(error), 2)
    except Conflict as error:
        return _fail(str(error), 8)
    except SandboxError as error:
        return _fail(str(error), 7)
    except OSError as error:
        return _fail(explain_os_error(error), 7 if disk_is_full(error) else 2)
    return 0


def _report_lost_output(error: OSError) -> int:
    """Says why standard output is incomplete, and returns the exit code for that."""
    if error.errno == errno.EPIPE:  # as from `head`, which has all that it wants
        return 128 + signal.SIGPIPE
    cause = "it is closed" if error.errno == errno.EBADF else error.strerror
    message = (
        f"Standard output could not be written ({cause}); send it somewhere else. "
        "Only the output is lost: `agent-box sessions` lists any session that ran."
    )
    return _fail(message, 7 if disk_is_full(error) else 2)


def _fail(message: str, code: int) -> int:
    logging.getLogger(__name__).debug("Exiting with %d", code, exc_info=True)
    emit(wrapped(f"agent-box: {message}", sys.stderr), sys.stderr)
    return code
