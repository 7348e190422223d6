import pytest

from action import post
from agent_box.runner.util.errors import UsageError


@pytest.fixture(autouse=True)
def labelled(step, github):
    step.give(post="pull-request")
    step.on("issues", github.label("writer"))


@pytest.fixture
def result(step):
    """A run has left two commits on a branch, and `origin` has none of them."""
    scratch, origin = step.scratch, step.scratch.folder / "origin"
    scratch.git("clone", "--bare", scratch.repo, origin)
    scratch.git("remote", "add", "origin", origin)
    scratch.git("switch", "--create", "work")
    scratch.commit({"a": "1"}), scratch.commit({"b": "2"})
    scratch.git("switch", "main")
    step.pushed = lambda: scratch.git("-C", origin, "log", "--format=%B", "main..work").strip()
    return {"branch": "work", "commit": scratch.git("rev-parse", "work").strip(), "text": "Done.", "session": "s1"}


@pytest.mark.parametrize("login", ["owner", "maintainer", "writer"])
def test_those_with_write_access_can_start_it(step, github, login):
    step.on("issues", github.label(login))
    assert post.prepare() == ["--changes=branch"]


@pytest.mark.parametrize("name", ["issues", "issue_comment"])
@pytest.mark.parametrize("login", ["triager", "app[bot]", "unknown"])
def test_others_cannot(step, github, login, name):
    step.on(name, github.label(login))
    with pytest.raises(UsageError, match="has no write access"):
        post.prepare()


def test_a_permission_that_cannot_be_read_starts_nothing(github):
    github.mishaps = [("permission", 403, {"message": "Resource not accessible by integration"}, {})]
    with pytest.raises(post.FAILURES, match="`permissions`"):
        post.prepare()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"body": "Other"}, "edited"),
        ({"title": "Other"}, "edited"),
        ({"state": "closed"}, "closed"),
        ({"labels": []}, "label"),
    ],
)
def test_an_issue_that_changed_after_the_label_is_refused(github, change, cause):
    github.issue |= change
    with pytest.raises(UsageError, match=cause):
        post.prepare()


@pytest.mark.parametrize("part", ["title", "body"])
@pytest.mark.parametrize(
    ("time", "login", "refused"),
    [
        ("11:58:00", "author", False),
        ("11:59:50", "writer", False),
        ("11:59:50", "author", True),
        ("12:00:01", None, True),
    ],
)
def test_an_edit_that_the_labeller_may_have_missed_is_refused(github, part, time, login, refused):
    time, user = f"2026-01-01T{time}Z", login and {"login": login}
    if part == "body":
        github.last_edit = {"lastEditedAt": time, "editor": user}
    else:
        github.events += [{"event": "subscribed"}] * 100 + [{"event": "renamed", "created_at": time, "actor": user}]
    if refused:
        with pytest.raises(UsageError, match="in the minute before"):
            post.prepare()
    else:
        assert post.prepare()


def test_what_could_not_be_delivered_is_refused_before_the_run(step):
    step.give(post="tweet")
    with pytest.raises(UsageError, match="use review or pull-request"):
        post.prepare()
    step.give(post="pull-request")
    step.scratch.git("switch", "--detach")
    with pytest.raises(UsageError, match="needs a branch"):
        post.prepare()
    step.give(changes="keep")
    with pytest.raises(UsageError, match="leave `changes` out"):
        post.prepare()


def test_the_models_words_make_one_commit_and_a_description_that_notify_nobody(step, github, result):
    description = "Fixes #3 for @all. [skip ci]\n\n- `a` is new\n- " + "word " * 20
    outcome = step.post(**result, data={"title": "Add a\nfor @all", "description": description})
    message, (pull,) = step.pushed(), github.pulls
    assert message.replace("\u200b", "").startswith("Add a for @all\n\nFixes #3 for @all. [skip ci]\n\n- `a` is new\n")
    assert max(map(len, message.split("\n"))) <= 72
    assert not [each for each in ("@all", "#3", "[skip ci]") if each in message + pull["title"] + pull["body"]]
    assert (pull["head"], pull["base"], outcome["url"]) == ("work", "main", pull["html_url"])
    assert "\n- `a` is new\n" in pull["body"] and "\n\nCloses #7.\n\n" in pull["body"] and "/runs/99)" in pull["body"]
    assert step.scratch.git("rev-parse", "work").strip() == outcome["commit"]
    assert not step.scratch.git("diff", result["commit"], "work") and not (step.scratch.repo / "a").exists()


@pytest.mark.parametrize(("given", "message"), [("", "Add files"), ("Mine\n\nSee #3.", "Mine\n\nSee #3.")])
def test_without_data_the_words_are_the_message_or_the_commits_and_the_reply(step, github, result, given, message):
    step.on("schedule", {})
    step.give(message=given)
    assert post.prepare() and not github.requests
    step.post(**result)
    (pull,) = github.pulls
    assert (step.pushed(), pull["title"]) == (f"{message}\n\nAgent-Box-Session: s1", message.partition("\n")[0])
    assert pull["body"].startswith("Done.\n\n---")


def test_no_change_opens_nothing(step, github):
    assert "url" not in step.post(text="It is unclear.") and not github.requests


def test_a_refused_pull_request_names_the_setting_and_the_pushed_branch(step, github, result):
    github.mishaps = [("POST", 403, {"message": "GitHub Actions is not permitted to create pull requests."}, {})]
    outcome = step.post(**result)
    assert "settings must also" in outcome["error"] and "work has been pushed" in outcome["error"]
    assert step.pushed() and outcome["commit"] == step.scratch.git("rev-parse", "work").strip()


def test_a_branch_that_someone_else_has_is_not_overwritten(step, github, result):
    step.scratch.git("push", "origin", "work")
    assert "git push failed" in step.post(**result)["error"] and not github.pulls
    assert step.pushed().count("Add files") == 2
