"""Judges a reply by a schema."""

import asyncio
import json
import signal
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import Any

from agent_box.runner.config.output_schema.parsing import map_strings, parse, unfenced
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.text import shorten

MAX_BYTES = 1 << 20
CPU_SECONDS = 5.0


@dataclass(frozen=True, kw_only=True)
class Judgement:
    """A reply's data if it fits, or else its mistakes."""

    data: str | None = None  # as JSON
    mistakes: tuple[str, ...] = ()


async def judge(reply: str, schema: Mapping[str, Any], mask: Callable[[str], str]) -> Judgement:
    """Parses a reply and validates it. Secrets are masked first, so that the data both fits and holds none."""
    if len(reply.encode(errors="replace")) > MAX_BYTES:
        return Judgement(mistakes=(f"it is over {MAX_BYTES >> 20} MiB",))
    try:
        value = map_strings(parse(unfenced(reply.removeprefix("\ufeff"))), mask)
    except ValueError as error:
        return Judgement(mistakes=(f"it {error}",))
    mistakes = await _validate(schema, value)
    return Judgement(mistakes=tuple(mistakes)) if mistakes else Judgement(data=json.dumps(value, ensure_ascii=False))


async def _validate(schema: Mapping[str, Any], value: Any) -> list[str]:
    """Validates in a process of its own: a pattern can backtrack for years, and nothing could stop a thread."""
    script = Path(__file__).with_name("validation.py")
    # In a session of its own, or Ctrl-C would end it and pass for a failed validation.
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", script, stdin=PIPE, stdout=PIPE, stderr=PIPE, start_new_session=True
    )
    try:
        output, errors = await process.communicate(json.dumps([schema, value, CPU_SECONDS]).encode())
    finally:
        if process.returncode is None:
            process.kill()
            await uninterrupted(process.communicate())
    if process.returncode == -signal.SIGPROF:
        return [f"validation took over {CPU_SECONDS:g} s, as when a `pattern` backtracks on a string that it rejects"]
    if process.returncode:
        cause = errors.decode(errors="replace").strip().rpartition("\n")[2] or f"exit code {process.returncode}"
        return [f"it could not be validated: {shorten(cause, 200)}"]
    mistakes: list[str] = json.loads(output)
    return mistakes
