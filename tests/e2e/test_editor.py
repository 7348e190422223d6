"""`agent-box acp` as an editor starts it, with real containers."""

import asyncio
import json
import subprocess
import sys

import pytest
from acp import spawn_agent_process

from tests.support.editor import Editor, diffs, words
from tests.support.model_server import bash, call, say
from tests.support.project import COMMAND, PATIENCE

ENDLESS = "touch a; seq 100; echo begun; seq 20; sleep 600"


def in_editor(project, work, *answers, mode="auto", choices=()):
    """Awaits `work(editor, process)`."""
    arguments = project.arguments(project.serve(*answers), prompt=None, command=["acp"], mode=mode, output=None)

    async def main():
        editor = Editor(project.repo, choices)
        started = spawn_agent_process(
            editor, COMMAND, *arguments, env=project.env, cwd=project.folder, transport_kwargs={"stderr": None}
        )
        async with asyncio.timeout(PATIENCE), started as (_, process):
            await editor.initialize()
            await work(editor, process)
            process.stdin.close()
            editor.code = await process.wait()
        return editor

    return asyncio.run(main())


def test_an_editor_approves_follows_and_undoes(project, capfd):
    async def work(editor, process):
        assert await editor.say("Fix it.") == "end_turn"
        edit, command = editor.cards()[-2:]
        change = (f"{project.repo}/README.md", "# A scratch project\n", "# A fine project\n")
        assert diffs(editor.questions[0][0]) == diffs(edit) == [change] and "/workspace" in words(command)
        assert project.read("README.md") == change[2]
        process.stdin.write(b"not JSON\n")
        await editor.say("/undo")
        assert project.read("README.md") == change[1]

    edit = call("edit", path="README.md", old_string="scratch", new_string="fine")
    editor = in_editor(project, work, edit, bash("pwd; touch a"), say("Done."), mode="ask", choices=["yes", "yes"])
    assert editor.code == 0 and not project.containers() and capfd.readouterr().err == ""


@pytest.mark.parametrize("ending", ["input closed", pytest.param("terminated", marks=pytest.mark.slow)])
def test_an_editor_that_dies_in_a_turn_leaves_a_session_and_no_container(project, ending, capfd):
    async def work(editor, process):
        await editor.new()
        turn = asyncio.ensure_future(editor.say("Go."))
        await editor.until(lambda: any("begun" in words(card) for card in editor.cards() if "content" in card))
        process.terminate() if ending == "terminated" else process.stdin.close()
        await process.wait()
        await asyncio.gather(turn, return_exceptions=True)

    editor = in_editor(project, work, bash(ENDLESS))
    assert editor.code == (143 if ending == "terminated" else 0)
    assert not project.containers() and capfd.readouterr().err == ""
    assert project.log(editor.session)[-1]["status"] == "interrupted"
    project.resume(editor.session, say("Done.")).expect(0, "completed")
    assert project.has("a")


@pytest.mark.slow
def test_a_session_whose_agent_was_killed_is_loaded_and_goes_on(project):
    async def kill(editor, process):
        await editor.new()
        turn = asyncio.ensure_future(editor.say("Go."))
        await editor.until(lambda: any("begun" in words(card) for card in editor.cards() if "content" in card))
        process.kill()
        await asyncio.gather(turn, return_exceptions=True)

    session = in_editor(project, kill, bash(ENDLESS)).session

    async def load(editor, _):
        await editor.load(session)
        assert editor.titles() == [(f"bash {ENDLESS}", "failed")]
        assert await editor.say("Go on.") == "end_turn"

    assert in_editor(project, load, say("Done.")).code == 0
    assert project.has("a") and not project.containers()


def test_only_the_protocol_is_on_stdout(project):
    run = project.cli("acp", "--verbose", stdin="{\n").expect(0)
    assert json.loads(run.stdout)["error"]["code"] == -32700 and run.stderr
    for flags in (["--output", "json"], ["--best-of", 2]):
        assert project.cli("acp", *flags).expect(2).stdout == ""


def test_a_missing_extra_names_the_command_that_installs_it():
    script = "import sys; sys.modules['acp'] = None; from agent_box.runner.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "acp"], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == 2 and done.stdout == ""
    assert f"{sys.executable} -m pip install" in done.stderr and "acp," in done.stderr
