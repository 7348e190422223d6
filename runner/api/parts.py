"""The parts that are passed to a session when it is opened."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from agent_box.runner.agent.budget import SharedBudget
from agent_box.runner.enforcement.approver import Approver
from agent_box.runner.log.session_log import Subscriber
from agent_box.runner.model.types import Model
from agent_box.sandbox.engine import Engine

if TYPE_CHECKING:
    from agent_box.runner.tools.definition import Tool


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """The model, approver, tools and subscribers that a caller can supply to a session."""

    model: Model | None = None
    approver: Approver | None = None
    subscribers: Sequence[Subscriber] = ()
    confirm: Callable[[str], bool] | None = None  # asked whether to trust a repo's policy
    tools: Sequence["Tool[Any]"] = ()


@dataclass(frozen=True, kw_only=True)
class Parts:
    """The further parts that our own workflows and tests can supply. Unlike `Hooks`, this is not public."""

    engine: Engine | None = None  # by default, the one that the settings name. The session closes it
    wrap_model: Callable[[Model], Model] | None = None  # applied to each model that the session asks
    shared_budget: SharedBudget | None = None  # binds the session besides its own limits
    saves_rules: bool = True  # whether an "always" answer is kept for later sessions
