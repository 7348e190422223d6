"""Runs a session for the command line: the terminal, signals, the result and the exit code."""

import asyncio
import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.runner.api import Hooks, Session
from agent_box.runner.approval import Approver
from agent_box.runner.cli.flags import Changes, Format, RunFlags
from agent_box.runner.errors import UsageError
from agent_box.runner.model.registry import ModelSettings
from agent_box.runner.model.types import Model
from agent_box.runner.session import events as ev
from agent_box.runner.settings import Settings
from agent_box.runner.ui.plain import PlainProgress
from agent_box.runner.ui.safe import emit

MAX_PROMPT_BYTES = 8 << 20
EXIT_CODES: dict[ev.Status, int] = {
    "completed": 0, "failed": 1, "diverged": 1, "blocked": 3, "limit": 4, "loop": 5,
    "model_error": 6, "sandbox_error": 7, "conflict": 8, "interrupted": 130,
}  # fmt: skip


def run_prompt(prompt: str, flags: RunFlags, resume: str | None = None) -> int:
    """An empty prompt, on a resume, goes on with the turn that was cut short."""
    text = _read_prompt(prompt) if prompt or not resume else None
    front = Front(flags.output, approver=_approver(stdin_used=prompt == "-"))
    settings = _settings(flags)
    if not (resume or flags.policy or flags.policy_ref or flags.setup) and front.hooks.confirm:
        from agent_box.runner.toolchain.offer import offer_setup

        offer_setup(flags.repo or Path(), front.hooks.confirm)
    session = Session.resume(resume, settings, front.hooks) if resume else Session.create(settings, front.hooks)
    return asyncio.run(front.drive(session, lambda: session.turn(text), fresh=not resume))


def run_replay(name: str, flags: RunFlags, strict: bool, live_from: int | None) -> int:
    from agent_box.runner.replay.opening import open_replay

    if flags.changes not in (None, Changes.KEEP):
        raise UsageError("A replay never touches the working tree; leave out --changes, and `apply` it afterwards.")
    front = Front(flags.output)
    session, player = open_replay(name, _settings(flags), front.hooks, strict=strict, live_from=live_from)
    return asyncio.run(front.drive(session, player.play, result=player.result))


def _settings(flags: RunFlags) -> Settings:
    if flags.branch and flags.changes not in (None, Changes.BRANCH):
        raise UsageError(f"--branch goes with --changes branch, not {flags.changes}; leave one of them out.")
    return Settings(
        repo=flags.repo,
        mode=flags.mode.value if flags.mode else None,
        model=ModelSettings(
            flags.model, flags.base_url, flags.context_window, flags.max_output_tokens, flags.reasoning
        ),
        image=flags.image,
        changes=flags.changes.value if flags.changes else None,
        branch=flags.branch,
        setup=tuple(flags.setup or ()),
        rebuild=flags.rebuild,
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


class Front:
    """What a command puts around a session."""

    def __init__(self, output: Format, *, model: Model | None = None, approver: Approver | None = None) -> None:
        self._output = output
        self._on_screen = output is Format.TEXT and sys.stderr.isatty()
        self._progress = PlainProgress(sys.stderr, quiet=output is not Format.TEXT, stream=self._on_screen)
        self.hooks = Hooks(model, approver, [self._progress], _confirm())

    async def drive(
        self,
        session: Session,
        work: Callable[[], Coroutine[Any, Any, object]],
        *,
        result: Callable[[], ev.Result] | None = None,
        fresh: bool = True,
        remove: bool = False,
    ) -> int:
        """Returns the exit code. A `fresh` session whose input is refused is removed."""
        task = asyncio.create_task(work())
        with _cancel_on_signals(task) as received:
            try:
                with contextlib.suppress(asyncio.CancelledError):
                    await task
                ending = (result or session.result)()
            except (UsageError, PolicyError):
                remove = remove or (fresh and not session.record.history.step)
                raise
            finally:
                await session.close(remove=remove)
        self._report(ending)
        return 128 + received[0] if ending.status == "interrupted" and received else EXIT_CODES[ending.status]

    def _report(self, result: ev.Result) -> None:
        if self._output is Format.JSON:
            emit(json.dumps(result.as_json()), sys.stdout)
        elif result.text and not (self._on_screen and sys.stdout.isatty()):
            emit(result.text, sys.stdout)
        self._progress.summary(result)


@contextlib.contextmanager
def _cancel_on_signals(task: asyncio.Task[object]) -> Iterator[list[int]]:
    loop = asyncio.get_running_loop()
    received: list[int] = []

    def handle(number: int) -> None:
        if received:
            os._exit(128 + number)  # safe at any moment: the container ends with our end of its stream
        received.append(number)
        task.cancel()

    hang_up = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]  # as under nohup
    numbers = (signal.SIGINT, signal.SIGTERM, *hang_up)
    for number in numbers:
        loop.add_signal_handler(number, handle, number)
    try:
        yield received
    finally:
        for number in numbers:
            loop.remove_signal_handler(number)


def _read_prompt(prompt: str) -> str:
    data = sys.stdin.buffer.read(MAX_PROMPT_BYTES + 1) if prompt == "-" else os.fsencode(prompt)
    if len(data) > MAX_PROMPT_BYTES:
        raise UsageError(
            f"The prompt is over {MAX_PROMPT_BYTES >> 20} MiB; put the text in a file for the agent to read."
        )
    text = data.decode("utf-8-sig", errors="replace").strip()
    if not text:
        raise UsageError(
            'The prompt is empty; say what the agent should do, as in: agent-box run "fix the failing test".'
        )
    return text


def _confirm() -> Callable[[str], bool] | None:
    if not (os.isatty(0) and sys.stderr.isatty()):
        return None
    from agent_box.runner.ui.approval import confirm

    return confirm


def _approver(*, stdin_used: bool) -> Approver | None:
    """A question needs both a screen to appear on and a keyboard."""
    if not sys.stderr.isatty() or not (stdin_used or os.isatty(0)):
        return None
    from agent_box.runner.ui.approval import TerminalApprover

    try:
        return TerminalApprover(0 if os.isatty(0) else os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return None
