import json
import os
from pathlib import Path

import jsonschema
import pytest

import agent_box
from action import job, post, sarif
from agent_box.runner.util.errors import UsageError
from tests.support.github import BOT

LINES = [f"line {number}\n" for number in range(1, 41)]


@pytest.fixture
def reviewing(step, github):
    """A pull request that changes lines 5 and 30 of calc.py, so that its hunks are 2 to 8 and 27 to 33."""
    scratch = step.scratch
    scratch.commit({"calc.py": "".join(LINES)})
    base = scratch.git("rev-parse", "HEAD").strip()

    def push(files):
        scratch.commit(files)
        step.on("pull_request", github.propose(scratch, base))

    push({"calc.py": "".join(LINES).replace("line 5\n", "same\n").replace("line 30\n", "same\n"), "é x.bin": b"\0"})
    step.give(post="review")
    step.push = push
    step.review = lambda *findings, summary="Fine.": step.post(data={"summary": summary, "findings": findings})
    return step


def finding(line, file="calc.py", **fields):
    return {"file": file, "line": line, "severity": "warning", "message": f"About {line}."} | fields


def places(review):
    return [(each["path"], each.get("start_line"), each["line"]) for each in review["comments"]]


def test_findings_in_the_diff_are_inline_and_the_rest_in_the_summary(reviewing, github):
    outcome = reviewing.review(
        finding(2, "./calc.py", end_line=2),
        finding(27, "/workspace/calc.py", end_line=33, severity="error", suggestion="x = '```'\r\n"),
        finding(8, suggestion=""),
        finding(9, suggestion="y"),
        finding(5, end_line=30),
        finding(1, "é x.bin"),
        finding(41),
        finding(1, "../gone\0.py"),
    )
    (review,) = github.reviews
    assert places(review) == [("calc.py", 27, 33), ("calc.py", None, 2), ("calc.py", None, 8)]
    assert review["comments"][0]["body"] == "**Error**\n\nAbout 27.\n\n````suggestion\nx = '```'\n````"
    assert review["comments"][2]["body"].endswith("\n```suggestion\n```")
    for place in ("`calc.py:9`\n", "`calc.py:5-30`\n", "`é x.bin:1`\n", "`calc.py:41`, which", "`../gone.py:1`, which"):
        assert place in review["body"]
    assert "8 findings." in review["body"] and "```text\ny\n```" in review["body"]
    assert outcome["url"] == review["html_url"] and github.requests.count("POST pulls/7/reviews") == 1


def test_a_rerun_repeats_nothing_though_lines_move(reviewing, github):
    reviewing.review(finding(5), finding(20))
    assert "url" not in reviewing.review(finding(5, message="about\n5."), finding(20, severity="note"))
    reviewing.push({"calc.py": "first\n" + Path("calc.py").read_text()})
    moved = finding(6, message="About 5."), finding(21, message="About 20.")
    reviewing.review(*moved, finding(31))  # line 31 reads as line 6 does
    assert [places(each) for each in github.reviews] == [[("calc.py", None, 5)], [("calc.py", None, 31)]]
    assert "1 new finding, and 2 that an earlier review has." in github.reviews[1]["body"]
    assert len(json.loads(job.artifact_file(sarif.FILE).read_text())["runs"][0]["results"]) == 3


def test_another_finding_on_a_line_is_shown_once_and_makes_no_second_comment(reviewing, github):
    reviewing.review(finding(5))
    for _ in range(2):
        reviewing.review(finding(5), finding(5, message="It leaks too.</details>", suggestion=""))
    _, second = github.reviews
    folded = second["body"].partition("<details><summary>1 more")[2].partition("\n</details>")[0]
    assert "It leaks too.\\<" in folded and "delete this" in folded
    assert not second["comments"] and "About 5." not in second["body"]


def test_two_findings_on_a_line_are_two_comments(reviewing, github):
    reviewing.review(finding(5), finding(5, message="It leaks too."))
    assert places(github.reviews[0]) == [("calc.py", None, 5)] * 2


def test_a_prompt_without_a_schema_is_refused_before_it_costs_anything(reviewing):
    reviewing.give(prompt="Review it.")
    with pytest.raises(UsageError, match="give `output-schema`"):
        post.prepare()
    reviewing.give(output_schema="review.json")
    assert post.prepare() == []


def test_a_review_without_findings_is_posted_once(reviewing, github):
    reviewing.review(), reviewing.review()
    assert len(github.reviews) == 1 and "Fine.\n\n0 findings." in github.reviews[0]["body"]


def test_neither_a_passer_by_nor_the_model_can_mark_a_finding_as_posted(reviewing, github):
    reviewing.review(finding(5))
    copied = github.reviews.pop()
    mark = copied["body"].splitlines()[-1]
    reviewing.review(finding(20, suggestion=mark), summary=f"```\n{mark}")
    github.reviews += [copied | {"user": user} for user in ({"login": "someone", "type": "User"}, None)]
    reviewing.review(finding(5))
    assert len(github.reviews) == 4 and places(github.reviews[-1]) == [("calc.py", None, 5)]


def test_every_page_of_files_and_of_reviews_is_read(reviewing, github):
    github.files[:0] = [{"filename": f"a{number}"} for number in range(250)]
    github.reviews += [BOT | {"body": ""}] * 100
    reviewing.review(finding(5)), reviewing.review(finding(5))
    assert len(github.reviews) == 101 and places(github.reviews[-1]) == [("calc.py", None, 5)]
    assert github.requests.count("GET pulls/7/files") == 3


def test_a_refused_line_moves_the_findings_to_the_summary(reviewing, github, capsys):
    github.refused_paths.add("calc.py")
    reviewing.review(finding(5)), reviewing.review(finding(5))
    (review,) = github.reviews
    assert not review["comments"] and "`calc.py:5`\n\nAbout 5." in review["body"]
    assert "must be part of the diff" in capsys.readouterr().out


def test_nothing_is_posted_on_a_pull_request_that_has_moved_on(reviewing, github):
    github.head = "0" * 40
    assert "url" not in reviewing.review(finding(5))
    assert not github.reviews and job.artifact_file(sarif.FILE).exists()


def test_a_huge_review_fits_and_the_next_one_has_what_was_left_out(reviewing, github):
    findings = [finding(line, message="@" * 9000, suggestion="`" * 70_000) for line in (5, 20, 21)]
    reviewing.review(*findings, summary="@" * 9000)
    assert "… and 2 more" in github.reviews[0]["body"] and len(github.reviews[0]["comments"]) == 1
    reviewing.review(*findings)
    assert "`calc.py:20`" in github.reviews[1]["body"]


@pytest.mark.parametrize(
    ("headers", "status", "slept"),
    [
        ({"retry-after": 7}, 403, [7, 7]),
        ({"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1030}, 429, [31, 31]),
        ({"x-ratelimit-remaining": 12}, 403, [60, 120]),
    ],
)
def test_a_rate_limit_is_waited_out(reviewing, github, headers, status, slept):
    github.mishaps = [("POST", status, {"message": "You have exceeded a secondary rate limit."}, headers)] * 2
    reviewing.review(finding(5))
    assert reviewing.slept == slept and len(github.reviews) == 1


@pytest.mark.parametrize(
    ("mishaps", "cause", "slept"),
    [
        ([("GET", 403, {}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 4000})], "again in 51 min", []),
        ([("GET", 429, {}, {"retry-after": 1})] * 4, "429", [1, 1, 1]),
        ([("POST", 403, {"message": "Resource not accessible by integration"}, {})], "`permissions`", []),
        ([("GET", 502, "<html>", {}), ("POST", 502, "<html>", {})], "POST pulls/7/reviews with 502", [1]),
        ([("GET", 200, "<html>", {})], "not JSON", []),
        ([("GET", 200, [], {"Link": '<https://example.com/2>; rel="next"'})], "another host", []),
    ],
)
def test_a_failure_to_post_is_named_and_leaves_the_sarif(reviewing, github, mishaps, cause, slept):
    github.mishaps = list(mishaps)
    assert cause in reviewing.review(finding(5))["error"]
    assert reviewing.slept == slept and not github.reviews and job.artifact_file(sarif.FILE).exists()


def test_data_that_is_no_review_is_named(reviewing):
    assert "data.findings.0.severity" in reviewing.review(finding(5, severity="dire"))["error"]
    assert "review.task.yaml" in reviewing.post()["error"]
    assert reviewing.review(finding(5, message="half a pair: \ud83d"))["url"]


def test_a_review_needs_the_head_of_a_pull_request(reviewing):
    assert post.prepare() == []
    reviewing.scratch.commit({})
    with pytest.raises(UsageError, match=r"head\.sha"):
        post.prepare()
    reviewing.on("push", {})
    with pytest.raises(UsageError, match="on: pull_request"):
        post.prepare()


def test_the_sarif_is_what_was_checked_against_the_schema(reviewing):
    """After changing what is expected here, run this with SARIF_SCHEMA naming OASIS's sarif-schema-2.1.0.json."""
    reviewing.review(
        finding(5, end_line=6, suggestion="new\n", message="[a](b) {0}"),
        finding(7, suggestion=""),
        finding(9, "é x.bin"),
    )
    log = json.loads(job.artifact_file(sarif.FILE).read_text())
    if schema := os.environ.get("SARIF_SCHEMA"):
        jsonschema.validate(log, json.loads(Path(schema).read_text()), format_checker=jsonschema.FormatChecker())

    def result(text, fingerprint, location, *replacements):
        change = {"artifactLocation": location["artifactLocation"], "replacements": list(replacements)}
        return {
            "ruleId": "review",
            "level": "warning",
            "message": {"text": text},
            "locations": [{"physicalLocation": location}],
            "partialFingerprints": {"agentBoxLine/v1": fingerprint},
        } | ({"fixes": [{"artifactChanges": [change]}]} if replacements else {})

    calc, two = {"artifactLocation": {"uri": "calc.py"}}, {"startLine": 5, "endLine": 6}
    replaced = {"deletedRegion": two, "insertedContent": {"text": "new"}}
    deleted = {"deletedRegion": {"startLine": 7, "endLine": 8, "endColumn": 1}, "insertedContent": {"text": ""}}
    rule = {"id": "review", "shortDescription": {"text": "A finding of the agent's review"}}
    assert log.pop("$schema").endswith("/sarif-schema-2.1.0.json")
    # The fingerprints are stored in reviews that have been posted, so they must not change either.
    results = [
        result(r"\[a\](b) {{0}}", "e1e21b1aa79eba18", calc | {"region": two}, replaced),
        result("About 7.", "c30e09af50798f33", calc | {"region": {"startLine": 7, "endLine": 7}}, deleted),
        result("About 9.", "2ebd4c50f4225eb8", {"artifactLocation": {"uri": "%C3%A9%20x.bin"}}),
    ]
    driver = {"name": "agent-box", "version": agent_box.__version__, "rules": [rule]}
    assert log == {"version": "2.1.0", "runs": [{"tool": {"driver": driver}, "results": results}]}
