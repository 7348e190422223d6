"""Describes the user's git repo for the sandbox, and logs that when it has changed."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from agent_box.policies.policy import Policy
from agent_box.runner.log import events as ev
from agent_box.runner.log.context import tell
from agent_box.runner.log.position import NO_SIDE_WORK, Position
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.sandbox_git.gitseed import GitSeed, describe
from agent_box.runner.workspace.sandbox_git.hidden_content import Hiding
from agent_box.runner.workspace.sandbox_git.progress import decode
from agent_box.runner.workspace.sandbox_git.redact import redact
from agent_box.runner.workspace.sandbox_git.refs import resolve
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store


def look(log: SessionLog, source: Source, policy: Policy, bases: Sequence[str]) -> GitSeed:
    """Reads the repo, and logs nothing. It blocks, so it runs in a thread."""
    # A base that the user has deleted since must not stop the session.
    earlier = GitSeed(**log.trees.git.seed).refs.bases if bases and log.trees.git else {}
    gone = {base: earlier[base] for base in bases if base in earlier and not resolve(source.folder, base)}
    seed = describe(source, bases=[base for base in bases if base not in gone])
    seed = replace(seed, refs=replace(seed.refs, bases=seed.refs.bases | gone))
    return redact(seed, source.folder, hiding_of(policy, log.store)) if policy.hides_anything else seed


def hiding_of(policy: Policy, store: Store) -> Hiding:
    """Returns what a policy hides from git."""
    return Hiding(policy.hides, policy.sandbox.hidden, store)


def take_in(log: SessionLog, seed: GitSeed, policy: Policy) -> None:
    """Logs what was found, if the sandbox's git must follow it, and says what it will lack."""
    hidden = policy.sandbox.hidden
    logged = log.trees.git
    old = GitSeed(**logged.seed) if logged else GitSeed()
    if logged and (not set(hidden) <= set(logged.hidden) or seed.object_format != old.object_format):
        # The agent's own commits and stashes may hold a file that is hidden now.
        seed = replace(seed, epoch=old.epoch + 1)
        cause = "the repo was replaced" if set(hidden) <= set(logged.hidden) else "a new read rule applies"
        gone = " Commits, branches and stashes made there are gone." if _may_have_git_work(log.position) else ""
        _say(log, f"The sandbox's git is made anew, since {cause}.{gone}")
    elif logged:
        seed = replace(seed, epoch=old.epoch, keeps_head=_keeps_head(log, seed, old))
        if hidden == logged.hidden and old in (seed, replace(seed, keeps_head=False)):
            return
        _tell_of_head(log, seed, old)
    log.emit(ev.GitSet(asdict(seed), hidden))
    known = set(_gaps(old))
    for gap in _gaps(seed):
        if gap not in known:
            _say(log, gap)
    for base, commit in seed.refs.commits_to_spell_out().items():
        if commit != old.refs.commits_to_spell_out().get(base):
            tell(log, f"In the sandbox, the base {base} is the commit {commit}.")


def _may_have_git_work(position: Position) -> bool:
    """Whether the agent has commits, branches or stashes. A turn that was cut short has not listed them."""
    moved = position.agent_has_moved or any(head.who == "agent" for head in position.past_heads)
    return moved or position.side_work != NO_SIDE_WORK or not position.turn_completed


def _keeps_head(log: SessionLog, seed: GitSeed, old: GitSeed) -> bool:
    """Whether HEAD stays where the agent has moved it.

    Beside a HEAD that stays, the user's commits look like changes to revert. So once the user's HEAD has moved too, it
    stays only for commits whose work the user does not have yet.
    """
    head, start = log.position.head, log.position.users_head
    if not (head and start and log.position.agent_has_moved):
        return False
    if not seed.head or (seed.branch or "", seed.head) == (start.branch, start.commit):
        return True
    return head.commit not in (start.commit, *old.tips()) and bool(log.trees.pending())


def _tell_of_head(log: SessionLog, seed: GitSeed, old: GitSeed) -> None:
    """Tells the model what becomes of a HEAD that it has moved."""
    head, start = log.position.head, log.position.users_head
    if not (head and start and seed.head and log.position.agent_has_moved):
        return
    if not seed.keeps_head:
        place = f"the branch {seed.branch}" if seed.branch else "no branch"
        tell(
            log,
            f"Your HEAD has followed the user's to the commit {seed.head}, on {place}. Your changes to files stay. "
            f"Your former HEAD, the commit {head.commit}, is still on a branch.",
        )
    elif seed.head not in (old.head, start.commit):
        tell(
            log,
            f"The user's HEAD is now the commit {seed.head}, which git here calls USER_HEAD. Yours stays where you "
            "left it, so `git status` shows what the user has committed as uncommitted changes; "
            f"`git diff {start.commit} USER_HEAD` lists them. Don't stash, revert or clean them away: that would undo "
            "the user's commits.",
        )


def _gaps(seed: GitSeed, folder: str = "") -> Iterator[str]:
    """Yields a sentence for each way in which the sandbox's git differs from the user's."""
    history = f"The git history of {name_list([folder])}" if folder else "The git history"
    if seed.original and not seed.head:
        yield f"{history} can't be searched for files that a read rule denies, so the sandbox has one synthetic commit."
    elif seed.original:
        yield (
            f"{history} holds files that a read rule denies, so the sandbox has its recent commits without them, "
            "under other ids."
        )
    if seed.refs.bases and not seed.head:
        yield (
            "HEAD has no commit, or a partial clone lacks some of its files, so the sandbox has one synthetic commit. "
            f"--base can't bring these: {name_list(list(seed.refs.bases))}"
        )
    if seed.copies:
        names = name_list([folder + decode(path) for path in seed.copies])
        yield (
            "These have the content of a file that a read rule denies. "
            f"They can be read in the sandbox and in its git, unless a rule denies them too: {names}"
        )
    if seed.left_out:
        names = name_list([folder + decode(path) for path in seed.left_out])
        yield (
            "What the index holds for these is the content of a file that a read rule denies, so git in the sandbox "
            f"lacks it. What is on disk can be read there, unless a rule denies them too: {names}"
        )
    if seed.refs.too_far:
        names = name_list([folder + name for name in seed.refs.too_far])
        yield f"Left out of the sandbox's git, as too far from HEAD for the size cap; --base brings one anyway: {names}"
    for path, inner in seed.submodules.items():
        if inner:
            yield from _gaps(inner, f"{folder}{decode(path)}/")


def _say(log: SessionLog, text: str) -> None:
    log.emit(ev.Notice(text))
    tell(log, text)
