"""Sets up the new session in which a stored session, or a bundle, is replayed."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from agent_box.runner.api.open_log import new_log
from agent_box.runner.api.resolve import ResolvedSettings, resolve_settings
from agent_box.runner.api.session import Hooks, Session
from agent_box.runner.config.settings import Settings
from agent_box.runner.log import events as ev
from agent_box.runner.log.stored import Stored, find
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.workflows.replay import recording
from agent_box.runner.workflows.replay.model import ReplayModel
from agent_box.runner.workflows.replay.player import Player
from agent_box.runner.workflows.replay.trust import vetted
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store, store_folder


def open_replay(
    name: str, settings: Settings, hooks: Hooks, *, strict: bool = False, live_from: int | None = None
) -> tuple[Session, Player]:
    home = Home.find()
    with contextlib.ExitStack() as files:
        if os.path.isfile(name) or os.sep in name or "." in name:
            source = Source.locate(settings.repo or ".")
            store = store_folder(home.folder, source.folder).name
            events = _from_bundle(
                Path(name), files.enter_context(Store(home.store(store))), settings, source, home, hooks
            )
        else:
            stored = Stored.read(home, find(home, name))
            events, store, repo = stored.events, stored.started.store, Path(settings.repo or stored.repo)
            source = Source.locate(repo) if settings.repo or repo.is_dir() else Source(repo, None)
        turns = recording.turns(events)
        plan_for = _planner(turns, replace(settings, changes="keep"), source, home, hooks, live_from)
        original = next(event.session for event in events if isinstance(event, ev.SessionStarted))
        log = files.enter_context(new_log(home, source.folder, store=store, replays=original))
        session = Session(home, log, plan_for(turns[0]), hooks, files)
    return session, Player(session, turns, plan_for, strict, live_from)


def _from_bundle(
    path: Path, store: Store, settings: Settings, source: Source, home: Home, hooks: Hooks
) -> list[ev.Event]:
    from agent_box.runner.archive.bundle.reading import read_bundle

    bundle = read_bundle(path, store)
    return vetted(bundle.events, path, bundle.digest, settings, source, home, hooks.confirm)


def _planner(
    turns: list[recording.Turn], settings: Settings, source: Source, home: Home, hooks: Hooks, live_from: int | None
) -> Callable[[recording.Turn], ResolvedSettings]:
    """Every run's plan is made now, so that a mistake in the flags is found before anything starts."""
    if not turns:
        raise UsageError("That session never got as far as a turn, so there is nothing to replay.")
    steps = {item.started.step: turn for turn in turns for item in turn.items if isinstance(item, recording.Step)}
    last = [item for item in turns[-1].items if isinstance(item, recording.Step)][-1:]
    if last and live_from == max(steps) + 1 and not last[0].answers:  # a fork of a turn that was cut short
        turns[-1].items.append(recording.Step(ev.StepStarted(live_from)))
        steps[live_from] = turns[-1]
    if live_from is not None and live_from not in steps:
        raise UsageError(f"There is no step {live_from}; give --live-from a number from 1 to {max(steps, default=1)}.")
    plans: dict[int, ResolvedSettings] = {}
    for turn in turns:
        if id(turn.run) not in plans:
            live = live_from is not None and steps[live_from].run is turn.run
            model = hooks.model if live else ReplayModel()
            resolved = resolve_settings(settings, home, model, hooks.confirm, turn.run, replaying_in=source)
            plans[id(turn.run)] = resolved if live else replace(resolved, stands_in=True)
    return lambda turn: plans[id(turn.run)]
