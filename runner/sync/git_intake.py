"""Describes the user's git repo for the sandbox, and logs that when it has changed."""

from collections.abc import Sequence
from dataclasses import asdict

from agent_box.policies.policy import Policy
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.workspace import gitseed
from agent_box.runner.workspace.source import Source


def look(log: SessionLog, source: Source, policy: Policy, bases: Sequence[str]) -> gitseed.GitSeed:
    """Reads the repo, and logs nothing. It blocks, so it runs in a thread."""
    return gitseed.describe(source, synthetic=policy.hides_anything)  # history would give a hidden file away


def take_in(log: SessionLog, seed: gitseed.GitSeed, policy: Policy) -> None:
    """Logs what was found, if the sandbox's git must follow it."""
    hidden = [rule.pattern for rule in policy.rules if (rule.kind, rule.verdict) == ("read", "deny")]
    git = ev.GitSet(asdict(seed), tuple(sorted(hidden)))
    if _replaces(git, log.trees.git, log.position.head):
        log.emit(git)


def _replaces(new: ev.GitSet, old: ev.GitSet | None, head: ev.HeadMoved | None) -> bool:
    """Whether the sandbox's git is made anew. It follows the user's commits, unless that would lose the agent's."""
    if old is None or not set(new.hidden) <= set(old.hidden):
        return True
    before = asdict(gitseed.GitSeed(**old.seed))
    moved = any(value != before[key] for key, value in new.seed.items() if key not in ("tags", "shallow"))
    return moved and not (head and head.who == "agent")
