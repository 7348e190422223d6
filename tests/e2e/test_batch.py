"""Many sessions in one process."""

import json
import threading
import time

import pytest

from tests.e2e.helpers import until, wait_for_file
from tests.support.model_server import bash, error, say

pytestmark = pytest.mark.slow


def batch(project, entries, answer, *flags):
    path = project.folder / "batch.jsonl"
    path.write_text(
        "".join(json.dumps({"id": name, "prompt": f"job {name}", **more}) + "\n" for name, more in entries.items())
    )
    return project.start(then=answer, command=("batch", path), prompt=None, output="jsonl", flags=flags)


def job(seen):
    return next(m["content"] for m in seen.messages if str(m["content"]).startswith("job "))[4:]


def statuses(run):
    return {result["id"]: result["status"] for result in run.events}


def test_failures_stay_apart_and_set_up_runs_once(project, site):
    project.env["AGENT_BOX_OVERLAY"] = "0"  # or the volumes would include a base's
    entries = {
        "a": {},
        "b": {"check": "false"},
        "c": {"repo": "absent"},
        "d": {"policy": str(project.policy(deny=["bash"])[1])},
    }
    flags = "--setup", f"curl -s {site.name}", "--allow", f"net({site.name})", "--attempts", 1
    run = batch(
        project, entries, lambda seen: say("Done.") if seen.results else bash(f"touch {job(seen)}"), *flags
    ).expect(1)
    assert statuses(run) == {"a": "completed", "b": "failed", "c": "failed", "d": "completed"}
    assert {each["id"]: each["changed_files"] for each in run.events} == {"a": ["a"], "b": ["b"], "c": [], "d": []}
    assert len(site.paths) == 1 and project.git("status", "--porcelain") == "" and len(project.volumes()) == 3
    assert {each["status"] for each in json.loads(project.cli("sessions", "--output", "json").stdout)} == {
        "completed",
        "failed",
    }
    assert "--model" in project.cli("batch", project.folder / "batch.jsonl").expect(2).stderr


def test_after_a_kill_it_goes_on_where_it_stopped(project):
    def answer(seen):
        return say("Done.") if seen.results or job(seen) != "b" else bash("touch half; sleep 600")

    entries = {"a": {}, "b": {}, "c": {}}
    first = batch(project, entries, answer, "--jobs", 1)
    wait_for_file(project, "half")
    assert "another process" in batch(project, entries, answer).expect(2).stderr
    first.process.kill()
    until(lambda: not project.containers())
    again = batch(project, entries, answer).expect(0)
    results = {each["id"]: each for each in again.events}
    assert results["a"]["skipped"] and results["b"]["changed_files"] == ["half"]
    assert sorted(map(job, again.server.requests)) == ["b", "c"] and "unknown" in again.server.results[0]


def test_an_entry_whose_session_is_gone_says_that_it_starts_afresh(project):
    (stopped,) = batch(project, {"a": {}}, error(400, "bad")).expect(1).events
    project.cli("rm", stopped["session"]).expect(0)
    again = batch(project, {"a": {}}, say("Done.")).expect(0)
    assert f"note: a: It starts afresh, since session {stopped['session']} can't be resumed" in again.stderr


def test_one_budget_and_ctrl_c(project):
    entries = {name: {} for name in "abc"}
    run = batch(project, entries, say("Done."), "--jobs", 1, "--token-budget", 100).expect(1)
    assert statuses(run) == {"a": "completed", "b": "limit", "c": "limit"} and len(run.server.requests) == 1
    run = batch(project, entries, bash("touch up; sleep 600"), "--jobs", 1)
    wait_for_file(project, "up")
    run.process.send_signal(2)
    assert statuses(run.expect(130)) == {"a": "completed", "b": "interrupted"}
    assert json.loads(project.cli("sessions", "--output", "json").stdout)[0]["status"] == "interrupted"
    run = batch(project, entries, bash("sleep 600"), "--time-budget", 2).expect(1)
    assert statuses(run) == {"a": "completed", "b": "limit", "c": "limit"}


def test_a_rate_limit_holds_every_session_back(project):
    both, refused, later = threading.Barrier(2), [], []

    def answer(seen):
        if refused and (seen.results or job(seen) == "a"):
            later.append(time.monotonic())
            return say("Done.")
        both.wait(60)
        if job(seen) == "b":
            until(lambda: any(b'"step_failed"' in log.read_bytes() for log in project.home.glob("sessions/*/*.jsonl")))
            return bash("true")
        refused.append(time.monotonic())
        return error(429, "slow down", {"Retry-After": "3"})

    batch(project, {"a": {}, "b": {}}, answer).expect(0)
    assert len(later) == 2 and min(later) >= refused[0] + 3
