"""Runs a session for the command line: the terminal, signals, the result and the exit code."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator

from agent_box.runner.api import Session
from agent_box.runner.approval import Approver
from agent_box.runner.cli.flags import Format, RunFlags
from agent_box.runner.errors import UsageError
from agent_box.runner.model.registry import ModelSettings
from agent_box.runner.model.types import Model
from agent_box.runner.session import events as ev
from agent_box.runner.session.log import to_json
from agent_box.runner.settings import Settings
from agent_box.runner.ui.plain import PlainProgress
from agent_box.runner.ui.safe import emit

MAX_PROMPT_BYTES = 8 << 20
EXIT_CODES: dict[ev.Status, int] = {
    "completed": 0, "failed": 1, "diverged": 1, "blocked": 3, "limit": 4, "loop": 5,
    "model_error": 6, "sandbox_error": 7, "conflict": 8, "interrupted": 130,
}  # fmt: skip


def run_prompt(prompt: str, flags: RunFlags) -> int:
    text = _read_prompt(prompt)
    return asyncio.run(drive(_settings(flags), text, flags.output, approver=_approver(stdin_used=prompt == "-")))


def _settings(flags: RunFlags) -> Settings:
    return Settings(
        repo=flags.repo,
        mode=flags.mode.value if flags.mode else None,
        model=ModelSettings(
            flags.model, flags.base_url, flags.context_window, flags.max_output_tokens, flags.reasoning
        ),
        image=flags.image,
        changes=flags.changes.value,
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
        fail_on_denial=flags.fail_on_denial,
    )


async def drive(
    settings: Settings,
    prompt: str,
    output: Format,
    *,
    model: Model | None = None,
    approver: Approver | None = None,
    remove: bool = False,
) -> int:
    on_screen = output is Format.TEXT and sys.stderr.isatty()
    progress = PlainProgress(sys.stderr, quiet=output is not Format.TEXT, stream=on_screen)
    session = Session(settings, model=model, approver=approver, subscribers=[progress], confirm=_confirm())
    turn = asyncio.create_task(session.turn(prompt))
    with _cancel_on_signals(turn) as received:
        try:
            with contextlib.suppress(asyncio.CancelledError):
                await turn
        except UsageError:
            remove = True
            raise
        finally:
            await session.close(remove=remove)
    result = session.result()
    if output is Format.JSON:
        emit(to_json(result), sys.stdout)
    elif result.text and not (on_screen and sys.stdout.isatty()):
        emit(result.text, sys.stdout)
    progress.summary(result)
    return 128 + received[0] if result.status == "interrupted" and received else EXIT_CODES[result.status]


@contextlib.contextmanager
def _cancel_on_signals(task: asyncio.Task[ev.Result]) -> Iterator[list[int]]:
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
