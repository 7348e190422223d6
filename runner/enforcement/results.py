"""Makes what the model is told of a call: cleaned, masked and cut to size, with its pictures in the store."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import replace

from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.model.pictures import BadPicture, fit_picture
from agent_box.runner.tools import bounds, printed
from agent_box.runner.tools.definition import Outcome
from agent_box.sandbox.container import Capture, Container
from agent_box.sandbox.errors import GuestError, SandboxDied

MAX_PICTURES = 8  # in one result


async def render(
    log: SessionLog, container: Container, outcome: Outcome, more_notes: Sequence[str], capture: Capture, room: int
) -> tuple[str, str | None]:
    """Returns a result's text, and the managed file that holds all of a long one."""
    mask = log.mask
    output = bounds.as_output(outcome.body) if isinstance(outcome.body, str) else outcome.body
    shown, redrawn = printed.as_shown(output) if outcome.printed else (output, False)
    head = mask.part(shown.head, cut_after=bool(shown.tail))
    masked = shown._replace(head=head, tail=mask.part(shown.tail, cut_before=True))
    path = capture.path if output.saved else None
    if not (output.saved or output.tail or outcome.repeatable or outcome.saved_in or bounds.fits(masked, room)):
        with contextlib.suppress(GuestError, SandboxDied):
            await container.write(capture.path, output.head)
            path = capture.path
    notes = [*([printed.REDRAWN] if redrawn else []), *outcome.notes, *more_notes]
    return bounds.render(masked, [mask(note) for note in notes], room, outcome.saved_in or path), path


async def store_pictures(log: SessionLog, outcome: Outcome) -> tuple[Outcome, tuple[ev.Image, ...]]:
    """Stores an outcome's pictures, and adds a note on each. With none that can be shown, the call has failed."""
    if not outcome.pictures:
        return outcome, outcome.stored_pictures
    images = list(outcome.stored_pictures)
    notes = []
    for name, data in outcome.pictures[:MAX_PICTURES]:
        try:
            picture = await asyncio.to_thread(fit_picture, data)
        except BadPicture as problem:
            notes.append(f"{name} {problem}")
            continue
        if len(picture.data) > log.quota.room:
            notes.append(f"{name} is not shown, since the session has reached its cap on stored bytes")
            continue
        images.append(ev.Image(picture.media_type, log.store.put(picture.data)))
        log.quota.charge(len(picture.data))
        notes.append(f"{name} is attached: {picture.summary}")
    if (rest := len(outcome.pictures) - MAX_PICTURES) > 0:
        notes.append(f"{rest:,} more pictures are not shown")
    failed = outcome.is_error or not images
    return replace(outcome, notes=(*notes, *outcome.notes), is_error=failed), tuple(images)
