"""The parts that a session's current settings call for, put together."""

import contextlib
from collections.abc import Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING

from agent_box.policies.policy import Policy
from agent_box.policies.ports import host_ports
from agent_box.runner.agent.calls import RunCall
from agent_box.runner.agent.loop import run_turn
from agent_box.runner.agent.prompt.attachments import add_prompt
from agent_box.runner.agent.prompt.briefing import Briefing
from agent_box.runner.agent.prompt.system import outside_prompt, system_prompt
from agent_box.runner.agent.steps import Steps
from agent_box.runner.api.invocation import Invocation
from agent_box.runner.api.live import live_calls
from agent_box.runner.api.resolve import ResolvedSettings
from agent_box.runner.api.surroundings import surroundings
from agent_box.runner.config.output_schema.schema import Schema
from agent_box.runner.enforcement.newly_guarded import settle_newly_guarded
from agent_box.runner.environment.environment import Environment, Loss
from agent_box.runner.log import events as ev
from agent_box.runner.log.context import tell
from agent_box.runner.log.repair import answer_open_calls
from agent_box.runner.log.undelivered import undelivered
from agent_box.runner.sync import intake
from agent_box.runner.sync.shared_start import SharedStart
from agent_box.runner.tools.reading import READING_TOOLS
from agent_box.runner.util.aio import in_background
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import name_list
from agent_box.sandbox.errors import GuestError, SandboxError

if TYPE_CHECKING:
    from agent_box.runner.enforcement.gate import Gate
    from agent_box.runner.tools.mcp.tools import Servers
    from agent_box.runner.tools.registry import Registry

_REBUILT = (
    "The sandbox was rebuilt from checkpoints. The repository's files are as they were, but ignored files, "
    "your commits, the home folder and /outputs may be gone, and so are your processes and all in /tmp."
)
_RESTARTED = "The sandbox is being restarted under a changed policy. Background processes and /tmp are gone."
_SERVERS_SAY = "What the MCP servers say about using their tools"
_RESUMED = "The sandbox was restarted since your last step, so your jobs, other processes and all in /tmp are gone."


class Runtime:
    """A container, a model and tools under one set of settings. `successor` gives the runtime for the next set."""

    def __init__(
        self,
        invocation: Invocation,
        resolved: ResolvedSettings,
        *,
        environment: Environment | None = None,
        servers: "Servers | None" = None,
        steps: Steps | None = None,
    ) -> None:
        """The optional parts are those taken over from the runtime before."""
        self.invocation = invocation
        self.resolved = resolved
        self.environment = environment or invocation.new_environment(resolved)
        self.steps = steps or invocation.new_steps(resolved)
        prompt = outside_prompt if resolved.has_outside_agent else system_prompt
        self.briefing = Briefing(invocation.log, resolved.sections, prompt)
        self._log = invocation.log
        self._servers = servers
        self._offers_servers = False
        self._news: list[str] = []  # for the model, once the step's results are in
        self._owes_word_of_restart = not environment and bool(self._log.position.step)
        self.enforce(resolved.policy)

    # These two bring in pydantic, so they are made when first needed: by then the container is on its way.

    @cached_property
    def tools(self) -> "Registry":
        """The tools that the model is offered."""
        from agent_box.runner.tools.delegate import Delegate
        from agent_box.runner.tools.install import Install
        from agent_box.runner.tools.registry import Registry, built_in

        ours = built_in(self.invocation.jobs, self.resolved.host_folder)
        if self.resolved.settings.engine != "kubernetes":  # which builds no images
            ours.append(Install(self.environment.add_packages))
        if not self.resolved.has_outside_agent:  # a subagent needs a model of ours
            ours.append(Delegate())
        return Registry([*ours, *self.invocation.callers_tools], self.resolved.policy)

    @cached_property
    def gate(self) -> "Gate":
        """The way to run calls and commands."""
        from agent_box.runner.enforcement.gate import Gate

        return Gate(
            log=self._log,
            environment=self.environment,
            tools=self.tools,
            approvals=self.invocation.approvals,
            calls=self.invocation.calls,
            network=self.invocation.network,
        )

    def enforce(self, policy: Policy) -> None:
        """Puts a policy in force, for the connections that are already open too."""
        self.invocation.approvals.enforce(policy)
        self.environment.cut_forbidden_connections()

    async def make_way_for(self, resolved: ResolvedSettings, *, as_resume: bool) -> None:
        """Closes the parts that don't fit other settings. Should the switch then fail, they start again when needed."""
        if as_resume:
            await self.close_container()
        elif not self._container_fits(resolved):
            with contextlib.suppress(SandboxError):
                await self.checkpoint_if_running()
            self._tell_if_rebuilt()
            await self.close_container()
        if resolved.models is not self.resolved.models:
            await self.resolved.models.aclose()

    def successor(self, resolved: ResolvedSettings, *, as_resume: bool) -> "Runtime":
        """Returns the runtime for other settings, which takes over the parts that `make_way_for` has left."""
        if as_resume:
            self.invocation.start_afresh(resolved.policy)
        same_container = not as_resume and self._container_fits(resolved)
        return Runtime(
            self.invocation,
            resolved,
            environment=self.environment if same_container else None,
            servers=self._servers if same_container else None,
            steps=self.steps if resolved.models is self.resolved.models else None,
        )

    async def prepare(self, start: SharedStart | None = None) -> None:
        """Leaves the container running, with the user's latest edits in it and no call unanswered.

        With `start`, a new session has the same files as the others that are given it.
        """
        if self.environment.filled and self.environment.owes_set_up:
            await self.checkpoint_if_running()
            await self.close_container()
        await self._prepare_files(start)
        if self.environment.start_commands.has_work:
            await self.gate.start_up()

    async def prepare_for_visit(self, *, with_services: bool) -> None:
        """Leaves the container running for a user who may have come to rescue files, so no volume is emptied."""
        self.environment.defers_set_up = True
        try:
            await self._prepare_files()
            await self.environment.recover()
        finally:
            self.environment.defers_set_up = False
        if with_services:
            await self.publish_ports()
            await self.gate.start_up(insist=False)

    async def publish_ports(self) -> None:
        """Opens the ports that the policy and the flags name. Raises `UsageError` if a flag's can't be had."""
        insisted = host_ports(map(str, self.resolved.settings.publish))
        await self.invocation.ports.follow(host_ports(self.resolved.policy.sandbox.ports) | insisted, insisted)

    async def _prepare_files(self, start: SharedStart | None = None) -> None:
        log = self._log
        environment = self.environment
        resolved = self.resolved
        await self.checkpoint_if_running()
        if not log.trees.opened:
            opening = (start or SharedStart()).open_workspace
            bases = resolved.settings.base or ()
            return await environment.start(partial(opening, log, resolved.source, resolved.loaded, bases))
        if environment.filled:
            found = await self._look()
        else:
            async with in_background(environment.launch()) as launching:
                found = await self._look()
                await launching
            was_cut_short = log.history.running or log.position.in_shell
            if not was_cut_short:  # or its own writes would pass for older ones
                with contextlib.suppress(SandboxError, GuestError):  # filling meets the same failure, and deals with it
                    await settle_newly_guarded(log, environment.mirror, resolved.policy, resolved.environment.set_up)
            if was_cut_short:  # the runner died during a call or a visit, whose work is in the volume
                self.invocation.calls.shell_has_closed = log.position.in_shell
                await environment.catch_up([], keep_changes=True)
                await self.gate.checkpoint(scan=True)
                if resolved.environment.set_up and resolved.policy.hides_anything:
                    await environment.launch()  # so that it is filled again, and set up if a new read rule needs that
        answer_open_calls(log)
        self._tell_if_rebuilt()
        self._name_hidden_work()
        await environment.catch_up(intake.take_in(log, found, resolved.policy))
        self._tell_if_rebuilt()

    async def start_servers(self) -> None:
        """Starts the policy's MCP servers, and offers their tools. Without any, it waits for nothing."""
        if not self.resolved.mcp or self._offers_servers:
            return
        from agent_box.runner.tools.mcp.tools import Servers

        approvals = self.invocation.approvals
        self._servers = self._servers or Servers(self.resolved.mcp, self.environment, self._log)
        await self._servers.start(approvals.policy, [tool.name for tool in self.invocation.callers_tools])
        self.enforce(self.resolved.policy.with_rules(self._servers.aliases))
        self.tools.add(self._servers.tools, approvals.policy)
        self._offers_servers = True

    async def converse(self, prompt: str | None, check: str | None, schema: Schema | None) -> ev.TurnFinished:
        """Briefs the model, gives it the prompt if there is one, and lets it work until it has answered."""
        await self.brief_for_turn(check, schema)
        if prompt is not None:
            self.add_prompt(prompt)
        if check and self._is_live():
            raise UsageError("--changes live lands each change before a check could judge it; use --changes apply.")
        with self.calls() as run_call:
            return await self.loop(run_call, briefed=True)

    async def brief_for_turn(self, check: str | None, schema: Schema | None = None) -> None:
        """Starts the MCP servers, and logs the header and the facts that a turn starts with."""
        resolved = self.resolved
        await self.start_servers()
        info = resolved.models.main.info
        facts = surroundings(resolved, check, schema)
        facts[_SERVERS_SAY] = self._servers.instructions if self._servers else ""
        self.briefing.start_turn(
            info,
            self.tools.specs(),
            self.invocation.approvals.policy.mode,
            resolved.source.branch(),
            {name: self._log.mask(fact) for name, fact in facts.items()},
        )
        if self._owes_word_of_restart:
            self._owes_word_of_restart = False
            tell(self._log, _RESUMED)

    def brief_for_step(self) -> None:
        """Logs what the model has yet to hear after a step: new facts and instructions, news, and queued messages."""
        self.briefing.before_step({"Ports": self.invocation.ports.summary()})
        if news := [*self.environment.start_commands.take_news(), *self._news]:
            tell(self._log, "\n".join(news))
            self._news.clear()
        while self.invocation.queued:
            add_prompt(self._log, self.invocation.queued.pop(0), (), steered=True)

    @contextlib.contextmanager
    def calls(self) -> Iterator[RunCall]:
        """Yields the way to run a turn's calls: through the gate, and in step with the working tree if that is live."""
        if not self._is_live():
            yield self.gate.call
            return
        with live_calls(self.invocation, self.resolved.source, self.environment, self.gate, self._news) as run_call:
            yield run_call

    def add_prompt(self, prompt: str) -> None:
        """Logs a message of the user's, with the attachments that wait for one."""
        add_prompt(self._log, prompt, self.invocation.attachments)
        self.invocation.attachments.clear()

    async def loop(self, run_call: RunCall, *, briefed: bool) -> ev.TurnFinished:
        """Runs the agent's loop on the history as it stands, within the budget, and ends with a checkpoint."""
        from agent_box.runner.agent.subagents import Subagents

        subagents = Subagents(self._log, self.steps, header=self._subagent_header, run_call=run_call, spent=self._spent)
        brief = self.brief_for_step if briefed else lambda: None
        end = await run_turn(
            self._log,
            self.steps,
            run_call=run_call,
            spent=self._spent,
            brief=brief,
            has_queued=lambda: briefed and bool(self.invocation.queued),
            run_subagent=subagents.run,
        )
        await self.gate.checkpoint(scan=True)  # a watch can miss a change
        return end

    async def compact(self) -> ev.TurnFinished:
        """Replaces the history by a summary now."""
        if self.environment.filled:
            await self.start_servers()  # or the header would lose their tools
        self.briefing.set_header(self.resolved.models.main.info, self.tools.specs())
        return await self.steps.compact(self._spent)

    async def policy_for_delivery(self) -> Policy:
        """Asks about kept changes that need a yes by now. Returns the policy, denying those that got none."""
        unapproved = self.invocation.unapproved
        await unapproved.ask(self.resolved.policy)
        return unapproved.withhold(self.resolved.policy)

    def renew_default_steps(self) -> None:
        """Counts steps anew unless a layer limits them. The default is for a runaway turn, not a long session."""
        if not any("steps" in layer.limits for layer in self.resolved.loaded.layers):
            self.invocation.budget.renew_steps()

    def tell_of_restart(self) -> None:
        """Tells the user and the model that a changed policy has ended the container."""
        self._log.emit(ev.Notice(_RESTARTED))
        tell(self._log, _RESTARTED)
        self._owes_word_of_restart = False

    async def checkpoint_if_running(self) -> None:
        """Logs what background processes have changed since the last turn."""
        await self.environment.ready()
        if self.environment.filled:
            await self.gate.checkpoint()

    async def catch_up_with(self, undone: ev.Undone) -> None:
        """Takes a running container back to where an undo has left the session."""
        if self.environment.filled:
            await self.environment.catch_up(undone.changes)
            self._tell_if_rebuilt()

    async def salvage(self) -> None:
        """Checkpoints what a live container holds, asking nobody, as when a turn was cut short."""
        if self.environment.filled and not self.environment.container.death:
            with contextlib.suppress(SandboxError, OSError):
                await self.gate.checkpoint(scan=True, may_ask=False)

    async def close_container(self) -> None:
        """Ends the container, and the MCP servers in it."""
        try:
            if self._servers:
                await self._servers.stop()  # first, so that they can end in good order
        finally:
            with contextlib.suppress(SandboxError):  # an engine that can't be reached has lost the container too
                await self.environment.close()

    async def aclose(self, *, keep_volumes: bool) -> None:
        """Closes everything, the invocation's parts included."""
        async with contextlib.aclosing(self.invocation), contextlib.aclosing(self.resolved.models):
            await self.close_container()
            if not keep_volumes:
                with contextlib.suppress(SandboxError):
                    await self.invocation.engine.remove(self._log.session)

    def _container_fits(self, resolved: ResolvedSettings) -> bool:
        return (resolved.environment, resolved.mcp) == (self.resolved.environment, self.resolved.mcp)

    def _is_live(self) -> bool:
        return self.resolved.settings.changes == "live" and self.resolved.policy.mode != "read-only"

    def _subagent_header(self) -> ev.HeaderSet:
        return self.briefing.subagent_header(self.tools.only(READING_TOOLS).specs())

    def _spent(self) -> ev.TurnFinished | None:
        return self.invocation.budget.spent(self.resolved.policy.limits)

    def _tell_if_rebuilt(self) -> None:
        """Tells the model now of lost volumes. Of lost processes it hears with its next result."""
        if self.environment.loss is Loss.VOLUMES:
            self.environment.take_loss()
            tell(self._log, _REBUILT)
            self._owes_word_of_restart = False

    def _name_hidden_work(self) -> None:
        """Names the agent's changes that are about to leave the sandbox, since a `read` rule now covers them."""
        log = self._log
        policy = self.resolved.policy
        pending = log.trees.pending() if policy.hides_anything else []
        hidden = {change.path for change in pending if policy.hides(change.path)}
        if not hidden:
            return
        denied = "A `read` rule now denies these, so the agent's"
        if dropped := hidden.intersection(undelivered(log.store, log.events())):
            log.emit(ev.Notice(f"{denied} unapplied changes were dropped: {name_list(sorted(dropped))}"))
        if committed := hidden - dropped:
            tips = name_list([f"{branch} is at {commit[:12]}" for branch, commit in log.position.branches.items()])
            text = f"{denied} changes to them leave the branch when it is next rebuilt ({tips})"
            log.emit(ev.Notice(f"{text}: {name_list(sorted(committed))}"))

    async def _look(self) -> intake.Found:
        return await intake.look(
            self._log, self.resolved.source, self.resolved.loaded, self.resolved.settings.base or ()
        )
