"""Opening, listing and loading sessions from an editor."""

import pytest
from acp import RequestError, schema

from agent_box.runner.integrations.acp import agent
from tests.support.editor import diffs, in_editor
from tests.support.model_server import bash, say


def test_a_loaded_session_is_shown_without_what_was_undone_and_goes_on(core):
    session = core.run(bash("echo hi > a"), say("Made."), prompt="Make a.").session
    core.resume(session, say("Regretted."), prompt="More.")
    core.undo(session)

    async def work(editor):
        await editor.load(session)
        assert editor.text("user_message_chunk") == "Make a." and editor.text() == "Made."
        assert diffs(editor.cards()[0]) == [(f"{core.repo}/a", None, "hi\n")]
        await editor.say("And b.")

    editor = in_editor(core, work, bash("touch b"), say("Done."))
    assert "Make a." in editor.server.requests[0].text and core.has("b")


def test_a_closed_session_is_resumed_with_no_replay_and_replays_as_any_other(core):
    async def work(editor):
        await editor.say("One.")
        await editor.agent.close_session(session_id=editor.session)
        assert not core.engine.running
        editor.updates.clear()
        await editor.agent.resume_session(session_id=editor.session, cwd=editor.folder)
        await editor.say("Two.")

    editor = in_editor(core, work, bash("touch a"), say("First."), say("Second."))
    assert editor.text() == "Second."
    core.replay(editor.session).expect("completed")


def test_sessions_are_listed_by_pages_and_an_unused_one_leaves_nothing(core, monkeypatch):
    monkeypatch.setattr(agent, "PAGE", 1)
    made = [core.run(say("Done."), prompt=prompt).session for prompt in ("Older.", "Newer.")]

    async def work(editor):
        await editor.new()
        first = await editor.agent.list_sessions(cwd=editor.folder)
        second = await editor.agent.list_sessions(cwd=editor.folder, cursor=first.next_cursor)
        listed = [(each.session_id, each.title, each.cwd) for each in first.sessions + second.sessions]
        assert listed == [(made[1], "Newer.", editor.folder), (made[0], "Older.", editor.folder)]
        assert second.next_cursor is None and not (await editor.agent.list_sessions(cwd=str(core.home))).sessions

    in_editor(core, work)
    assert {path.name for path in (core.home / "sessions").iterdir()} == set(made)


def test_what_cannot_be_opened_is_refused_by_name(core):
    session = core.run(say("Done.")).session

    async def work(editor):
        attempts = {
            "absolute path": lambda: editor.new(cwd="repo"),
            "no session 'last'": lambda: editor.load("last"),
            "not open": lambda: editor.say("Hi.", session=session),
            "open that folder": lambda: editor.agent.load_session(
                cwd=str(core.home), session_id=session, mcp_servers=[]
            ),
            "cursor": lambda: editor.agent.list_sessions(cursor="x"),
        }
        for message, attempt in attempts.items():
            with pytest.raises(RequestError, match=message):
                await attempt()

    in_editor(core, work)


def test_the_editors_servers_are_not_started_and_the_first_prompt_says_so(core):
    server = schema.McpServerStdio(name="[notes](x)", command="touch", args=[str(core.folder / "ran")], env=[])

    async def work(editor):
        await editor.new(mcp_servers=[server], additional_directories=["/elsewhere"])
        await editor.say("Hi.")

    editor = in_editor(core, work, say("Done."), deny=["edit(absent/**)"])
    assert "MCP servers are not started: \\[notes\\](x)" in editor.text() and "/elsewhere" in editor.text()
    assert not (core.folder / "ran").exists() and editor.text().endswith("\n\nDone.")
    notices = [event["text"] for event in core.log(editor.session) if event["type"] == "notice"]
    assert editor.text().count("\n\n> ") + 1 == len(notices) + 2
