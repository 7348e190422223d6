"""Keeps one container's files and git in step with the log."""

from collections.abc import Mapping, Sequence

from agent_box.runner.environment import git, transfer
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.aio import in_background, uninterrupted
from agent_box.runner.workspace.gitseed import GitFiles
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.tree import Change, Entry, reverse
from agent_box.sandbox.container import Container, Tracking
from agent_box.sandbox.errors import GuestError, SandboxError


class Mirror:
    """A container's workspace, as a copy of the checkpoints. It lasts as long as that container."""

    def __init__(self, container: Container, log: SessionLog, source: Source, guarded: Sequence[str]) -> None:
        """`guarded` has the patterns of paths whose changes are reported even where git ignores them."""
        self.container = container
        self._log = log
        self._source = source
        self._guarded = guarded
        self._git = log.trees.git  # what its `.git` was made from
        self._ignore_event = log.trees.ignore_event  # the rules that its guest tracks by
        self._unsettled = transfer.Report()

    @property
    def has_old_git(self) -> bool:
        """Whether the log has since named another `.git`."""
        return self._git != self._log.trees.git

    async def put_all(self, tree: Mapping[str, Entry]) -> None:
        """Fills an empty workspace with `tree`, and makes its `.git`."""
        async with in_background(self._gather_git()) as history:
            await self.track({})
            await self.container.put(transfer.tree_files(self._log.store, tree))
            await self._seed_git(await history)

    async def reconcile(self, *, keep_changes: bool) -> None:
        """Makes a workspace that an earlier container left match the log.

        With `keep_changes`, what differs stays, and `fetch` reports it.
        """
        filled = self.container.hello.filled
        await self.track(self._log.trees.current)
        if not (keep_changes and filled):
            await self.fetch(scan=True)
            await self.place(reverse(self.take_unsettled().changes))
            await self._restore_head()
        self._git = self._logged_git()
        if filled != git.fingerprint(self._git):
            await self._seed_git(await self._gather_git())

    async def update(self, changes: Sequence[Change]) -> None:
        """Takes in what was logged without the container: `changes`, and any new ignore rules, `.git` or HEAD."""
        if self._ignore_event != self._log.trees.ignore_event:
            await self.track(None)
        await self.place(changes)
        if self.has_old_git:
            await self._seed_git(await self._gather_git())
        await self._restore_head()

    async def track(self, files: Mapping[str, Entry] | None) -> None:
        """Tells the guest which files belong in a checkpoint and, with `files`, what to compare them with."""
        trees = self._log.trees
        ignore_case = bool(trees.ignore_event and trees.ignore_event.ignore_case)
        await self.container.track(Tracking(trees.ignore_rules(), ignore_case, self._guarded, transfer.LIMITS), files)
        self._ignore_event = trees.ignore_event

    async def fetch(self, *, scan: bool, after_command: bool = False) -> transfer.Report:
        """Returns all that differs from the last checkpoint. The caller logs each change, or undoes it with `place`.

        A change stays in the report until `take_unsettled`, so a turn that is cancelled in between loses none.
        """
        if not self.container.options.read_only:
            tree = self._log.trees.current
            try:
                await transfer.receive(
                    self.container, self._log.store, tree, self._unsettled, scan=scan, after_command=after_command
                )
            except GuestError as error:
                raise workspace_error("be read", error) from None
        return self._unsettled

    def take_unsettled(self) -> transfer.Report:
        """Returns what was fetched, and starts a new report."""
        report = self._unsettled
        self._unsettled = transfer.Report()
        return report

    async def place(self, changes: Sequence[Change]) -> None:
        """Makes changes in the workspace. They are not reported back."""
        if not changes:
            return
        try:
            await uninterrupted(self.container.put(transfer.changed_files(self._log.store, changes)))
        except GuestError as error:
            raise workspace_error("be written", error) from None

    def _logged_git(self) -> ev.GitSet:
        assert self._log.trees.git, "the workspace is opened before a container is filled"
        return self._log.trees.git

    async def _gather_git(self) -> GitFiles:
        return await git.gather(self._logged_git(), self._source, self._log.store)

    async def _seed_git(self, files: GitFiles) -> None:
        self._git = self._logged_git()
        await git.seed(self.container, self._git, files)
        head = await self.container.head()
        self._log.emit(ev.HeadMoved("user", head.branch, head.commit))

    async def _restore_head(self) -> None:
        logged = self._log.position.head
        actual = await self.container.head()
        if logged and logged.commit and (logged.branch, logged.commit) != (actual.branch, actual.commit):
            await git.move_head(self.container, logged)


def workspace_error(what: str, error: GuestError) -> SandboxError:
    """Words the guest's refusal as the reason why the workspace could not `what`."""
    fix = "free some space on the engine's disk" if error.code in ("ENOSPC", "EDQUOT") else "try `agent-box doctor`"
    return SandboxError(f"The sandbox's workspace could not {what} ({error}); {fix}.")
