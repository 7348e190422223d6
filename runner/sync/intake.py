"""Carries changes from the working tree to the checkpoints: at the start, and again before every turn."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent_box.policies.policy import Policy
from agent_box.runner.config.beyond import hidden_in_repo
from agent_box.runner.config.policy import LoadedPolicy
from agent_box.runner.log import events as ev
from agent_box.runner.log.context import tell
from agent_box.runner.log.policy import ever_included
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.trees import CONFLICT_LABELS
from agent_box.runner.sync import git_intake
from agent_box.runner.util.aio import in_background, in_thread
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace import guidance
from agent_box.runner.workspace.disk import OPAQUE, Disk
from agent_box.runner.workspace.merge import give_way, merge_changes
from agent_box.runner.workspace.sandbox_git import gitseed
from agent_box.runner.workspace.source import OnRead, Snapshot, Source, snapshot
from agent_box.runner.workspace.tree import Change, Entry, Tree, advance, differences
from agent_box.runner.workspace.walk import Walk, include_rules

_NAMED_FILES = 30


@dataclass(frozen=True)
class Found:
    """What a look at the working tree found."""

    files: Snapshot
    git: gitseed.GitSeed
    above: guidance.Above
    private_edits: list[str]  # to files that the sandbox has, but that would not come in any more


async def look(
    log: SessionLog, source: Source, loaded: LoadedPolicy, bases: Sequence[str], on_read: OnRead | None = None
) -> Found:
    """Reads the working tree into the store, and logs nothing."""
    policy = loaded.policy
    async with in_background(in_thread(git_intake.look, log, source, policy, bases)) as git:
        files, private_edits = await in_thread(_read_files, log, source, policy, on_read)
        hidden = hidden_in_repo(loaded, source)
        above = await in_thread(guidance.read_above, source.folder, source.git_top, log.store, hidden)
        return Found(files, await git, above, private_edits)


def _read_files(
    log: SessionLog, source: Source, policy: Policy, on_read: OnRead | None = None
) -> tuple[Snapshot, list[str]]:
    """Takes a snapshot, and lists the user's edits that it leaves out.

    A shared file that would no longer come in, such as a `.env` that the agent made, counts as unchanged. One
    that came in by an `include` that is gone counts as deleted.
    """
    trees = log.trees
    hidden = policy.hides if policy.hides_anything else None
    was_ignored = trees.was_ignored if trees.opened else None
    files = snapshot(
        source,
        log.store,
        hidden=hidden,
        include=policy.sandbox.include,
        was_ignored=was_ignored,
        known=trees.shared,
        on_read=on_read,
    )
    missing = sorted(path for path in trees.shared.keys() - files.tree.keys() if not policy.hides(path))
    if not missing:
        return files, []
    disk = Disk(source.folder)
    private = {path: entry for path in missing if (entry := _entry(disk, path))}
    for include in ever_included(log.events()) if private else ():
        rules = include_rules(include, files.ignore_case)
        private = {path: entry for path, entry in private.items() if trees.is_agents(path) or not rules.covers(path)}
    edited = [path for path, entry in private.items() if entry != trees.shared[path]]
    return replace(files, tree=files.tree | {path: trees.shared[path] for path in private}), edited


def _entry(disk: Disk, path: str) -> Entry | None:
    try:
        return disk.entry(path)
    except PermissionError:
        return OPAQUE


def visible_paths(log: SessionLog, source: Source, policy: Policy) -> set[str]:
    """Returns the paths in the sandbox and those that would come in, without reading any file."""
    with contextlib.suppress(UsageError, OSError):  # the next turn will say what is wrong
        walk = Walk(source.folder, source.git_top, policy.hides)
        walk.run(avoid=log.store.folder)
        return {*walk.files, *log.trees.current}
    return set(log.trees.current)


def take_in(log: SessionLog, found: Found, policy: Policy) -> list[Change]:
    """Logs what was found. Returns how that changes the sandbox's files, if it has any yet."""
    trees = log.trees
    files = found.files
    changes: list[Change] = []
    if trees.opened:
        changes, news = _merge_edits(log, files.tree, policy)
        if news:
            tell(log, news)
        _name_what_stays_out(log, found)
    else:
        log.emit(ev.WorkspaceOpened(log.store.put_tree(files.tree)))
        if files.unmatched_includes:
            log.emit(ev.Notice(f"Nothing matches these in sandbox.include: {name_list(files.unmatched_includes)}"))
        if files.withheld:
            names = name_list(files.withheld)
            log.emit(ev.Notice(f"Kept out of the sandbox, as untracked files that look like secrets: {names}"))
    if marked := trees.unresolved():
        tell(log, _advice_on(marked))
    rules = ev.IgnoreRulesSet(log.store.put(json.dumps(files.ignore, sort_keys=True).encode()), files.ignore_case)
    if rules != trees.ignored.logged:
        log.emit(rules)
    _take_in_guidance(log, found)
    git_intake.take_in(log, found.git, policy)
    return changes


async def take_in_edits(log: SessionLog, source: Source, policy: Policy) -> tuple[list[Change], list[str]]:
    """Logs the user's edits in the middle of a step. Returns the sandbox's changes, and what the model is to hear."""
    files, _ = await in_thread(_read_files, log, source, policy)
    changes, news = _merge_edits(log, files.tree, policy)
    marked = {change.path for change in changes}.intersection(log.trees.unresolved())
    return changes, list(filter(None, [news, _advice_on(sorted(marked)) if marked else ""]))


def _advice_on(marked: list[str]) -> str:
    advice = "The user's changes conflict with yours in these files; resolve the conflict markers there"
    return f"{advice}: {name_list(marked, _NAMED_FILES)}"


def _take_in_guidance(log: SessionLog, found: Found) -> None:
    above = found.above
    event = ev.GuidanceAboveSet(above.prefix, tuple(differences({}, above.files)))
    if event != log.trees.above and (event.files or log.trees.above.files):
        log.emit(event)
    if left_out := [*found.files.guidance_left_out, *above.left_out]:
        limits = f"{guidance.MAX_FILES:,} files of {guidance.MAX_FILE_BYTES >> 20} MiB"
        why = f"as unreadable, like secrets, under a broken policy, or past the limit of {limits}"
        log.notify_once(f"Left out of the instructions and skills, {why}: {name_list(left_out)}")


def _name_what_stays_out(log: SessionLog, found: Found) -> None:
    remedy = "To let one in, track it or add it to sandbox.include."
    if found.private_edits:
        why = "as they are untracked, and ignored or like secrets"
        log.notify_once(
            f"Your edits to these stay out of the sandbox, {why}: {name_list(found.private_edits)}. {remedy}"
        )
    if once_ignored := [path for path in found.files.once_ignored if path not in log.trees.shared]:
        why = "as git ignored them earlier in this session"
        log.notify_once(f"Kept out of the sandbox, {why}: {name_list(once_ignored)}. {remedy}")


def _merge_edits(log: SessionLog, working_tree: Tree, policy: Policy) -> tuple[list[Change], str]:
    """Logs the edits. Returns how they change the sandbox's files, and what to tell the model."""
    trees = log.trees
    edits = differences(trees.shared, working_tree)
    result = dict(trees.without_by_products(change.path for change in edits))
    merged, conflicts = merge_changes(log.store, edits, result, CONFLICT_LABELS)
    # An edit of the very lines that a fork has taken back was made on the later work, and goes with it.
    later = trees.taken_back & set(conflicts)
    merged = [change for change in merged if change.path not in later]
    conflicts = [path for path in conflicts if path not in later]
    advance(result, merged)
    marked = sorted(set(conflicts).intersection(change.path for change in merged if change.before))
    overruled = sorted(set(conflicts).difference(marked))
    give_way(result, overruled, working_tree)
    if policy.hides_anything:
        result = {path: entry for path, entry in result.items() if not policy.hides(path)}
        overruled = [path for path in overruled if not policy.hides(path)]  # they only look deleted by the user
    changes = differences(trees.current, result)
    if edits or changes:
        step = log.position.step
        log.emit(ev.FilesChanged(step, "user", tuple(changes), shared=tuple(edits), conflicts=tuple(marked)))
    if overruled:
        log.emit(ev.Notice(f"These could not be merged, so your version replaced the agent's: {name_list(overruled)}"))
    return changes, _describe([change.path for change in changes if not policy.hides(change.path)], overruled)


def _describe(changed: list[str], overruled: list[str]) -> str:
    sentences = {
        "The user has changed these files, so read them again before you edit them": changed,
        "Their version replaced yours of these files, which could not be merged": overruled,
    }
    return "\n".join(f"{words}: {name_list(paths, _NAMED_FILES)}" for words, paths in sentences.items() if paths)
