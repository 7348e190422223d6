"""Where a session stands, derived from the log."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from agent_box.policies.decision import Grant
from agent_box.runner.log import events as ev

NO_SIDE_WORK = ev.SideWorkSet((), 0)


@dataclass(frozen=True)
class Position:
    """How far a session has come: its counters, its latest settings, and the state of its turn and of git."""

    step: int = 0  # the highest so far. Numbers are never used twice, since managed files are named by them
    jobs: int = 0
    finished_jobs: Mapping[int, ev.JobFinished] = field(default_factory=dict)
    packages: tuple[tuple[str, ...], ...] = ()  # those that each `install` has added
    commands: int = 0  # checks, and tasks' commands
    run: ev.RunStarted | None = None
    grants: tuple[Grant, ...] = ()  # by the user's answers for the session
    turn_completed: bool = True
    in_task: bool = False  # whether a task file was started and did not complete
    command: ev.CommandStarted | None = None  # the check or task's command that is running
    in_shell: bool = False  # whether the user's shell may have made changes that no checkpoint has
    head: ev.HeadMoved | None = None  # of the sandbox's git
    users_head: ev.HeadMoved | None = None  # where that last followed the user's, so where the agent's commits start
    past_heads: tuple[ev.HeadMoved, ...] = ()  # each earlier `users_head`, and where HEAD was when it followed the next
    side_work: ev.SideWorkSet = NO_SIDE_WORK
    branches: Mapping[str, str] = field(default_factory=dict)  # the commit at which the session left each

    @property
    def agent_has_moved(self) -> bool:
        """Whether the agent has left HEAD anywhere but where the user's was."""
        head, start = self.head, self.users_head
        return bool(head and start and (head.branch, head.commit) != (start.branch, start.commit))

    @property
    def users_commit(self) -> str:
        """The commit of `users_head`, by its id in the user's repo. A log can hold any text here."""
        return (self.users_head.original or self.users_head.commit) if self.users_head else ""

    def after(self, event: ev.Event) -> "Position":
        """Returns the position one event later."""
        match event:
            case ev.RunStarted():
                return replace(self, run=event, grants=() if event.settings.get(ev.ENDS_GRANTS) else self.grants)
            case ev.Decided() if event.granted:
                return replace(self, grants=(*self.grants, event.granted))
            case ev.TurnStarted():
                return replace(self, in_task=event.task, command=None)
            case ev.TurnFinished():
                completed = event.status == "completed"
                return replace(self, turn_completed=completed, in_task=self.in_task and not completed, command=None)
            case ev.StepStarted():
                return replace(self, step=event.step, turn_completed=False)
            case ev.CommandStarted():
                return replace(self, commands=self.commands + 1, command=event)
            case ev.CommandFinished():
                return replace(self, command=None)
            case ev.JobStarted():
                return replace(self, jobs=event.job)
            case ev.JobFinished():
                return replace(self, finished_jobs={**self.finished_jobs, event.job: event})
            case ev.Visited(how="shell"):
                return replace(self, in_shell=True)
            case ev.ShellsClosed() | ev.Undone():
                return replace(self, in_shell=False)
            case ev.PackagesAdded():
                return replace(self, packages=(*self.packages, event.packages))
            case ev.HeadMoved(who="user"):
                left = [head for head in (self.users_head, self.head) if head]
                return replace(self, head=event, users_head=event, past_heads=(*self.past_heads, *left))
            case ev.HeadMoved():
                return replace(self, head=event)
            case ev.SideWorkSet():
                return replace(self, side_work=event)
            case ev.Branched():
                return replace(self, branches={**self.branches, event.branch: event.commit})
            case ev.Forked():  # which has neither its origin's branches, nor its volumes, nor its answers
                return replace(self, branches={}, grants=(), side_work=NO_SIDE_WORK, in_shell=False)
        return self
