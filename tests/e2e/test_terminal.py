import re
import signal
from pathlib import Path

import pytest

from tests.e2e.helpers import until
from tests.support.model_server import bash, call, say, stalled

READY = r"\x1b\[\?2004h[^\n]*?─"  # the prompt turns bracketed paste on, and draws its rule


def talk(project, *answers, mode="auto", **options):
    project.env |= {"PROMPT_TOOLKIT_NO_CPR": "1", "COLUMNS": "80"}
    run = project.terminal(*answers, prompt=None, mode=mode, **options)
    run.child.expect(READY)
    return run


def enter(run, keys):
    """Returns what is shown up to the next prompt."""
    run.child.send(keys + "\r")
    run.child.expect(READY)
    return run.child.before


def test_an_interrupt_keeps_the_conversation_and_a_resume_recalls_it(project):
    run = talk(project, bash("echo started-$((6*7)); sleep 600"), bash("echo new > a"), say("Made **it**."))
    run.child.send("first\r")
    run.child.expect("started-42")
    run.child.sendintr()
    run.child.expect(f"(?s)Interrupted.*{READY}")
    shown = enter(run, "\x1b[200~pasted\rlines\x1b[201~\\\rmore\nend")
    assert "Changed 1 file: a" in shown and "2 steps" in shown and project.read("a") == "new\n"
    assert "first" in run.server.requests[-1].text and "pasted\nlines\nmore\nend" in run.server.requests[-1].text
    run.child.sendeof()
    assert "agent-box resume" in run.expect(0).stdout and project.containers() == []

    again = talk(project, say("Again."), command=("resume", "last"))
    assert "pasted" in again.stdout and "Made " in again.stdout
    again.child.send("\x1b[A")
    again.child.expect("pasted")
    enter(again, "")
    assert again.server.requests[0].text.count("pasted\nlines") == 2


def test_the_commands(project):
    write = call("write", path="a", content="fresh\n")
    script = write, say("One."), say("Two."), say("A summary."), bash("touch b"), say("Three.")
    run = talk(project, *script, flags=["--changes", "keep"])
    assert "/compact" in enter(run, "/help") and "did you mean /diff?" in enter(run, "/dif")
    assert "nothing to compact" in enter(run, "/compact") and "no mode" in enter(run, "/mode wild")
    assert "/apply" in enter(run, "/etc/hosts is a path") and not project.has("a")
    assert "fresh" in enter(run, "/diff")
    assert "Applied 1 file" in enter(run, "/apply") and project.has("a")
    assert "Removed" in enter(run, "/undo") and not project.has("a")
    enter(run, "/model openai-compatible/other")
    enter(run, "second")
    assert run.server.requests[-1].body["model"] == "other" and "/etc/hosts" not in run.server.requests[-1].text
    assert "summary" in enter(run, "/compact") and "4 steps" in enter(run, "/cost")
    enter(run, "/mode read-only")
    assert "Read-only file system" in enter(run, "third") and "A summary." in run.server.requests[-1].text
    run.child.send("/exit\r")
    run.expect(0)


def test_leaving_with_kept_changes_gives_a_reminder(project):
    run = talk(project, bash("touch a"), say("Done."), flags=["--changes", "keep"])
    enter(run, "go")
    run.child.sendeof()
    run.child.expect(r"(?s)never applied, to 1 file: a.*agent-box apply \w+")
    run.expect(0)


def test_leaving_at_once_leaves_no_session(project):
    run = talk(project)
    run.child.send("draft\x03\x03\x03")
    assert not run.expect(0).server.requests and not list((project.home / "sessions").iterdir())


@pytest.mark.parametrize("busy", [False, True])
@pytest.mark.slow
def test_sigterm_gives_the_terminal_back(project, busy):
    run = talk(project, stalled(say("Thinking aloud")))
    if busy:
        run.child.send("go\r")
        run.child.expect("aloud")
    run.child.kill(signal.SIGTERM)
    run.expect(143)
    assert run.stdout.rfind("\x1b[?25h") > run.stdout.rfind("\x1b[?25l") and project.containers() == []


def test_a_closed_terminal_leaves_a_whole_log(project, hang_ups):
    run = talk(project, bash("echo started-$((6*7)); sleep 600"))
    run.child.send("go\r")
    run.child.expect("started-42")
    run.child.ptyproc.fileobj.close()
    until(lambda: not run.child.isalive())
    (session,) = (project.home / "sessions").iterdir()
    assert project.log(session.name)[-1]["status"] == "interrupted" and project.containers() == []


@pytest.mark.slow
def test_a_dumb_terminal_gets_no_escapes(project):
    project.env["TERM"] = "dumb"
    run = project.terminal(bash(r"printf '\033[2Jout'; touch a"), say("All \x1b[1mdone."), prompt=None, mode="auto")
    run.child.expect("> $")
    run.child.send("one\\\ntwo\n")
    run.child.expect(r"(?s)All done\..*> $")
    run.child.sendeof()
    assert "\x1b" not in run.expect(0).stdout and "one\ntwo" in run.server.requests[0].text


@pytest.mark.slow
def test_the_readme_shows_a_real_session(project):
    project.commit({"calc.py": "def add(a, b):\n    return a - b\n"})
    fix = call("edit", path="calc.py", old_string="a - b", new_string="a + b")
    run = talk(project, fix, say("Fixed: `add` now adds."), mode="ask")
    run.child.send("fix add() in calc.py\r")
    run.child.expect("Allow")
    run.child.send("y")
    run.child.expect(READY)
    enter(run, "/undo")
    shown = "".join(re.sub(r"\x1b\[[?0-9;]*[A-Za-z]", "", run.stdout).split())
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    for line in re.search(r"```text\n(.*?)```", readme, re.DOTALL)[1].splitlines():
        assert "".join(line.split()) in shown, line
