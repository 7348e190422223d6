"""`run`, `resume`, `fork`, `replay` and `task`: from flags to a session."""

import asyncio
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from agent_box.runner.api.session import Session
from agent_box.runner.api.turn import Turn
from agent_box.runner.cli.driver import CliDriver, terminal_approver
from agent_box.runner.cli.flags import Changes, Format, RunFlags
from agent_box.runner.cli.prompt_input import naming_unread_input, read_prompt
from agent_box.runner.config.output_schema.schema import Schema, load_schema
from agent_box.runner.config.settings import Settings
from agent_box.runner.model.registry import ModelSettings
from agent_box.runner.util.errors import UsageError

if TYPE_CHECKING:
    from agent_box.runner.cli.conversation import Opening


def run_prompt(prompt: str | None, flags: RunFlags, resume: str | None = None) -> int:
    """Runs one turn, or with no prompt a conversation, and returns the exit code.

    With neither a prompt nor a terminal, a resume goes on with a turn that was cut short.
    """
    racing = flags.best_of is not None and not resume
    if racing and prompt is None:
        raise UsageError("--best-of can't hold a conversation; give a prompt, or - to read it from standard input.")
    conversing = _converses(prompt, flags)
    if prompt is None and not (conversing or resume):
        raise UsageError(
            "A conversation needs a terminal and text output; give a prompt, or - to read it from standard input."
        )
    text = None if prompt is None else read_prompt(prompt)
    driver = CliDriver(flags.output, approver=terminal_approver(stdin_used=prompt == "-"))
    settings = settings_from(flags, conversing=conversing)
    if not (resume or flags.policy or flags.policy_ref or flags.setup) and driver.hooks.confirm:
        from agent_box.runner.cli.offer import offer_setup

        offer_setup(flags.repo or Path(), driver.hooks.confirm, flags.image, flags.engine)
    if racing and text:
        from agent_box.runner.cli.best_of import run_best_of

        with naming_unread_input():
            return run_best_of(text, settings, driver, flags.output)
    session = Session.resume(resume, settings, driver.hooks) if resume else Session.create(settings, driver.hooks)
    if conversing:
        return _converse(session, driver, settings, "resumed" if resume else "new")
    with naming_unread_input():
        return asyncio.run(driver.drive(session, lambda: session.turn(text), fresh=not resume, steerable=True))


def run_fork(origin: str, step: int | None, prompt: str | None, flags: RunFlags) -> int:
    """Forks a session, goes on with the fork as a resume would, and returns the exit code.

    With neither a prompt nor a terminal, it finishes that step's turn: the model answers anew, unless it had the last
    word there, and then come the check and the delivery.
    """
    conversing = _converses(prompt, flags)
    if step == 0 and prompt is None and not conversing:
        raise UsageError("At step 0 there is no message to answer; give a prompt.")
    text = None if prompt is None else read_prompt(prompt)
    driver = CliDriver(flags.output, approver=terminal_approver(stdin_used=prompt == "-"))
    settings = settings_from(flags, conversing=conversing)
    session = Session.fork(origin, settings, driver.hooks, at=step)
    if conversing:
        return _converse(session, driver, settings, "forked")

    async def work() -> None:
        if text or flags.attach or not session.history.answered:
            await session.turn(text)
        else:
            await session.perform("", Turn.conclude)

    with naming_unread_input():
        return asyncio.run(driver.drive(session, work, steerable=True))


def _converses(prompt: str | None, flags: RunFlags) -> bool:
    return prompt is None and os.isatty(0) and sys.stderr.isatty() and flags.output is Format.TEXT


def _converse(session: Session, driver: CliDriver, settings: Settings, opening: "Opening") -> int:
    from agent_box.runner.cli.conversation import converse

    return asyncio.run(converse(session, driver, replace(settings, attach=()), opening))


def choose_session(flags: RunFlags) -> str | None:
    """Has the user pick one of the repo's sessions, and returns its id if they do."""
    if not (os.isatty(0) and sys.stderr.isatty()):
        raise UsageError("Without a terminal, resume needs a session's id, or `last`; `agent-box sessions` lists them.")
    from agent_box.runner.cli.picking import pick_session

    return asyncio.run(pick_session(flags.repo or Path()))


def run_task(path: Path, inputs: Sequence[str], flags: RunFlags) -> int:
    """Runs a task file, and returns the exit code."""
    from agent_box.runner.workflows.tasks.open_task import open_task

    driver = CliDriver(flags.output, approver=terminal_approver(stdin_used=False))
    session, work = open_task(path, inputs, settings_from(flags), driver.hooks)
    return asyncio.run(driver.drive(session, work))


def run_replay(name: str, flags: RunFlags, strict: bool, live_from: int | None) -> int:
    """Replays a session or a bundle, and returns the exit code."""
    from agent_box.runner.workflows.replay.open_replay import open_replay

    if flags.changes not in (None, Changes.KEEP):
        raise UsageError("A replay never touches the working tree; leave out --changes, and `apply` it afterwards.")
    driver = CliDriver(flags.output)
    session, player = open_replay(name, settings_from(flags), driver.hooks, strict=strict, live_from=live_from)
    return asyncio.run(driver.drive(session, player.play, result=player.result))


def settings_from(flags: RunFlags, *, conversing: bool = False) -> Settings:
    """Turns flags into settings, refusing those that contradict each other, or a conversation if it is one."""
    if flags.check is not None and not flags.check.strip():
        raise UsageError("--check is empty, so it could not fail; give a command, or leave it out.")
    if flags.branch and flags.changes not in (None, Changes.BRANCH):
        raise UsageError(f"--branch goes with --changes branch, not {flags.changes}; leave one of them out.")
    return Settings(
        repo=flags.repo,
        mode=flags.mode.value if flags.mode else None,
        approve=flags.approve.value if flags.approve else None,
        model=ModelSettings(
            flags.model, flags.base_url, flags.context_window, flags.max_output_tokens, flags.reasoning
        ),
        image=flags.image,
        engine=flags.engine.value if flags.engine else None,
        changes=flags.changes.value if flags.changes else None,
        branch=flags.branch,
        message=flags.message,
        base=flags.base or None,
        check=flags.check,
        output_schema=_output_schema(flags.output_schema, conversing),
        attempts=flags.attempts,
        best_of=flags.best_of,
        setup=tuple(flags.setup or ()),
        rebuild=flags.rebuild,
        publish=tuple(flags.publish or ()),
        attach=tuple(flags.attach or ()),
        policy_files=tuple(flags.policy or ()),
        policy_ref=flags.policy_ref,
        allow=tuple(flags.allow or ()),
        deny=tuple(flags.deny or ()),
        max_steps=flags.max_steps,
        token_budget=flags.token_budget,
        cost_budget=flags.cost_budget,
        time_budget=flags.time_budget,
        max_retries=flags.max_retries,
        summary_model=flags.summary_model,
        instructions=tuple(flags.instructions or ()),
        system_prompts=tuple(flags.system_prompt or ()),
        fail_on_denial=flags.fail_on_denial or None,
    )


def _output_schema(path: str | None, conversing: bool) -> Schema | Literal[False] | None:
    """Reads the schema once, since it may come through a pipe and serve many sessions."""
    if path == "none":
        return False
    if path is None:
        return False if conversing else None  # a conversation drops a resumed session's schema
    if conversing:
        raise UsageError("--output-schema shapes one result, and a conversation has none; use `agent-box run PROMPT`.")
    return load_schema(path)
