"""The command's entry point: runs a command, and turns its errors into a message and an exit code."""

import io
import logging
import sys

from agent_box.policies.errors import PolicyError
from agent_box.runner.cli.commands import app
from agent_box.runner.util import startup
from agent_box.runner.util.errors import Conflict, UsageError, explain_os_error
from agent_box.runner.util.safe_text import emit
from agent_box.sandbox.errors import SandboxError


def main() -> None:
    """Runs the command that the process's arguments name, and exits."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    startup.tune_interpreter()
    try:
        app(prog_name="agent-box")
    except (UsageError, PolicyError) as error:
        _fail(str(error), 2)
    except Conflict as error:
        _fail(str(error), 8)
    except SandboxError as error:
        _fail(str(error), 7)
    except OSError as error:
        _fail(explain_os_error(error), 2)
    finally:
        startup.skip_last_collection()


def _fail(message: str, code: int) -> None:
    logging.getLogger(__name__).debug("Exiting with %d", code, exc_info=True)
    emit(f"agent-box: {message}", sys.stderr)
    sys.exit(code)
