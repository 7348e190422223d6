"""Names the agent's stashes and side branches, which no delivery takes along."""

import contextlib

from agent_box.runner.environment.git import PRELUDE
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.log.undelivered import describe_side_work
from agent_box.runner.workspace.git import OBJECT_ID
from agent_box.runner.workspace.sandbox_git.gitseed import GitSeed
from agent_box.sandbox.container import Container
from agent_box.sandbox.engine import WORKSPACE
from agent_box.sandbox.errors import GuestError, SandboxDied

_SECONDS = 60
_MAX_BYTES = 64 * 1024
_STASH = "refs/stash"
# Prints a line for each stash, and each branch with a commit that HEAD and the commits on its input lack.
# Making either writes a reflog, so without one, but for the current branch's, it ends before it starts any program.
_SCRIPT = f"""\
read -r head < .git/HEAD
made=
for file in .git/logs/{_STASH} .git/logs/refs/heads/*; do
    if [ -e "$file" ] && [ "ref: ${{file#.git/logs/}}" != "$head" ]; then made=1; fi
done
[ -n "$made" ] || exit 0
known=$(cat)
git rev-list --walk-reflogs --ignore-missing {_STASH} -- | while read -r _; do echo {_STASH}; done
git for-each-ref --format='%(refname)' refs/heads | while read -r branch; do
    if [ -n "$(git rev-list -1 --ignore-missing "$branch" --not HEAD $known --)" ]; then echo "$branch"; fi
done
"""


async def name_side_work(container: Container, log: SessionLog) -> None:
    """Logs the work that is only in the sandbox's git, and tells the user how to get it."""
    with contextlib.suppress(GuestError, SandboxDied):
        known = "\n".join(_known_commits(log)).encode()
        ended, listing, _ = await container.execute(PRELUDE + _SCRIPT, known, WORKSPACE, {}, _SECONDS, _MAX_BYTES)
        if ended.exit_code != 0:
            return
        refs = log.mask(listing.decode(errors="replace")).split()
        branches = tuple(ref.removeprefix("refs/heads/") for ref in refs if ref != _STASH)
        work = ev.SideWorkSet(branches, refs.count(_STASH))
        if work != log.position.side_work:
            log.emit(work)
        if what := describe_side_work(work):
            log.notify_once(
                f"Not delivered, and only in the sandbox's git: {what}. To get that work, ask for it with: "
                f'agent-box resume {log.session} "Bring your stashes and branches into the working tree."'
            )


def _known_commits(log: SessionLog) -> list[str]:
    """Returns the user's commits, and those of the agent that HEAD left once their work was delivered."""
    position = log.position
    given = GitSeed(**log.trees.git.seed).tips() if log.trees.git else []
    heads = [head.commit for head in (position.users_head, *position.past_heads) if head]
    return sorted(set(filter(OBJECT_ID.fullmatch, (*given, *heads))))
