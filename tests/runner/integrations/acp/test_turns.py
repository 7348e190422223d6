"""What an editor is shown of a turn."""

import asyncio
import base64
import io

import pytest
from acp import RequestError, schema
from PIL import Image

from tests.support.editor import diffs, in_editor, words
from tests.support.model_server import Answer, bash, call, delta, error, event, raw, say, stalled
from tests.support.subagents import delegate, read, team


def saying(*messages):
    async def work(editor):
        editor.reasons = [await editor.say(message) for message in messages]

    return work


def test_text_and_reasoning_stream_and_the_context_is_counted(core):
    pieces = delta(reasoning_content="Hm."), delta(content="It "), delta(content="\x1b[31mis."), delta("stop"), "[DONE]"
    editor = in_editor(core, saying("Is   it?"), raw(*map(event, pieces)))
    assert editor.reasons == ["end_turn"] and editor.text("agent_thought_chunk") == "Hm."
    assert [each.content.text for each in editor.of("agent_message_chunk")][-2:] == ["It ", "is."]
    assert 0 < editor.of("usage_update")[0].used < editor.of("usage_update")[0].size
    assert [each.title for each in editor.of("session_info_update")] == ["Is it?"]


def test_calls_have_diffs_and_places_as_the_editor_spells_them(core):
    core.commit({"a.txt": "old\n", "gone": "x\n"})
    (link := core.folder / "link").symlink_to(core.repo)
    script = (
        call("read", path="/workspace/a.txt", offset=1),
        call("edit", path="a.txt", old_string="old", new_string="new"),
    )
    landed = []

    def look(_):
        landed.append(core.read("a.txt"))
        return bash("echo made > b.txt; rm gone")

    editor = in_editor(core, saying("Go."), *script, look, say("Done."), folder=link)
    reading, edit, command = editor.cards()
    assert landed == ["new\n"]
    assert reading["kind"] == "read" and reading["locations"] == [{"path": f"{link}/a.txt", "line": 1}]
    assert edit["status"] == "completed" and diffs(edit) == [(f"{link}/a.txt", "old\n", "new\n")]
    assert diffs(command) == [(f"{link}/b.txt", None, "made\n"), (f"{link}/gone", "x\n", "")]
    assert "Deleted: gone" in words(command) and command["raw_input"] == {"command": "echo made > b.txt; rm gone"}


def test_refused_and_broken_calls_fail_with_their_reasons(core):
    broken = Answer(calls=(("read", "{"), ("nothing", "{}")))
    script = call("write", path="README.md", content="x"), bash("echo x > README.md"), broken, say("Done.")
    editor = in_editor(core, saying("Go."), *script, deny=["edit(README.md)"])
    assert [status for _, status in editor.titles()] == ["failed"] * 4
    denied, rolled_back, *_ = editor.cards()
    assert denied["title"] == "write README.md" and "denied" in words(denied)
    assert not diffs(rolled_back) and "> Denied edit(README.md)" in editor.text()


def test_subagents_calls_are_shown_and_their_words_are_not(core):
    script = team([delegate("left", "right")], left=[read(), say("Secretly.")], right=[read(), say("Secretly.")])
    editor = in_editor(core, saying("Go."), then=script)
    titles = "Subagent 1.1: read README.md", "Subagent 1.2: read README.md", "delegate left", "delegate right"
    assert sorted(editor.titles()) == [(title, "completed") for title in titles]
    assert "Secretly" not in editor.text()


def test_a_models_failure_is_an_error_and_a_limit_is_a_reason(core):
    async def work(editor):
        with pytest.raises(RequestError, match="no such model"):
            await editor.say("One.")
        assert await editor.say("Two.") == "max_turn_requests"

    editor = in_editor(core, work, error(404, "no such model"), then=lambda _: bash("ls"), max_steps=3)
    assert "step" in editor.text()


def test_cancel_ends_the_command_and_the_prompts_that_wait(core):
    async def work(editor):
        await editor.new()
        prompts = asyncio.gather(editor.say("One."), editor.say("Two."))
        await editor.until(lambda: editor.cards())
        await editor.agent.cancel(session_id=editor.session)
        assert await prompts == ["cancelled", "cancelled"]
        assert editor.titles() == [("bash sleep 600", "failed")]
        assert await editor.say("Three.") == "end_turn"

    editor = in_editor(core, work, bash("sleep 600"), say("Here."))
    assert "Two." not in editor.server.requests[-1].text


def test_sessions_work_side_by_side(core):
    async def work(editor):
        slow = (await editor.new()).session_id
        waiting = asyncio.ensure_future(editor.say("Slowly.", session=slow))
        await editor.until(lambda: "Hm" in editor.text(session=slow))
        await editor.new()
        assert await editor.say("Quickly.") == "end_turn"
        assert "Quick." in editor.text() and "Quick." not in editor.text(session=slow)
        await editor.agent.close_session(session_id=slow)
        assert await waiting == "cancelled"

    in_editor(core, work, stalled(say("Hm")), say("Quick."))


def embedded(uri, text):
    return schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri=uri, text=text))


def link(uri):
    return schema.ResourceContentBlock(uri=uri, name="a link")


def picture(data):
    return schema.ImageContentBlock(data=data, mime_type="image/png")


def test_pictures_selections_and_links_reach_the_model(core):
    Image.new("RGB", (3, 2)).save(png := io.BytesIO(), "PNG")
    (core.folder / "outside.txt").write_text("not for the model")
    blocks = (
        *(
            "Compare",
            link((core.repo / "my file.py").as_uri()),
            "with",
            embedded(f"file://{core.repo}/b.py#L2:3", "x = 1"),
        ),
        *(picture(base64.b64encode(png.getvalue()).decode()), link(f"file://{core.folder}/outside.txt")),
        link("https://example.com/a"),
    )
    editor = in_editor(core, lambda editor: editor.say(*blocks), say("Done."))
    [request] = editor.server.requests
    assert (
        f"Compare my file.py with b.py#L2:3 picture-2 {core.folder}/outside.txt https://example.com/a" in request.text
    )
    assert "Attached, b.py#L2:3:\n```\nx = 1\n```" in request.text and b"data:image/png;base64," in request.raw
    assert "not for the model" not in request.text and "only the name of" in editor.text()


def test_what_is_hidden_from_the_agent_is_not_attached(core):
    core.write({".env": "A=1", "private/plan.txt": "B=2"})
    (core.repo / "alias").symlink_to("private/plan.txt")
    blocks = [embedded((core.repo / name).as_uri(), "hush") for name in (".env", "private/plan.txt", "alias")]
    editor = in_editor(core, lambda editor: editor.say("See", *blocks), say("Done."), deny=["read(private/**)"])
    assert "hush" not in editor.server.requests[0].text and editor.text().count("Not attached") == 3


def test_a_prompt_that_cannot_be_used_is_refused_and_the_session_goes_on(core):
    bad = {
        "base64": [picture("?")],
        "neither UTF-8 text nor|damaged": [picture("AAAA")],
        "audio": [schema.AudioContentBlock(data="AAAA", mime_type="audio/wav")],
        "empty": [" "],
        "over 1 MiB": [embedded("file:///big", "x" * (2 << 20))],
        "at most": [embedded("file:///a", "x")] * 100,
        "no URI": [link("http://[")],
        "did you mean /undo": ["/undoo"],
    }

    async def work(editor):
        for message, blocks in bad.items():
            with pytest.raises(RequestError, match=message):
                await editor.say(*blocks)
        assert await editor.say("Now.") == "end_turn"

    assert "Attached" not in in_editor(core, work, say("Done.")).server.requests[0].text


def test_a_broken_policy_refuses_the_message_with_its_attachments(core):
    async def work(editor):
        await editor.new()
        core.write({".agent-box/policy.yaml": "deny: ["})
        with pytest.raises(RequestError, match=r"policy\.yaml"):
            await editor.say("One", embedded("file:///a", "stale"))
        core.write({".agent-box/policy.yaml": "deny: ['bash(rm *)']"})
        await editor.say("Two.")

    editor = in_editor(core, work, say("Done."))
    assert "stale" not in editor.server.requests[0].text and "this session follows it" in editor.text()


def test_slash_commands_are_offered_and_work(core):
    core.commit({".claude/commands/greet.md": "Greet $ARGUMENTS warmly."})

    async def work(editor):
        await editor.new()
        await editor.until(lambda: editor.of("available_commands_update"))
        offered = {each.name for each in editor.of("available_commands_update")[0].available_commands}
        assert {"undo", "diff", "compact", "plan", "greet"} <= offered and not {"exit", "new"} & offered
        await editor.say("/greet the world")
        await editor.say("/diff")
        assert diffs(editor.cards()[-1]) == [(f"{core.repo}/a", None, "hi\n")] and core.has("a")
        await editor.say("/undo")
        assert "Removed from the working tree: a" in editor.text() and not core.has("a")
        await editor.say("!echo mine")
        assert editor.titles()[-1] == ("! echo mine", "completed") and "mine" in words(editor.cards()[-1])
        await editor.say("/mode edit")
        assert editor.of("current_mode_update")[-1].current_mode_id == "edit"
        for message in ("/status", "/help", "Again.", "/compact"):
            await editor.say(message)

    editor = in_editor(core, work, bash("echo hi > a"), say("Done."), say("Yes."), say("A gist."))
    assert "Greet the world warmly." in editor.server.requests[0].text
    assert all(part in editor.text() for part in ("- **Changes**: live", "**/greet**", "replaced by a summary"))
    assert "A gist." not in editor.text()


def test_kept_changes_are_named_and_applied(core):
    async def work(editor):
        await editor.say("Go.")
        assert "Not in the working tree: a." in editor.text() and not core.has("a")
        await editor.say("/apply")

    in_editor(core, work, bash("touch a"), say("Done."), changes="keep")
    assert core.has("a")


def test_a_check_takes_the_place_of_live_changes(core):
    editor = in_editor(core, saying("Go."), bash("touch a"), say("Done."), check="cat a")
    assert editor.titles()[-1] == ("check cat a", "completed") and core.has("a")
