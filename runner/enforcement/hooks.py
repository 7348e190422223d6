"""The policy's `hooks.after_edit`: commands that run on the files that a call has changed."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from agent_box.runner.tools.diagnosis import what_stopped
from agent_box.runner.tools.printed import clean
from agent_box.runner.util.masking import Masker
from agent_box.runner.util.text import shorten
from agent_box.sandbox.container import Capture, Container
from agent_box.sandbox.errors import GuestError, SandboxDied

SECONDS = 60
_PATHS_AT_ONCE = 1000
_SHOWN_BYTES = 3000


async def run_hooks(
    hooks: Sequence[str],
    paths: Sequence[str],
    container: Container,
    env: Mapping[str, str],
    capture: Capture,
    mask: Masker,
) -> list[str]:
    """Runs each hook with the paths as its arguments, and returns a note for the model on each that failed."""
    words = [shlex.quote(f"./{path}" if path.startswith("-") else path) for path in paths]
    notes = []
    for number, hook in enumerate(hooks, 1):
        own = replace(capture, path=capture.path.replace(".txt", f"-hook{number}.txt"), keep=_SHOWN_BYTES)
        for start in range(0, len(words), _PATHS_AT_ONCE):
            command = f"set -- {' '.join(words[start : start + _PATHS_AT_ONCE])}\n{hook}"
            if failure := await _failure(command, container, env, own, mask):
                notes.append(f"the hook `{shorten(hook, 100)}` {failure}")
                break
    return notes


async def _failure(command: str, container: Container, env: Mapping[str, str], capture: Capture, mask: Masker) -> str:
    try:
        done = await container.run(command, SECONDS, capture, env=env)
    except (GuestError, SandboxDied) as error:
        return f"did not finish: {error}"
    if done.exit_code == 0:
        return ""
    reasons = what_stopped(done, capture, SECONDS) or [f"exit code {done.exit_code}"]
    if done.output.saved:
        reasons.append(f"all its output is in {capture.path}")
    start = mask.part(clean(done.output.head)[0], cut_after=bool(done.output.tail))
    return f"failed ({'; '.join(reasons)}):\n{start.decode(errors='replace').rstrip()}"
