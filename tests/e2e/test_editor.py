"""`agent-box acp` as an editor starts it, with real containers."""

import asyncio
import json
import os
import subprocess
import sys

import pytest
from acp import spawn_agent_process

from tests.support.editor import Editor, diffs, words
from tests.support.model_server import bash, call, say
from tests.support.project import COMMAND, PATIENCE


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


@pytest.mark.parametrize("ending", ["input closed", "terminated"])
def test_an_editor_that_dies_in_a_turn_leaves_a_session_and_no_container(project, ending, capfd):
    async def work(editor, process):
        await editor.new()
        turn = asyncio.ensure_future(editor.say("Go."))
        await editor.until(lambda: any("begun" in words(card) for card in editor.cards() if "content" in card))
        process.terminate() if ending == "terminated" else process.stdin.close()
        await process.wait()
        await asyncio.gather(turn, return_exceptions=True)

    editor = in_editor(project, work, bash("touch a; seq 100; echo begun; seq 20; sleep 600"))
    assert editor.code == (143 if ending == "terminated" else 0)
    assert not project.containers() and capfd.readouterr().err == ""
    assert project.log(editor.session)[-1]["status"] == "interrupted"
    project.resume(editor.session, say("Done.")).expect(0, "completed")
    assert project.has("a")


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
    assert f"{os.fspath(sys.executable)} -m pip install" in done.stderr and "acp," in done.stderr
