"""Sets up the new session in which a stored session, or a bundle, is replayed."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from agent_box.runner.api.open_log import new_log
from agent_box.runner.api.parts import Hooks, Parts
from agent_box.runner.api.recovery import finish_interrupted
from agent_box.runner.api.resolve import OUTSIDE_AGENT, ResolvedSettings, resolve_settings
from agent_box.runner.api.session import Session
from agent_box.runner.archive.bundle.reading import read_bundle
from agent_box.runner.config.audit_log import auditing_refusals
from agent_box.runner.config.settings import Settings
from agent_box.runner.log import events as ev
from agent_box.runner.log.stored import Stored, find
from agent_box.runner.log.turns import LoggedTurn
from agent_box.runner.model.supplied import NoModel, OutsideModel
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.workflows.replay import recording
from agent_box.runner.workflows.replay.answers import RecordedAnswers
from agent_box.runner.workflows.replay.player import Player
from agent_box.runner.workflows.replay.trust import vetted
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store, store_folder


def open_replay(
    name: str,
    settings: Settings,
    hooks: Hooks,
    *,
    strict: bool = False,
    live_from: int | None = None,
    parts: Parts | None = None,
) -> tuple[Session, Player]:
    """Opens a new session to replay a stored one, or a bundle. The caller closes it."""
    if settings.attach or settings.publish:
        raise UsageError(
            "A replay takes its messages from the recording, and opens no port; leave out --attach and --publish."
        )
    home = Home.find()
    finish_interrupted(home)
    with contextlib.ExitStack() as files, auditing_refusals(settings.repo):
        if os.path.isfile(name) or os.sep in name or "." in name:
            source = Source.locate(settings.repo or ".")
            store = store_folder(home.folder, source.folder).name
            contents = files.enter_context(Store(home.store(store)))
            events = _from_bundle(Path(name), contents, settings, source, home, hooks)
        else:
            stored = Stored.read(home, find(home, name))
            events = stored.events
            store = stored.started.store
            repo = Path(settings.repo or stored.repo)
            source = Source.locate(repo) if settings.repo or repo.is_dir() else Source(repo, None)
        turns = recording.recorded_turns(events)
        settings_of = _resolver(turns, replace(settings, changes="keep"), source, home, hooks, live_from)
        original = next(event.session for event in events if isinstance(event, ev.SessionStarted))
        log = files.enter_context(new_log(home, source.folder, store=store, replays=original))
        answers = RecordedAnswers()
        parts = replace(parts or Parts(), saves_rules=False)
        session = Session(home, log, settings_of(turns[0]), replace(hooks, approver=answers), files, parts=parts)
    player = Player(
        session=session,
        store=log.store,
        source=source,
        turns=turns,
        settings_of=settings_of,
        answers=answers,
        strict=strict,
        live_from=live_from,
    )
    return session, player


def _from_bundle(
    path: Path, store: Store, settings: Settings, source: Source, home: Home, hooks: Hooks
) -> list[ev.Event]:
    bundle = read_bundle(path, store)
    return vetted(bundle.events, path, bundle.digest, settings, source, home, hooks.confirm)


def _resolver(
    turns: list[LoggedTurn], settings: Settings, source: Source, home: Home, hooks: Hooks, live_from: int | None
) -> Callable[[LoggedTurn], ResolvedSettings]:
    """Resolves every recorded run's settings now, so that a mistake in the flags is found before anything starts."""
    if not turns:
        raise UsageError("That session never got as far as a turn, so there is nothing to replay.")
    live_run = None if live_from is None else _turn_of_step(turns, live_from).run
    resolved: dict[int, ResolvedSettings] = {}
    for turn in turns:
        if id(turn.run) not in resolved:
            stand_in = OutsideModel() if turn.run and turn.run.settings.get(OUTSIDE_AGENT) else NoModel()
            model = hooks.model if turn.run is live_run else stand_in
            resolved[id(turn.run)] = resolve_settings(
                settings, home, model=model, confirm=hooks.confirm, recorded=turn.run, replaying_in=source
            )
    return lambda turn: resolved[id(turn.run)]


def _turn_of_step(turns: list[LoggedTurn], number: int) -> LoggedTurn:
    """Returns the turn in which a live model takes over at that step."""
    steps = {item.step: turn for turn in turns for item in turn.items if item.step is not None}
    last = next((item for item in reversed(turns[-1].items) if item.step is not None), None)
    if last and number == max(steps) + 1 and not recording.is_answer(last):  # a fork of a turn that was cut short
        return turns[-1]
    if number not in steps:
        raise UsageError(f"There is no step {number}; give --live-from a number from 1 to {max(steps, default=1)}.")
    return steps[number]
