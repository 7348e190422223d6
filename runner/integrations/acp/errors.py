"""Our errors as the protocol's."""

import contextlib
from collections.abc import Iterator

from acp import RequestError

from agent_box.policies.errors import PolicyError
from agent_box.runner.util.errors import Conflict, UsageError, explain_os_error
from agent_box.runner.util.safe_text import stripped
from agent_box.sandbox.errors import SandboxError

INVALID_PARAMS = -32602
FAILED = -32603
NOT_FOUND = -32002


@contextlib.contextmanager
def as_protocol_errors() -> Iterator[None]:
    """Raises the block's errors with their own sentence as the message, which is the part that editors show."""
    try:
        yield
    except (UsageError, PolicyError) as error:
        raise RequestError(INVALID_PARAMS, stripped(str(error))) from None
    except (Conflict, SandboxError) as error:
        raise RequestError(FAILED, stripped(str(error))) from None
    except OSError as error:
        raise RequestError(FAILED, stripped(explain_os_error(error))) from None
