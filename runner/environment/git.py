"""The sandbox's own `.git`: made and updated from the log's seed, and moved back when steps are undone."""

import hashlib
import shlex
from pathlib import Path

from agent_box.runner.environment import transfer
from agent_box.runner.log import events as ev
from agent_box.runner.log.file import to_json
from agent_box.runner.util.aio import in_thread
from agent_box.runner.workspace.git import shell_word
from agent_box.runner.workspace.sandbox_git import gitfiles
from agent_box.runner.workspace.sandbox_git.gitfiles import GitFiles, Present
from agent_box.runner.workspace.sandbox_git.gitseed import GitSeed
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import Store
from agent_box.sandbox.container import FILLED, Capture, Container
from agent_box.sandbox.engine import WORKSPACE
from agent_box.sandbox.errors import GuestError, SandboxError

_SECONDS = 1800
_NEW = ".git/agent-box-new"  # Where the files of an update wait
_INDEX_BYTES = 64 << 20  # of the names in git's index
# Without the workspace's own folders on PATH, where a repo could have put a `git`.
PRELUDE = "set -e\nPATH=${PATH#*/.local/bin:}\n"


def fingerprint(git: ev.GitSet) -> str:
    """Returns a digest of this `.git`, which a workspace's marker holds once it has been filled."""
    return hashlib.sha256(to_json(git).encode()).hexdigest()


async def gather(git: ev.GitSet, source: Source | None, store: Store, present: Present | None = None) -> GitFiles:
    """Reads the files of the sandbox's `.git` from the repo or the store."""
    return await in_thread(gitfiles.materialise, GitSeed(**git.seed), source, store, git.files, present=present)


async def seed(container: Container, git: ev.GitSet, made: GitFiles, *, used: bool) -> bool:
    """Makes or updates the sandbox's `.git`, and marks the workspace as filled. Returns whether it kept HEAD.

    In a `used` workspace, ignored files may be products or the agent's, so a synthetic commit leaves them out.
    """
    head = await container.head()
    updates = bool(head.branch or head.commit)
    keeps_head = updates and bool(git.seed.get("keeps_head"))
    files, script = as_update(made, keeps_head=keeps_head) if updates else ([*made.files, *made.extras], made.script)
    await container.put([(folder, "deleted", ()) for folder in ([_NEW] if updates else made.folders)], tracked=False)
    await container.put(transfer.plain_files(files), tracked=False)
    await finish(container, git, script, used=used)
    return keeps_head and await container.head() == head  # A `.git` that was broken has been made anew.


async def finish(container: Container, git: ev.GitSet, script: str, *, used: bool) -> None:
    """Runs the script of the `.git` whose files are in place, and marks the workspace as filled."""
    if used:
        script = f"{gitfiles.KEEP_IGNORED_OUT}=\n{script}"
    await run(container, f"(\n{script}\n)\nprintf {fingerprint(git)} > {FILLED}", "be made")


def as_update(made: GitFiles, *, keeps_head: bool) -> tuple[list[tuple[str, bytes | Path]], str]:
    """Returns the files and the script that merge `made` into a `.git` that is already there."""
    program = ("update.py", Path(gitfiles.__file__).with_name("guest_update.py"))
    files = [(f"{_NEW}/{path}", content) for path, content in (*made.files, *made.extras, program)]
    arguments = " ".join(["keep" if keeps_head else "follow", *map(shell_word, made.folders)])
    return files, f"{gitfiles.PYTHON} {_NEW}/update.py {arguments} || exit\n{made.script}"


async def move_head(container: Container, head: ev.HeadMoved) -> None:
    """Points HEAD at a logged commit, and leaves the files alone. A commit that is no longer there is let be."""
    commit = shlex.quote(head.commit)
    branch = shlex.quote(f"refs/heads/{head.branch}")
    if head.branch:
        point = f"git symbolic-ref HEAD {branch}; git update-ref {branch}"
    else:
        point = "git update-ref --no-deref HEAD"
    script = f"git cat-file -e {commit}; {point} {commit}; git reset -q; bash -e {gitfiles.PROGRESS}"
    await container.run(PRELUDE + script, _SECONDS, Capture())


async def keep_on_branch(container: Container, commit: str) -> None:
    """Makes a branch at a commit that a detached HEAD is about to leave. A commit that is no longer there is let be."""
    branch = shlex.quote(f"refs/heads/detached-agent-{commit[:7]}")
    await container.run(f"{PRELUDE}git update-ref {branch} {shlex.quote(commit)}", _SECONDS, Capture())


async def tracked_files(container: Container) -> set[str] | None:
    """Returns the paths in git's index, submodules' included. None if git can't say."""
    script = PRELUDE + "git -c core.fsmonitor=false ls-files -z --recurse-submodules"
    try:
        ended, names, _ = await container.execute(script, None, WORKSPACE, {}, _SECONDS, _INDEX_BYTES)
    except GuestError:
        return None
    return set(names.decode("utf-8", "surrogateescape").split("\0")) if ended.exit_code == 0 else None


async def run(container: Container, script: str, purpose: str) -> None:
    """Runs a script of git commands. Raises `SandboxError`, saying what could not `purpose`."""
    done = await container.run(PRELUDE + script, _SECONDS, Capture(keep=2000))
    if done.exit_code != 0:
        said = (done.output.tail or done.output.head).decode(errors="replace").strip()
        raise SandboxError(f"The sandbox's git repository could not {purpose} ({said}); try an image with a newer git.")
