"""What `rm` and `prune` do and say."""

import asyncio
import contextlib
import sys
from collections.abc import Sequence

from rich.filesize import decimal

from agent_box.runner.archive.collect import collect, store_of
from agent_box.runner.archive.expiry import VOLUME_DAYS
from agent_box.runner.archive.pruning import Freed, Old, Pruning, old_sessions, parse_age
from agent_box.runner.archive.removal import remove_session, unapplied
from agent_box.runner.environment.bases.clearing import clear_bases
from agent_box.runner.environment.engines import AllEngines
from agent_box.runner.log.stored import InUse, find, writing
from agent_box.runner.ui.yes_no import can_ask, says_yes
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import emit
from agent_box.sandbox.errors import SandboxError


def remove(names: Sequence[str]) -> None:
    """Removes sessions. A wrong name removes nothing; a session in use is refused, once the others have gone."""
    home = Home.find()
    asyncio.run(_remove(home, list(dict.fromkeys(find(home, name) for name in names))))


def prune(older_than: str, *, dry_run: bool, yes: bool) -> None:
    """Removes old sessions and unused volumes, asking first about changes that were never applied."""
    home = Home.find()
    seconds = parse_age(older_than)
    old = old_sessions(home, seconds)
    asyncio.run(_prune(home, [each for each in old if yes or _may_go(each, dry_run)], seconds, dry_run))


async def _remove(home: Home, sessions: Sequence[str]) -> None:
    stores = set()
    refusals = []
    failure = None
    async with contextlib.aclosing(AllEngines(home)) as engine:
        for session in sessions:
            try:
                with writing(home, session):
                    store = store_of(home, session)
                    lost = unapplied(home, session)
                    failure = await remove_session(home, engine, session) or failure
            except InUse as refusal:
                refusals.append(str(refusal))
                continue
            stores.add(store)
            emit(f"Removed session {session}.", sys.stdout)
            if lost:
                _note(f"That dropped {lost}.")
        with contextlib.suppress(SandboxError):  # `prune` tries again
            await clear_bases(home, engine)
    for note in collect(home, None if None in stores else stores).notes:
        _note(note)
    if refusals:
        raise InUse(" ".join(refusals))
    _raise_if(failure)


def _may_go(old: Old, dry_run: bool) -> bool:
    if not old.loses:
        return True
    if dry_run or not can_ask():
        kept = "Would keep" if dry_run else "Kept"
        emit(f"{kept} session {old.session}, since removing it drops {old.loses}. --yes removes it too.", sys.stdout)
        return False
    return says_yes(f"Removing session {old.session} drops {old.loses}.\nRemove it?")


async def _prune(home: Home, old: list[Old], seconds: float, dry_run: bool) -> None:
    freed = []
    losses = {each.session: each.loses for each in old}
    async with contextlib.aclosing(AllEngines(home)) as engine:
        pruning = Pruning(home, engine, seconds, dry_run, _note)
        async for each in pruning.run(old):
            freed.append(each)
            lost = f", with {losses[each.session]}" if each.what == "session" and losses[each.session] else ""
            emit(f"{'Would remove' if dry_run else 'Removed'} {_describe(each)}{lost}.", sys.stdout)
    emit(_total(freed, dry_run) if freed else "Nothing to remove.", sys.stdout)
    _raise_if(pruning.failure)


def _describe(freed: Freed) -> str:
    match freed.what:
        case "session":
            return f"session {freed.session} (log {_size(freed.disk)}, volumes {_size(freed.volumes)})"
        case "expired":
            return f"the volumes of {freed.session}, unused for {VOLUME_DAYS} days ({_size(freed.volumes)})"
        case "stray":
            return f"the volumes of {freed.session}, which is no session ({_size(freed.volumes)})"
        case "base":
            return f"a base that no session needs ({_size(freed.volumes)})"
        case "setups":
            return f"cached set-up ({_size(freed.disk)})"
        case "stores":
            return f"stored files that no session needs ({_size(freed.disk)})"


def _total(freed: Sequence[Freed], dry_run: bool) -> str:
    logs = sum(each.disk for each in freed if each.what == "session")
    stores = sum(each.disk for each in freed) - logs
    volumes = sum(each.volumes or 0 for each in freed)
    more = " or more" if any(each.volumes is None for each in freed) else ""
    return (
        f"{'Would free' if dry_run else 'Freed'} {_size(logs + stores + volumes)}{more}: "
        f"logs {_size(logs)}, stores {_size(stores)}, volumes {_size(volumes)}{more}."
    )


def _size(size: int | None) -> str:
    return "size unknown" if size is None else decimal(size)


def _raise_if(failure: SandboxError | None) -> None:
    if failure:
        raise SandboxError(f"{failure} Then `agent-box prune` removes any volumes that were left.")


def _note(text: str) -> None:
    emit(f"note: {text}", sys.stderr)
