"""Posts a run's findings on a pull request, as one review with inline comments."""

import json
import re
from collections.abc import Sequence
from typing import Any

from action import job, markdown, sarif
from action.checkout import git_text
from action.findings import Located, locate, read_review
from action.github import GitHub, GitHubError
from action.job import given
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import plural, shorten

MOST_COMMENTS = 50
# GitHub takes 65,536 characters in a body, and escaping can make a text seven times as long.
TEXT_CHARACTERS = 4000
SUGGESTION_CHARACTERS = 10_000
BODY_CHARACTERS = 60_000
# It ends the review, where none of the model's text can stand, and names the findings that the review holds.
_MARK = re.compile(r"<!-- agent-box review:([0-9a-f ]*)-->\s*\Z")
_HUNK = re.compile(r"^@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


def prepare() -> list[str]:
    """Makes sure that the agent will see the lines that GitHub numbers. Raises `UsageError`."""
    request = job.event().get("pull_request")
    if not request:
        raise UsageError("`post: review` needs a pull request; start the workflow with `on: pull_request`.")
    if git_text("rev-parse", "HEAD") != request["head"]["sha"]:
        raise UsageError(
            "`post: review` needs the pull request's head, since a merge commit has other line numbers; "
            "give actions/checkout a `ref` of github.event.pull_request.head.sha."
        )
    if given("prompt") and not given("output-schema") and "--output-schema" not in given("args"):
        raise UsageError(
            "`post: review` needs the findings as JSON; give `output-schema`, or use examples/ci/review.task.yaml."
        )
    return []


def post(github: GitHub, result: dict[str, Any]) -> dict[str, str]:
    """Writes the SARIF, and posts the findings that no earlier review holds. Returns what the outcome gains."""
    request = job.event()["pull_request"]
    pull, commit = f"pulls/{request['number']}", request["head"]["sha"]
    review = read_review(result.get("data"))
    findings = locate(review, commit)
    job.artifact_file(sarif.FILE).write_text(json.dumps(sarif.log(findings), indent=2) + "\n")

    earlier = _earlier_reviews(github, pull)
    held = {mark for marks in earlier for mark in marks}
    unsaid = [each for each in findings if each.wording not in held]
    fresh = [each for each in unsaid if each.fingerprint not in held]
    # Only a reader can tell a second problem on a line from the first in other words. So it is shown, but folded.
    doubtful = [each for each in unsaid if each.fingerprint in held]
    if earlier and not unsaid:
        job.annotate("notice", f"Nothing was posted: of {plural(len(findings), 'finding')}, none is new.")
        return {}
    diff = {file["filename"]: hunks(file.get("patch", "")) for file in github.each(f"{pull}/files")}
    if github.get(pull)["head"]["sha"] != commit:  # asked afterwards, so that the diff is known to be this commit's
        job.annotate(
            "warning", "Nothing was posted, since the pull request has changed. The artifact has the findings."
        )
        return {}

    def send(inline: Sequence[Located]) -> dict[str, str]:
        others = [each for each in fresh if each not in inline]
        body = _body(review.summary, inline, others, doubtful, repeated=len(findings) - len(unsaid))
        fields = {"commit_id": commit, "event": "COMMENT", "body": body, "comments": list(map(_comment, inline))}
        return {"url": github.post(f"{pull}/reviews", fields)["html_url"]}

    inline = [each for each in fresh if _is_in(diff.get(each.path, []), each)][:MOST_COMMENTS]
    try:
        return send(inline)
    except GitHubError as error:
        if error.status != 422 or not inline:
            raise
        # One refused line refuses the whole review, and GitHub does not say which it was.
        job.annotate("warning", f"{error} The findings go in the review's summary instead.")
        return send([])


def hunks(patch: str) -> list[range]:
    """Returns the new file's lines in each hunk of a patch. A comment must lie within one of them."""
    return [range(int(start), int(start) + int(count or 1)) for start, count in _HUNK.findall(patch)]


def _is_in(diff: Sequence[range], found: Located) -> bool:
    return any(found.first in hunk and found.last in hunk for hunk in diff)


def _earlier_reviews(github: GitHub, pull: str) -> list[list[str]]:
    """Returns the fingerprints in each of our reviews. A passer-by's review can't pass for one."""
    return [
        mark[1].split()
        for review in github.each(f"{pull}/reviews")
        if (review["user"] or {}).get("type") == "Bot"
        or review["author_association"] in ("OWNER", "MEMBER", "COLLABORATOR")
        if (mark := _MARK.search(review["body"] or ""))
    ]


def _comment(found: Located) -> dict[str, Any]:
    start = {"start_line": found.first, "start_side": "RIGHT"} if found.first < found.last else {}
    return {"path": found.path, "line": found.last, "side": "RIGHT", **start, "body": _text(found, inline=True)}


def _text(found: Located, *, inline: bool) -> str:
    finding = found.finding
    heading = f"**{finding.severity.capitalize()}**"
    if not inline:
        lines = f"{found.first}-{found.last}" if found.first < found.last else str(found.first)
        heading += f" at {markdown.code(shorten(f'{found.path}:{lines}', 300))}"
        heading += "" if found.exists else ", which this commit does not have"
    blocks = [heading, markdown.prose(finding.message, TEXT_CHARACTERS)]
    if finding.suggestion is not None and inline and len(finding.suggestion) <= SUGGESTION_CHARACTERS:
        blocks.append(markdown.suggestion(finding.suggestion))
    elif finding.suggestion:
        blocks += ["Suggested:", markdown.code_block(shorten(finding.suggestion, TEXT_CHARACTERS))]
    elif finding.suggestion is not None:
        blocks.append("Suggested: delete this.")
    return "\n\n".join(blocks)


def _body(
    summary: str, inline: Sequence[Located], others: Sequence[Located], doubtful: Sequence[Located], *, repeated: int
) -> str:
    """Writes the review's summary, with as many of the findings that are not inline as fit."""
    count = plural(len(inline) + len(others), "new finding" if repeated or doubtful else "finding")
    also = f", and {repeated:,} that an earlier review has" if repeated else ""
    body = f"### Review by agent-box\n\n{markdown.prose(summary, TEXT_CHARACTERS)}\n\n{count}{also}.\n\n"
    marks = "".join(map(_marks, inline))
    fold = (
        f"<details><summary>{len(doubtful):,} more, new or reworded, on lines that an earlier review covers</summary>"
    )
    for start, findings, end in (("#### Not shown in the diff", others, ""), (fold, doubtful, "</details>\n\n")):
        if not findings:
            continue
        body += f"{start}\n\n"
        for number, each in enumerate(findings):
            text = _text(each, inline=False)
            if len(body) + len(text) + len(marks) > BODY_CHARACTERS:
                body += f"… and {len(findings) - number:,} more, in the run's `{sarif.FILE}`.\n\n"
                break
            body += f"{text}\n\n"
            marks += _marks(each)
        body += end
    return f"{body}<!-- agent-box review: {marks}-->"


def _marks(found: Located) -> str:
    return f"{found.fingerprint} {found.wording} "
