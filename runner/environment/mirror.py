"""Keeps one container's files and git in step with the log."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import chain

from agent_box.runner.environment import git, transfer
from agent_box.runner.log import events as ev
from agent_box.runner.log.ignoring import IgnoreRules, ignore_files
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.aio import in_background, uninterrupted
from agent_box.runner.workspace.guidance import ABOVE
from agent_box.runner.workspace.sandbox_git.gitfiles import GitFiles
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.tree import Change, Entry, Tree, reverse
from agent_box.sandbox.container import Container, Tracking
from agent_box.sandbox.errors import GuestError, SandboxError
from agent_box.sandbox.guest.ignore import Rules


class Mirror:
    """A container's workspace, as a copy of the checkpoints. It lasts as long as that container."""

    def __init__(self, container: Container, log: SessionLog, source: Source, guarded: Sequence[str]) -> None:
        """`guarded` has the patterns of paths whose changes are reported even where git ignores them."""
        self.container = container
        self._log = log
        self._quota = log.quota
        self._source = source
        self._guarded = guarded
        self._git = log.trees.git  # what its `.git` was made from
        self._above = log.trees.above  # that its `.git` holds
        self._guard = Rules({"": "\n".join(guarded)}, ignore_case=True)
        self._rules = log.trees.ignored  # that its guest tracks by
        self._forced = log.trees.forced
        self._restored: set[str] = set()  # of the log's outgrown files
        self.ignored: set[str] = set()  # its files that git ignores, but for dependency folders and set-up's products
        self._unsettled = transfer.Report()
        self._early: Tree = {}  # the files that were sent before the tree was known

    @property
    def has_old_git(self) -> bool:
        """Whether the log has since named another `.git`, or other guidance to keep in it."""
        return (self._git, self._above) != (self._log.trees.git, self._log.trees.above)

    @property
    def has_old_rules(self) -> bool:
        """Whether the log has since changed which files belong in a checkpoint. The next `fetch` follows it."""
        trees = self._log.trees
        return not self.container.options.read_only and (self._rules, self._forced) != (trees.ignored, trees.forced)

    def is_guarded(self, path: str) -> bool:
        """Whether changes to a path are reported even if git ignores it."""
        return self._guard.covers(path)

    async def put_early(self, files: Sequence[tuple[str, Entry, bytes]]) -> None:
        """Puts files in an empty workspace, ahead of `put_all`."""
        await self.container.put(((path, entry.kind, (content,)) for path, entry, content in files), unused=True)
        self._early |= {path: entry for path, entry, _ in files}

    async def put_all(self, tree: Mapping[str, Entry]) -> None:
        """Fills an empty workspace with `tree`, and makes its `.git`."""
        async with in_background(self._gather_git()) as history:
            early = self._early
            self._early = {}
            await self._track(None if early else {}, self._rules_of(tree))
            strays = ((path, "deleted", ()) for path in early.keys() - tree.keys())
            rest = {path: entry for path, entry in tree.items() if early.get(path) != entry}
            await self.container.put(chain(strays, transfer.tree_files(self._log.store, rest)), unused=True)
            await self._seed_git(await history, used=False)

    async def track_base(self) -> None:
        """Gives the rules to a guest that has taken its index from a base."""
        await self._track(None, self._rules_of(self._log.trees.shared))

    async def note_git(self) -> None:
        """Takes note of a `.git` that was made from a base's, as the log describes it."""
        self._git = self._logged_git()
        await self._place_guidance()
        await self._log_head()

    async def reconcile(self, *, keep_changes: bool) -> None:
        """Makes a workspace that an earlier container left match the log.

        With `keep_changes`, what differs stays, and `fetch` reports it.
        """
        filled = self.container.hello.filled
        await self._track(self._log.trees.current, self._log.trees.ignored, inherits_work=keep_changes)
        if not (keep_changes and filled):
            await self._revert(lambda change: True)
            await self._restore_head()
        self._git = self._logged_git()
        if filled != git.fingerprint(self._git):
            await self._seed_git(await self._gather_git(), used=bool(filled))
        else:
            await self._place_guidance()

    async def update(self, changes: Sequence[Change]) -> None:
        """Takes in what was logged without the container: `changes`, and any new ignore rules, `.git` or HEAD."""
        await self.place([*changes, *self._outgrown(self._log.trees.outgrown - self._restored)])
        if self.has_old_rules:
            old = self._rules
            await self._revert(lambda change: not change.before and old.covers(change.path))
        if self._git != self._log.trees.git:
            await self._seed_git(await self._gather_git(), used=True)
        elif self.has_old_git:
            await self._place_guidance()
        await self._restore_head()

    async def note_set_up(self, tree: Mapping[str, Entry], *, tracked: bool) -> None:
        """Takes the ignored files that are here now for set-up's products.

        Unless this container has `tracked` set-up, it is first told that the workspace holds `tree`.
        """
        if not tracked:
            await self._track(tree, self._rules_of(self._log.trees.shared))
            await transfer.receive(self.container, self._log, tree, transfer.Report(), scan=True)
        await self.container.note_products()

    async def fetch(self, *, scan: bool, after_command: bool = False) -> transfer.Report:
        """Returns all that differs from the last checkpoint. The caller logs each change, or undoes it with `place`.

        A change stays in the report until `take_unsettled`, so a turn that is cancelled in between loses none.
        """
        if not self.container.options.read_only:
            tree = self._log.trees.current
            try:
                if self.has_old_rules:
                    await self._track(None, self._log.trees.ignored)
                await transfer.receive(
                    self.container, self._log, tree, self._unsettled, scan=scan, after_command=after_command
                )
            except GuestError as error:
                raise workspace_error("be read", error) from None
            self.ignored -= self._unsettled.unseen
            self.ignored |= self._unsettled.ignored
            self._restored.difference_update(self._unsettled.oversize)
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
        self._quota.release(change.path for change in changes)

    async def _track(
        self, files: Mapping[str, Entry] | None, rules: IgnoreRules, *, inherits_work: bool = False
    ) -> None:
        """Tells the guest which files belong in a checkpoint and, with `files`, what to compare them with."""
        forced = self._log.trees.forced
        tracking = Tracking(
            rules.texts, rules.ignore_case, self._guarded, transfer.LIMITS, sorted(forced), inherits_work
        )
        await self.container.track(tracking, files)
        self._rules = rules
        self._forced = forced

    def _rules_of(self, tree: Mapping[str, Entry]) -> IgnoreRules:
        return replace(self._log.trees.ignored, files=ignore_files(tree))

    async def _revert(self, is_unwanted: Callable[[Change], bool]) -> None:
        """Takes back changes that no checkpoint holds. The rest stay in the report, for the next checkpoint.

        So do the agent's files that were ignored until the user changed the rules, and those that the cap held back.
        """
        trees = self._log.trees
        held = self._quota.held
        report = await self.fetch(scan=True)

        def is_work(change: Change) -> bool:
            if change.path in held:
                return True
            if change.before or change.path in trees.removed or self.is_guarded(change.path):
                return False
            return trees.ignored_at_work.covers(change.path)

        unwanted = {change.path: change for change in report.changes if is_unwanted(change) and not is_work(change)}
        removed = [Change(path, None, None) for path in trees.removed & report.ignored]
        outgrown = self._outgrown(trees.outgrown & set(report.oversize))
        self._unsettled = transfer.Report(
            changes=[change for change in report.changes if change.path not in unwanted],
            oversize=sorted(held.intersection(report.oversize) - trees.outgrown),
        )
        await self.place([*reverse(unwanted.values()), *removed, *outgrown])

    def _outgrown(self, paths: Set[str]) -> list[Change]:
        """Returns the changes that put these files back to their last checkpoint."""
        self._restored |= paths
        return [Change(path, None, self._log.trees.current.get(path)) for path in sorted(paths)]

    def _logged_git(self) -> ev.GitSet:
        assert self._log.trees.git, "the workspace is opened before a container is filled"
        return self._log.trees.git

    async def _gather_git(self) -> GitFiles:
        return await git.gather(self._logged_git(), self._source, self._log.store)

    async def _seed_git(self, files: GitFiles, *, used: bool) -> None:
        self._git = self._logged_git()
        position = self._log.position
        if (
            position.agent_has_moved
            and position.head
            and not (position.head.branch or self._git.seed.get("keeps_head"))
        ):
            await git.keep_on_branch(self.container, position.head.commit)
        kept_head = await git.seed(self.container, self._git, files, used=used)
        await self._place_guidance()
        if not kept_head:
            await self._log_head()

    async def _log_head(self) -> None:
        """Logs that HEAD is now the user's."""
        head = await self.container.head()
        original = self._logged_git().seed.get("original") or ""
        self._log.emit(ev.HeadMoved("user", head.branch, head.commit, original=original))

    async def _place_guidance(self) -> None:
        """Puts the instructions and skills from above the workspace where the model can read them."""
        self._above = self._log.trees.above
        if self._above.prefix:
            files = [replace(change, path=f"{ABOVE}/{change.path}") for change in self._above.files]
            changes = [Change(ABOVE, None, None), *files]
            await self.container.put(transfer.changed_files(self._log.store, changes), tracked=False)

    async def _restore_head(self) -> None:
        logged = self._log.position.head
        actual = await self.container.head()
        if logged and logged.commit and (logged.branch, logged.commit) != (actual.branch, actual.commit):
            await git.move_head(self.container, logged)


def workspace_error(what: str, error: GuestError) -> SandboxError:
    """Words the guest's refusal as the reason why the workspace could not `what`."""
    fix = "free some space on the engine's disk" if error.code in ("ENOSPC", "EDQUOT") else "try `agent-box doctor`"
    return SandboxError(f"The sandbox's workspace could not {what} ({error}); {fix}.")
