"""Opens a stored session for the commands that need its sandbox but no model: `shell`, `cp` and `apply --branch`."""

import sys
from dataclasses import replace
from pathlib import Path

from agent_box.policies.decision import MODES
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import flatten
from agent_box.runner.api.parts import Hooks
from agent_box.runner.api.resolve import resolve_settings
from agent_box.runner.api.session import Session
from agent_box.runner.config.organisation import organisations_max_mode
from agent_box.runner.config.settings import Settings
from agent_box.runner.log.policy import recorded_layers
from agent_box.runner.log.stored import Stored
from agent_box.runner.model.supplied import NoModel
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import emit


def resume_without_model(home: Home, session: str, hooks: Hooks, repo: Path | None = None) -> Session:
    """Resumes a session, and brings it down to a `max_mode` that was lowered since: these commands have no --mode."""
    settings = Settings(repo=repo)
    lowered = _within_max_mode(home, session, settings)
    opened = Session.resume(session, lowered, replace(hooks, model=NoModel()))
    if lowered != settings:
        now = opened.status()
        held = f"is now in {now.mode} mode, and approves {now.approve}"
        emit(f"note: Under the organisation's max_mode, this session {held}.", sys.stderr)
    return opened


def _within_max_mode(home: Home, session: str, settings: Settings) -> Settings:
    """Returns the settings with a lower mode, but only if the session would be refused as it is.

    The repo's policy may have become tighter than the ceiling, and a mode that we name would win over it.
    """
    ceiling = organisations_max_mode()
    if ceiling == "auto":
        return settings
    stored = Stored.read(home, session)
    if not (run := stored.last_run):
        return settings
    try:  # not by resuming it, which would put a refusal in the audit log
        as_it_is = replace(settings, repo=settings.repo or Path(run.repo))
        resolve_settings(as_it_is, home, model=NoModel(), recorded=run, past=lambda: stored.events)
    except PolicyError:
        recorded = flatten(recorded_layers(run))
        return replace(
            settings,
            mode=ceiling if MODES.index(recorded.mode or "ask") > MODES.index(ceiling) else None,
            approve="commands" if recorded.approve == "effects" else None,
        )
    return settings
