"""Decides whether the person behind an event may have the agent open a pull request."""

import os
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote

from action import job
from action.github import GitHub, GitHubError
from agent_box.runner.util.errors import UsageError

# GitHub itself lets only those with write access cause these.
WRITERS_EVENTS = ("push", "schedule", "workflow_dispatch", "repository_dispatch")
READING_TIME = timedelta(minutes=1)  # an edit so shortly before the label was probably not seen
_AGAIN = "read it, then remove the label and add it again."
# REST does not say when an issue's text was edited.
_LAST_EDIT = """query($owner: String!, $name: String!, $number: Int!) {
  repository(owner: $owner, name: $name) { issue(number: $number) { lastEditedAt editor { login } } }
}"""


def require_writer(github: GitHub) -> None:
    """Raises `UsageError` unless someone with write access asked for this run, on the text that it will get."""
    if os.environ["GITHUB_EVENT_NAME"] in WRITERS_EVENTS:
        return
    event = job.event()
    sender = event["sender"]["login"]  # who caused the event, whoever runs the job again
    if not _can_write(github, sender):
        raise UsageError(f"{sender} has no write access to this repo; someone who has must start the agent.")
    if event.get("action") == "labeled" and "issue" in event:
        _require_as_labelled(github, event["issue"], event["label"]["name"], sender)


def _can_write(github: GitHub, login: str) -> bool:
    try:
        # `maintain` comes as `write`, `triage` as `read`, and a custom role as its base.
        return github.get(f"collaborators/{quote(login, safe='')}/permission")["permission"] in ("admin", "write")
    except GitHubError as error:
        if error.status == 404:
            return False
        raise


def _require_as_labelled(github: GitHub, issue: dict[str, Any], label: str, sender: str) -> None:
    """Refuses an issue that is no longer what its labeller read, since its author may be anyone."""
    number = issue["number"]
    now = github.get(f"issues/{number}")
    if now["state"] != "open" or label not in [each["name"] for each in now["labels"]]:
        raise UsageError(f"Issue {number} is closed or has lost its label; open and label it to start the agent.")
    if (now["title"], now["body"]) != (issue["title"], issue["body"]):
        raise UsageError(f"Issue {number} was edited after it was labelled; {_AGAIN}")

    events = list(github.each(f"issues/{number}/events"))
    edits = [(each["created_at"], each["actor"]) for each in events if each["event"] == "renamed"]
    last = github.query(_LAST_EDIT, number=number)["repository"]["issue"]
    if last["lastEditedAt"]:
        edits.append((last["lastEditedAt"], last["editor"]))
    labellings = [
        each["created_at"]
        for each in events
        if each["event"] == "labeled" and each["label"]["name"] == label and _login(each["actor"]) == sender
    ]
    # The payload's time bounds it, so that a later labelling does not count for this run.
    labelled = min([issue["updated_at"], *labellings[-1:]], key=datetime.fromisoformat)
    seen_until = datetime.fromisoformat(labelled) - READING_TIME
    if any(datetime.fromisoformat(time) > seen_until and _login(editor) != sender for time, editor in edits):
        raise UsageError(f"Issue {number} was edited after it was labelled, or in the minute before; {_AGAIN}")


def _login(user: dict[str, Any] | None) -> str | None:
    return user["login"] if user else None  # a deleted account is null
