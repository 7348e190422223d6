"""Awkward surroundings and awkward text."""

import os
import signal
import subprocess
import sys

import pytest

from tests.e2e.helpers import sentence, wait_for_file
from tests.support.model_server import bash, call, say
from tests.support.project import COMMAND, PATIENCE

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}


def test_a_reader_that_leaves_early_does_not_lose_the_work(project):
    """As in `agent-box run ... 2>&1 | head -1`."""
    server = project.serve(bash("touch a"), bash("touch b"))
    reading, writing = os.pipe()
    os.close(reading)
    command = [COMMAND, *project.arguments(server, output="text")]
    with open(writing, "wb") as pipe:
        subprocess.run(
            command, cwd=project.repo, env=project.env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe,
            timeout=PATIENCE,
        )  # fmt: skip
    (session,) = (project.home / "sessions").iterdir()
    assert project.log(session.name)[-1]["type"] == "turn_finished"
    assert project.has("a") and project.has("b")


def test_a_state_folder_that_cannot_be_used_is_named(project):
    project.home.write_text("")
    assert "AGENT_BOX_HOME" in sentence(project.run().expect(2))
    project.home.unlink()
    project.home.mkdir()
    (project.home / "stores").write_text("")
    assert "AGENT_BOX_HOME" in sentence(project.run().expect(2))


def test_a_file_name_cannot_forge_a_line_of_the_summary(project):
    run = project.run(bash(r"touch $'a\nagent-box: forged'"), output="text").expect(0)
    assert project.has("a\nagent-box: forged") and "\nagent-box: forged" not in run.stderr


def test_an_answer_that_the_locale_cannot_spell_is_still_printed(project):
    project.env["PYTHONIOENCODING"] = "latin-1"
    assert project.run(say("Done \u2713"), output="text").expect(0).stdout.startswith("Done")


def test_a_closed_terminal_ends_the_turn_like_any_other_signal(project, hang_ups):
    run = project.start(bash("echo half > a; touch /tmp/busy; sleep 999"))
    wait_for_file(project, "/tmp/busy")
    run.process.send_signal(signal.SIGHUP)
    assert run.expect(129, "interrupted").result["changed_files"] == ["a"]


def test_names_survive_a_locale_that_is_not_utf8(project):
    project.commit({"café/old.txt": "1\n", "gone-é": ""})
    project.env |= ASCII_LOCALE
    script = bash("echo 2 > café/old.txt; rm gone-é; touch dénied"), call("write", path="日本.txt", content="3\n")
    run = project.run(*script, flags=["--deny", "edit(dénied)"]).expect(0)
    assert run.result["changed_files"] == ["café/old.txt", "gone-é", "日本.txt"] and not project.has("dénied")
    assert project.read("café/old.txt") == "2\n" and project.read("日本.txt") == "3\n" and not project.has("gone-é")


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, file names are UTF-8 in every locale")
def test_a_program_in_such_a_locale_keeps_what_it_cannot_deliver(project):
    program = """
import agent_box, sys
model = agent_box.ModelSettings("openai-compatible/test", sys.argv[1])
result = agent_box.run("Go.", agent_box.Settings(mode="auto", model=model))
print(result.status, result.error)
"""
    project.commit({"café.txt": "1\n"})
    project.env |= ASCII_LOCALE
    command = [sys.executable, "-c", program, project.serve(bash("echo 2 | tee café.txt > menü.txt")).url]
    said = subprocess.check_output(command, cwd=project.repo, env=project.env, text=True, timeout=PATIENCE)
    assert said.startswith("conflict") and "PYTHONUTF8=1" in said
    project.cli("apply", "last").expect(0)
    assert project.read("café.txt") == project.read("menü.txt") == "2\n"
