"""From a task file and its inputs to a session that is ready to perform it."""

from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from agent_box.runner.api.parts import Hooks, Parts
from agent_box.runner.api.session import Session
from agent_box.runner.config.output_schema.schema import Schema, load_schema
from agent_box.runner.config.settings import Settings
from agent_box.runner.log.events import Result
from agent_box.runner.model.supplied import NoModel
from agent_box.runner.util.errors import UsageError
from agent_box.runner.workflows.tasks.file import Task, load_task
from agent_box.runner.workflows.tasks.inputs import read_inputs
from agent_box.runner.workflows.tasks.perform import perform_task


def open_task(
    path: Path, inputs: Sequence[str], settings: Settings, hooks: Hooks, *, parts: Parts | None = None
) -> tuple[Session, Callable[[], Coroutine[Any, Any, Result]]]:
    """Returns a new session, and the function that performs a task file in it. `inputs` are NAME=VALUE.

    Mistakes in them and in the file are found before the session is made.
    """
    task = load_task(path, Path(settings.repo or "."), settings.policy_ref)
    if settings.output_schema is not None and settings.output_schema is not False:
        task = _ending_with(task, load_schema(settings.output_schema))
        settings = replace(settings, output_schema=None)
    if settings.changes == "live" and any(step.output_schema is not None for step in task.steps):
        raise UsageError("--changes live lands each change before a schema could fail the task; use another --changes.")
    has_agent_step = any(step.agent for step in task.steps)
    if settings.attach and not has_agent_step:
        raise UsageError("--attach is for the first agent step, and this task has none; leave it out.")
    values = read_inputs(task.inputs, inputs)
    if not (hooks.model or settings.check or has_agent_step):
        hooks = replace(hooks, model=NoModel())
    session = Session.create(settings, hooks, parts=parts)
    return session, partial(session.perform, f"task {path}", partial(perform_task, task, values), task=True)


def _ending_with(task: Task, schema: Schema) -> Task:
    """Gives the caller's schema to a task's last agent step."""
    last = max((number for number, step in enumerate(task.steps) if step.agent), default=None)
    if last is None:
        raise UsageError("--output-schema is for the last agent step, and this task has none; leave it out.")
    if task.steps[last].output_schema is not None:
        raise UsageError(f"{task.places[last]}: the last agent step has its own schema; leave out --output-schema.")
    steps = list(task.steps)
    steps[last] = steps[last].model_copy(update={"output_schema": schema})
    return replace(task, steps=steps)
