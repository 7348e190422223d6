"""The job's checkout: which commit holds the policy, and git with the job's token."""

import base64
import os
import re
import subprocess
from pathlib import Path

from action import job
from action.job import given
from agent_box.runner.util.errors import UsageError

GIT_SECONDS = 600


def policy_commit() -> str:
    """Returns the commit to read the policy from, and fetches it if need be.

    A name is always looked up at `origin`: a fork's branch may have been checked out under the same one.
    """
    if git("rev-parse", "--git-dir").returncode:
        raise UsageError(f"{Path.cwd()} is not a git checkout; add actions/checkout before this step, or set `repo`.")
    ref = given("policy-ref") or base_commit()
    if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", ref) and not git("cat-file", "-e", f"{ref}^{{commit}}").returncode:
        return ref
    if ref.startswith(("-", "+")) or git("check-ref-format", "--allow-onelevel", ref).returncode:
        raise UsageError(
            f"{ref!r} can't name the policy's commit; set `policy-ref` to a branch, tag or full commit id."
        )
    shallow = git("rev-parse", "--is-shallow-repository").stdout.strip() == "true"
    options = ["--quiet", "--no-tags", "--no-recurse-submodules"]
    if shallow:
        options.append("--depth=1")
    fetched = git("fetch", *options, "origin", ref, **credentials())
    if fetched.returncode:
        cause = fetched.stderr.strip().partition("\n")[0]
        raise UsageError(f"{ref} can't be fetched from origin ({cause}); check `policy-ref` and `github-token`.")
    return git("rev-parse", "FETCH_HEAD^{commit}").stdout.strip()


def base_commit() -> str:
    """Returns the base of the pull request or merge group.

    Without a base, it is the commit that the workflow came from, whatever has been checked out.
    """
    event = job.event()
    if request := event.get("pull_request"):
        return str(request["base"]["sha"])
    return str(event["merge_group"]["base_sha"] if event.get("merge_group") else os.environ["GITHUB_SHA"])


def credentials() -> dict[str, str]:
    """Returns the variables that give one git command the token.

    The empty value drops a header that the checkout left in its config.
    """
    if not given("github-token"):
        return {}
    key = f"http.{os.environ['GITHUB_SERVER_URL']}/.extraheader"
    basic = base64.b64encode(f"x-access-token:{given('github-token')}".encode()).decode()
    first = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    settings = {"GIT_CONFIG_COUNT": str(first + 2)}
    for number, value in enumerate(("", f"Authorization: Basic {basic}"), first):
        settings |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return settings


def git(*words: str, stdin: str = "", **settings: str) -> subprocess.CompletedProcess[str]:
    """Runs git with `settings` added to its environment. It never prompts."""
    env = os.environ | settings | {"GIT_TERMINAL_PROMPT": "0"}
    return subprocess.run(
        ["git", *words],
        input=stdin,
        env=env,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=GIT_SECONDS,
    )


def git_text(*words: str, stdin: str = "", **settings: str) -> str:
    """Returns what a git command prints. Raises `UsageError` with git's own words if it fails."""
    done = git(*words, stdin=stdin, **settings)
    if done.returncode:
        raise UsageError(f"git {words[0]} failed: {done.stderr.strip()[-1000:]}")
    return done.stdout.strip()


def git_bytes(*words: str) -> bytes:
    """Returns what a git command prints, with its line ends as they are. Empty if it fails."""
    return subprocess.run(["git", *words], capture_output=True, timeout=GIT_SECONDS).stdout
