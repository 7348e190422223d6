"""The Action's `post`: takes a completed run's result to GitHub. agent-box has ended by then."""

import contextlib
import subprocess
import sys

from action import job, pull_request, review
from action.github import GitHub, GitHubError
from action.job import given
from agent_box.runner.util.errors import UsageError

FAILURES = (UsageError, GitHubError, OSError, subprocess.TimeoutExpired)
_KINDS = {"review": (review.prepare, review.post), "pull-request": (pull_request.prepare, pull_request.post)}


def prepare() -> list[str]:
    """Refuses a run whose result could not be posted, before it costs anything. Returns the flags that it needs."""
    if not given("post"):
        return []
    if given("post") not in _KINDS:
        raise UsageError(f"`post` can't be {given('post')!r}; use {' or '.join(_KINDS)}.")
    check, _ = _KINDS[given("post")]
    return check()


def main() -> int:
    """Posts the result, records how that went, and returns the step's exit code."""
    _, post = _KINDS[given("post")]
    try:
        job.enter_checkout()
        with contextlib.closing(GitHub()) as github:
            gained = post(github, job.load_outcome())
    except FAILURES as error:
        gained = {"status": "error", "error": f"The run completed, but was not posted. {error}"}
    job.save_outcome(job.load_outcome() | gained)
    return int("error" in gained)


if __name__ == "__main__":
    sys.exit(main())
