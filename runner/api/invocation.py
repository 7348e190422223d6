"""The state that lasts from a session's opening to its closing, whatever its settings become."""

from collections.abc import Sequence
from functools import partial

from agent_box.policies.policy import Policy
from agent_box.runner.agent.budget import Budget
from agent_box.runner.agent.steps import Steps
from agent_box.runner.api.parts import Hooks, Parts
from agent_box.runner.api.resolve import ResolvedSettings
from agent_box.runner.config.saved import save_rules
from agent_box.runner.enforcement.approvals import Approvals
from agent_box.runner.enforcement.approver import Question
from agent_box.runner.enforcement.call import CallTracker
from agent_box.runner.enforcement.network import judge_for_calls, judge_for_set_up
from agent_box.runner.enforcement.unapproved import Unapproved
from agent_box.runner.environment.bases.sharing import Bases
from agent_box.runner.environment.engines import open_engine
from agent_box.runner.environment.environment import Environment, Oversight
from agent_box.runner.environment.ports import Ports
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.tools.jobs import Jobs
from agent_box.runner.util.home import Home


class Invocation:
    """The log, the engine, the budget, the user's answers and the caller's parts. A switch replaces none of them."""

    def __init__(self, home: Home, log: SessionLog, first: ResolvedSettings, hooks: Hooks, parts: Parts) -> None:
        self.home = home
        self.log = log
        self.engine = parts.engine or open_engine(first.settings.engine, home, first.loaded.config)
        self.budget = Budget(log, parts.shared_budget)
        self.callers_tools = hooks.tools
        self.unapproved = Unapproved(log, hooks.approver)
        self.ports = Ports(log)
        self._bases = Bases(home, self.engine, log, lambda: self.approvals.policy.sandbox)
        self.attachments = list(first.attachments)  # for the next message of the user's
        self.queued: list[str] = []  # the user's messages for the next request
        self.data: str | None = None  # the JSON of this turn's reply, once that has fitted a schema
        self._hooks = hooks
        self._save_rules = partial(save_rules, home, first.source) if parts.saves_rules else _forget
        self._wrap_model = parts.wrap_model
        self.start_afresh(first.policy)

    def start_afresh(self, policy: Policy) -> None:
        """Starts with no jobs and no answers of the user's. A replay does so again where its recording was resumed."""
        self.approvals = Approvals(self.log, policy, self._hooks.approver, self._save_rules)
        self.calls = CallTracker()
        self.network = judge_for_calls(self.log, self.approvals, self.calls)
        self.jobs = Jobs(self.log)

    def new_environment(self, resolved: ResolvedSettings) -> Environment:
        """Makes the environment that the settings describe. It starts nothing."""
        set_up = Question("setup", "\n".join(resolved.policy.sandbox.setup), "a change to sandbox.setup")
        oversight = Oversight(
            judge=self.network,
            set_up_judge=lambda: judge_for_set_up(self.log, self.approvals.policy),
            running_call=lambda: self.calls.current.id,
            may_empty=lambda: self.approvals.consents(set_up),
        )
        return Environment(
            self.engine, self.log, resolved.source, resolved.environment, oversight, self.ports, self._bases
        )

    def new_steps(self, resolved: ResolvedSettings) -> Steps:
        """Makes what asks the settings' models."""
        main = resolved.models.main
        summariser = resolved.models.summariser
        if self._wrap_model:
            main = self._wrap_model(main)
            summariser = summariser and self._wrap_model(summariser)
        return Steps(self.log, main, summariser, resolved.settings.max_retries)

    async def aclose(self) -> None:
        """Closes the ports, the caller's model and the engine. After a completed turn, it first finishes any base."""
        try:
            await self.ports.aclose()
            await self._bases.aclose(wait=self.log.position.turn_completed)
            if self._hooks.model:
                await self._hooks.model.aclose()
        finally:
            await self.engine.aclose()


def _forget(rules: Sequence[str]) -> None:
    """Stands in for saving rules."""
