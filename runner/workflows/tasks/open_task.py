"""From a task file and its inputs to a session that is ready to perform it."""

from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agent_box.runner.api.session import Hooks, Session
from agent_box.runner.config.settings import Settings
from agent_box.runner.log.events import Result
from agent_box.runner.workflows.replay.model import ReplayModel
from agent_box.runner.workflows.tasks.file import load_task
from agent_box.runner.workflows.tasks.inputs import read_inputs
from agent_box.runner.workflows.tasks.perform import perform_task


def open_task(
    path: Path, inputs: Sequence[str], settings: Settings, hooks: Hooks
) -> tuple[Session, Callable[[], Coroutine[Any, Any, Result]]]:
    """`inputs` are NAME=VALUE. Mistakes in them and in the file are found before the session is made."""
    task = load_task(path, Path(settings.repo or "."), settings.policy_ref)
    values = read_inputs(task.inputs, inputs)
    if not (hooks.model or settings.check or any(step.agent for step in task.steps)):
        hooks = replace(hooks, model=ReplayModel())  # it is never asked, so no key is needed
    session = Session.create(settings, hooks)
    return session, partial(session.perform, f"task {path}", lambda: perform_task(session.run, task, values), task=True)
