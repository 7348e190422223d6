"""Pushes a run's changes as one commit, and opens a pull request for it."""

import contextlib
import os
import sys
import textwrap
from typing import Any

from action import job, markdown
from action.access import require_writer
from action.checkout import credentials, git, git_text
from action.github import GitHub, GitHubError
from action.job import given
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.safe_text import emit, stripped
from agent_box.runner.util.text import shorten

TITLE_CHARACTERS = 100
TEXT_CHARACTERS = 8000  # escaping can make it seven times as long, and GitHub takes 65,536


def prepare() -> list[str]:
    """Refuses a run that could not or may not open a pull request, and returns the flags that it needs."""
    if given("changes") not in ("", "branch"):
        raise UsageError("`post: pull-request` delivers to a branch; leave `changes` out.")
    _base()
    with contextlib.closing(GitHub()) as github:
        require_writer(github)
    return ["--changes=branch"]


def post(github: GitHub, result: dict[str, Any]) -> dict[str, str]:
    """Opens the pull request, if anything changed. Returns what the outcome gains.

    The branch is never checked out, so nothing that the agent wrote runs in this job.
    """
    if not (branch := result.get("branch")):
        emit("Nothing changed, so no pull request is opened.", sys.stdout)
        return {}
    message = _message(result)
    commit = _squash(result["commit"], message, result["session"])
    git_text("update-ref", f"refs/heads/{branch}", commit, result["commit"])
    job.save_outcome(result | {"commit": commit})
    git_text("push", "--no-verify", "origin", f"{commit}:refs/heads/{branch}", **credentials())
    title = shorten(message.partition("\n")[0], TITLE_CHARACTERS)
    fields = {"title": title, "head": branch, "base": _base(), "body": _body(result)}
    try:
        return {"url": github.post("pulls", fields)["html_url"]}
    except GitHubError as error:
        setting = " The repo's settings must also let Actions create pull requests." if error.status == 403 else ""
        raise GitHubError(f"{error}{setting} The branch {branch} has been pushed.") from None


def _base() -> str:
    if not (branch := git("branch", "--show-current").stdout.strip()):
        raise UsageError("`post: pull-request` needs a branch as its base; give actions/checkout one as its `ref`.")
    return branch


def _from_data(result: dict[str, Any], name: str) -> str:
    data = result.get("data")
    value = data.get(name) if isinstance(data, dict) else None
    return shorten(stripped(value).strip(), TEXT_CHARACTERS) if isinstance(value, str) else ""


def _message(result: dict[str, Any]) -> str:
    """Returns the commit message: the input, else what `data` gives, else that of the branch's last commit."""
    if given("message"):
        return given("message")
    if title := " ".join(_from_data(result, "title").split()):
        wrapper = textwrap.TextWrapper(72, break_long_words=False, break_on_hyphens=False)
        lines = map(wrapper.fill, _from_data(result, "description").split("\n"))
        return markdown.defused("\n".join([title, "", *lines]))
    return markdown.defused(git_text("log", "-1", "--format=%B", result["commit"])).strip() or "Update files"


def _squash(tip: str, message: str, session: str) -> str:
    """Makes one commit with the files of `tip`, since the agent's own commit messages could mention anyone."""
    name, email = git_text("log", "-1", "--format=%cn%n%ce", tip).split("\n")
    identity = {f"GIT_{role}_NAME": name for role in ("AUTHOR", "COMMITTER")}
    identity |= {f"GIT_{role}_EMAIL": email for role in ("AUTHOR", "COMMITTER")}
    trailer = f"Agent-Box-Session: {session}"
    message = f"{message.removesuffix(trailer).strip()}\n\n{trailer}\n"
    return git_text("commit-tree", f"{tip}^{{tree}}", "-p", "HEAD", stdin=message, **identity)


def _body(result: dict[str, Any]) -> str:
    description = _from_data(result, "description") if "data" in result else result.get("text") or ""
    event = job.event()
    closes = f"Closes #{event['issue']['number']}." if os.environ["GITHUB_EVENT_NAME"] == "issues" else ""
    run = "{GITHUB_SERVER_URL}/{GITHUB_REPOSITORY}/actions/runs/{GITHUB_RUN_ID}".format_map(os.environ)
    check = "Its check passed." if result.get("check") == 0 else "It has not passed a check."
    origin = f"Written by agent-box. {check} [The run]({run}) has the report."
    return "\n\n".join(filter(None, [markdown.prose(description, TEXT_CHARACTERS), closes, "---", origin]))
