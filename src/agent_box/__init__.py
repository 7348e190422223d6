"""Hand a repo to a coding agent without handing over the machine.

What `__all__` names here and in `events`, `models` and `testing` is public; all else may change. Each name is imported
when it is first used, so that the command starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agent_box.policies.errors import PolicyError
    from agent_box.runner.api.custom_tools import tool
    from agent_box.runner.api.parts import Hooks
    from agent_box.runner.api.sandbox import CommandResult, Sandbox
    from agent_box.runner.api.session import Session
    from agent_box.runner.api.status import SessionStatus
    from agent_box.runner.config.settings import Settings
    from agent_box.runner.enforcement.approver import Answer, Approver, Question
    from agent_box.runner.log.events import Result
    from agent_box.runner.model.registry import ModelSettings
    from agent_box.runner.util.errors import Conflict, UsageError
    from agent_box.runner.workflows.blocking import replay, run, run_task
    from agent_box.sandbox.errors import SandboxError

__version__ = "0.1.0"
__all__ = [
    "Answer", "Approver", "CommandResult", "Conflict", "Hooks", "ModelSettings", "PolicyError", "Question", "Result",
    "Sandbox", "SandboxError", "Session", "SessionStatus", "Settings", "UsageError", "__version__", "replay", "run",
    "run_task", "tool",
]  # fmt: skip

_MODULES = {
    "policies.errors": ("PolicyError",),
    "runner.api.parts": ("Hooks",),
    "runner.api.session": ("Session",),
    "runner.api.status": ("SessionStatus",),
    "runner.enforcement.approver": ("Answer", "Approver", "Question"),
    "runner.util.errors": ("Conflict", "UsageError"),
    "runner.model.registry": ("ModelSettings",),
    "runner.log.events": ("Result",),
    "runner.config.settings": ("Settings",),
    "runner.workflows.blocking": ("replay", "run", "run_task"),
    "runner.api.sandbox": ("CommandResult", "Sandbox"),
    "runner.api.custom_tools": ("tool",),
    "sandbox.errors": ("SandboxError",),
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name):
        for module, names in _MODULES.items():
            if name in names:
                return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
