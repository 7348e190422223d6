"""A session's state at a glance."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from agent_box.policies.decision import Approve, Mode
from agent_box.runner.log.events import Tokens


@dataclass(frozen=True, kw_only=True)
class SessionStatus:
    """Where a session stands at one moment. It is cheap to get, also during a turn."""

    session: str
    repo: Path
    mode: Mode
    approve: Approve
    modes: tuple[Mode, ...]  # those that the organisation lets a user choose
    ways_to_approve: tuple[Approve, ...]  # likewise
    changes: str  # where they go, as `--changes` names it
    model: str | None  # PROVIDER/NAME; None where none is needed, as in a replay
    ports: Mapping[int, str]  # the address of each published one
    services: tuple[str, ...]
    busy: bool  # whether a turn, an undo or a switch is under way
    step: int  # the number of the latest step; 0 before the first
    context_tokens: int  # the size of the next request
    context_window: int
    usage: Tokens  # since the session was opened
    cost_usd: float | None  # likewise; None without a known price
