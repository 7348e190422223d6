"""From a task file and its inputs to a session that is ready to perform it."""

from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agent_box.runner.api.parts import Hooks, Parts
from agent_box.runner.api.session import Session
from agent_box.runner.config.settings import Settings
from agent_box.runner.log.events import Result
from agent_box.runner.model.supplied import NoModel
from agent_box.runner.workflows.tasks.file import load_task
from agent_box.runner.workflows.tasks.inputs import read_inputs
from agent_box.runner.workflows.tasks.perform import perform_task


def open_task(
    path: Path, inputs: Sequence[str], settings: Settings, hooks: Hooks, *, parts: Parts | None = None
) -> tuple[Session, Callable[[], Coroutine[Any, Any, Result]]]:
    """Returns a new session, and the function that performs a task file in it. `inputs` are NAME=VALUE.

    Mistakes in them and in the file are found before the session is made.
    """
    task = load_task(path, Path(settings.repo or "."), settings.policy_ref)
    values = read_inputs(task.inputs, inputs)
    if not (hooks.model or settings.check or any(step.agent for step in task.steps)):
        hooks = replace(hooks, model=NoModel())
    session = Session.create(settings, hooks, parts=parts)
    return session, partial(session.perform, f"task {path}", partial(perform_task, task, values), task=True)
