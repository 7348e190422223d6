"""A person at the terminal: typing while the agent works, one-key answers, and the commands that span sessions."""

import socket
import time
from contextlib import ExitStack, closing

import pytest

from tests.e2e.helpers import until, wait_for_file
from tests.e2e.test_terminal import READY, enter, talk
from tests.support import images
from tests.support.model_server import bash, call, say
from tests.support.project import TerminalRun

pytestmark = pytest.mark.slow

WAIT_LINE = "touch /tmp/waiting; until test -e /tmp/go; do sleep 0.05; done"
WAIT = bash(WAIT_LINE)


def go_on(project):
    images.docker("exec", *project.containers(), "touch", "/tmp/go")


def test_typing_is_shown_queued_taken_back_and_a_command_waits(project):
    run = talk(project, WAIT, say("Blue it is."))
    run.child.send("paint it\r")
    wait_for_file(project, "/tmp/waiting")
    run.child.send("use red\r")
    run.child.expect("queued: .*use red")
    run.child.send("\x1b[A\x17blue\r/status\rhalf a thought")
    run.child.expect("half a thought")
    go_on(project)
    run.child.expect(f"(?s)Blue it is.*Session .*{READY}.*half a thought")
    assert run.server.requests[1].messages[-1]["content"] == "use blue" and len(run.server.requests) == 2


def test_escape_gives_back_what_was_queued(project):
    run = talk(project, WAIT)
    run.child.send("deploy\r")
    wait_for_file(project, "/tmp/waiting")
    run.child.send("do not\r")
    run.child.expect("queued")
    run.child.send("\x1b")
    run.child.expect(f"(?s)Interrupted.*{READY}.*do not")
    assert len(run.server.requests) == 1


def test_typing_through_a_question_never_answers_it(project):
    run = talk(project, bash("touch a"), mode="ask")
    run.child.send("go\r")
    typed = "yes always say yes " * 4
    for character in typed:
        run.child.send(character)
        time.sleep(0.05)
    run.child.expect("Allow")
    run.child.send("and so on\r")
    run.child.expect("Allow")
    run.child.send("\rn\r")
    run.child.expect(READY)
    assert not project.has("a") and run.server.requests[-1].messages[-1]["content"] == f"{typed}and so on"


def test_a_long_write_is_folded_and_a_long_paste_too(project):
    rows = "".join(f"row {n}\n" for n in range(200))
    run = talk(project, call("write", path="a", content=rows), mode="ask")
    run.child.send(f"\x1b[200~{rows}\x1b[201~")
    run.child.expect("paste 1: 200 lines")
    run.child.send("\r")
    run.child.expect("Allow")
    assert "row 199" not in run.child.before and rows.strip() in run.server.requests[0].text
    run.child.send("v")
    run.child.expect("(?s)row 199.*Allow")
    run.child.send("y")
    run.child.expect(READY)
    assert project.read("a") == rows


def test_a_plan_is_made_read_only_and_carried_out_after_a_yes(project):
    run = talk(project, bash("touch early"), say("One step."), bash("touch late"), say("Made."))
    run.child.send("/plan add a file\r")
    run.child.expect("(?s)Carry this plan out.*Allow")
    run.child.send("y")
    run.child.expect(READY)
    assert "Read-only" in run.server.results[0] and project.has("late") and not project.has("early")


def test_new_and_resume_move_between_sessions(project):
    run = talk(project, say("About pears."), say("About plums."), say("Again."))
    enter(run, "pears?")
    enter(run, "/new")
    enter(run, "plums?")
    run.child.send("/resume pear\r")
    run.child.expect("1 of 1 sessions")
    assert "About pears" in enter(run, "")
    enter(run, "more")
    assert "pears" not in run.server.requests[1].text and "plums" not in run.server.requests[2].text
    run.child.sendeof()
    run.expect(0)
    with closing(TerminalRun(None, ["resume"], project.repo, project.env)) as picker:
        picker.child.expect("2 of 2 sessions")
        picker.child.send("plum\r")
        picker.child.expect("About plums")


def test_fork_keeps_the_credentials_in_the_models_address(project):
    server = project.serve(then=say("Done."))
    address = server.url.replace("://", "://me:open-sesame@")
    run = talk(project, flags=["--base-url", address])
    for message in ("one", "/fork", "two"):
        enter(run, message)
    assert [seen.headers["authorization"].split()[0] for seen in server.requests] == ["Basic", "Basic"]


def test_fork_goes_on_from_a_step_and_a_wrong_step_leaves_the_session_open(project):
    run = talk(project, bash("touch a"), bash("touch b"), say("Both made."), bash("ls"), say("Looked."))
    enter(run, "make two")
    assert "/fork" in enter(run, "/fork 9")
    assert "Forked" in enter(run, "/fork 1")
    enter(run, "look")
    assert run.server.results[-1].split() == ["README.md", "a"] and "touch b" not in run.server.requests[-1].text
    assert project.has("b")


def test_the_bare_command_talks_and_sets_up_at_once(project):
    project.cli().expect(2)
    for key, value in {
        "model": "openai-compatible/test",
        "base_url": project.serve().url,
        "sandbox.setup": "[echo ready]",
    }.items():
        project.cli("config", "set", key, value).expect(0)
    with closing(TerminalRun(None, [], project.repo, project.env | {"PROMPT_TOOLKIT_NO_CPR": "1"})) as run:
        run.child.expect(f"(?s)Set-up finished.*{READY}")
        assert "Done." in enter(run, "hello")


def test_commits_are_offered_a_branch(project):
    run = project.run(bash("touch a; git add a; git commit -qm 'Add a'")).expect(0)
    assert f"agent-box apply {run.session} --branch" in run.stderr
    project.cli("apply", run.session, "--branch", "mine").expect(0)
    assert project.git("log", "-1", "--format=%s", "mine") == "Add a\n"


def test_a_jobs_later_write_needs_its_own_yes(project):
    job = bash("until test -e /tmp/go; do sleep 0.05; done; touch late /tmp/done", background=True)
    allowed = "touch /tmp/go; until test -e /tmp/done; do sleep 0.05; done"
    flags = ["--approve", "effects", "--allow", "bash(touch *)", "--allow", "bash(test *)", "--allow", "bash(sleep *)"]
    run = project.run(job, bash(allowed), mode="ask", flags=flags).expect(3)
    assert "rolled back" in run.server.results[1] and not project.has("late")


def test_a_jobs_question_at_the_prompt_takes_no_message_for_an_answer(project):
    fetch = "touch /tmp/waiting; until test -e /tmp/go; do sleep 0.05; done; curl -s http://host.docker.internal:1"
    run = talk(project, bash(fetch, background=True), say("Started."), say("Fixed."))
    enter(run, "start")
    go_on(project)
    run.child.expect("Allow")
    for character in "please":
        run.child.send(character)
        time.sleep(0.4)
    run.child.expect("Allow")
    run.child.send("n\r")
    run.child.expect("Denied")
    run.child.send("\r")
    run.child.expect("Fixed")
    assert run.server.requests[-1].messages[-1]["content"] == "please"


def test_questions_that_outlast_the_turn_are_answered_one_by_one(project):
    with ExitStack() as servers:
        ports = [servers.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(3)]
        fetches = "".join(f"curl -s http://host.docker.internal:{port} & " for port in ports)
        run = talk(project, bash(fetches + WAIT_LINE), say("Finished."))
        run.child.send("start\r")
        run.child.expect("Allow")
        go_on(project)
        until(lambda: "turn_finished" in next(project.home.glob("sessions/*/events.jsonl")).read_text())
        for _ in ports[1:]:
            run.child.send("n\r")
            run.child.expect("Allow")
        run.child.send("n\r")
        until(lambda: next(project.home.glob("sessions/*/events.jsonl")).read_text().count('"answer":"no"') == 3)
    assert len(run.server.requests) == 2


def test_what_waits_goes_on_to_a_new_session(project):
    run = talk(project, WAIT, say("One."))
    run.child.send("first\r")
    wait_for_file(project, "/tmp/waiting")
    run.child.send("/new\r!echo $((6*7))-new\rhalf")
    run.child.expect("half")
    go_on(project)
    run.child.expect(f"(?s)To go on.*42-new.*{READY}.*half")


def test_what_is_typed_right_behind_a_command_is_not_lost(project):
    run = talk(project, say("About plums."))
    run.child.send("/new\rplums?\r")
    run.child.expect(f"(?s)About plums.*{READY}")
    run.child.send("/undoo\rpears?")
    run.child.expect(f"(?s)did you mean /undo.*{READY}.*pears")
    run.child.send("\x15/exit\rfigs?\r")
    assert "Not sent: figs?" in run.expect(0).stdout
