import itertools
import os
import signal
import threading
from unittest import mock

import pytest

import agent_box
from agent_box import Hooks, Settings, testing
from tests.e2e.helpers import sentence, until
from tests.support.model_server import bash, say, stalled

FLAGS = ["--best-of", 3, "--check", "grep -qx right answer", "--attempts", 1]
TRIES = ("echo wrong > answer", "echo right > answer; seq 50 > litter", "echo right > answer")


def trying(*commands):
    """A model that gives each new conversation the next command, and then says that it is done."""
    waiting = iter(commands)
    return lambda seen: say("Done.") if seen.results else bash(next(waiting))


def test_the_smallest_change_that_passes_lands_and_plain_lines_name_each_candidate(project):
    run = project.run(then=trying(*TRIES), flags=FLAGS, output="text").expect(0)
    assert run.stdout == "Done.\n" and project.read("answer") == "right\n" and not project.has("litter")
    assert all(f"\n[{number}] ● check grep" in run.stderr for number in (1, 2, 3))
    for words in ("✗ failed", "✓ 51 lines, 2 files", "Changed 1 file: answer", "All 3 candidates: 6 steps", "undo"):
        assert words in run.stderr
    assert "litter" not in project.cli("diff", "last").stdout and not project.containers()


@pytest.mark.slow
def test_the_winner_goes_to_a_branch_after_one_set_up_and_events_name_their_session(project):
    flags = [*FLAGS, "--branch", "fix", "--setup", "touch ~/tool", "--publish", "0:3000"]
    run = project.run(then=trying(*TRIES), flags=flags, output="jsonl").expect(0, "completed")
    assert project.git("diff", "--name-only", "main", "fix") == "answer\n" and not project.has("answer")
    ended = {event["session"]: event["status"] for event in run.events if event["type"] == "turn_finished"}
    assert ended == {each["session"]: each["status"] for each in run.result["candidates"]}
    assert sorted(event["cached"] for event in run.events if event["type"] == "set_up_finished") == [False, True, True]
    assert "together used 6 steps" in run.stderr


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_race_delivers_nothing_and_leaves_sessions_to_resume(project, number):
    count = itertools.count()
    run = project.start(then=lambda seen: stalled(say("Hm")) if seen.results else bash(TRIES[next(count)]), flags=FLAGS)
    until(lambda: len(run.server.requests) == 6)
    run.process.send_signal(number)
    if number == signal.SIGINT:
        assert len(run.expect(130, "interrupted").result["candidates"]) == 3 and not project.containers()
    run.wait()
    until(lambda: not project.containers())
    assert not project.has("answer")
    sessions = [folder.name for folder in (project.home / "sessions").iterdir()]
    resumed = [project.resume(each, prompt=None, flags=["--changes", "keep"]) for each in sessions]
    assert sorted(each.code for each in resumed) == [0, 0, 1]


@pytest.mark.slow
def test_a_terminal_asks_for_trust_once_and_shows_the_candidates_side_by_side(project):
    project.commit({".agent-box/policy.yaml": "version: 1\nallow: ['bash(make *)']\n"})
    seen_on_screen = threading.Event()

    def reply(seen):
        return seen_on_screen.wait(60) and (say("Done.") if seen.results else bash("echo right > answer"))

    run = project.terminal(then=reply, flags=[*FLAGS, "--best-of", 2])
    run.child.expect("then Enter: ")
    run.child.sendline("y")
    run.child.expect(r"\[1\] [^\n]*step 1, thinking[^\n]*\[2\] [^\n]*step 1, thinking")
    seen_on_screen.set()
    asked = set()
    for _ in range(2):
        run.child.expect(r"Candidate (\d) asks")
        asked.add(run.child.match[1])
        run.child.expect(r"Allow\?")
        run.child.send("y")
    run.expect(0)
    assert asked == {"1", "2"} and "Candidate 1 has the smallest change" in run.stdout and project.has("answer")


@pytest.mark.slow
def test_only_a_run_with_a_prompt_takes_it(project):
    project.write({"task.yaml": "steps: [{run: 'true'}]\n", "batch.jsonl": '{"id": "a", "prompt": "Do it."}\n'})
    assert "give a prompt" in sentence(project.run(prompt=None, flags=FLAGS).expect(2))
    project.run().expect(0)
    for command in (("resume", "last"), ("replay", "last"), ("task", "task.yaml"), ("batch", "batch.jsonl")):
        assert "only `run`" in sentence(project.run(command=command, prompt=None, flags=FLAGS).expect(2))


@pytest.mark.slow
def test_python_runs_a_race_with_the_callers_own_model(project):
    def reply(request):
        return testing.say("Done.") if len(request.messages) > 2 else testing.call("bash", command=TRIES[2])

    settings = Settings(repo=project.repo, mode="auto", check="grep -qx right answer", best_of=2)
    with mock.patch.dict(os.environ, project.env, clear=True):
        result = agent_box.run("Do the task.", settings, Hooks(model=testing.ScriptedModel(*[reply] * 4)))
    assert [each.status for each in result.candidates] == ["completed"] * 2 and project.has("answer")
