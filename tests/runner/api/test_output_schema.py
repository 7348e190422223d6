import json

import pytest

from agent_box import PolicyError, Settings, UsageError
from agent_box.runner.cli.flags import RunFlags
from agent_box.runner.cli.running import settings_from
from tests.support.model_server import after, bash, say, stalled

SCHEMA = {"type": "object", "required": ["line"], "properties": {"line": {"type": "integer"}}}
SHOWN = '"line":{"type":"integer"}'


def test_a_check_and_a_schema_share_the_attempts_and_a_replay_has_the_data(core):
    script = say('{"line": "seven"}'), bash("touch done"), say('```json\n{"line": 7}\n```')
    run = core.run(*script, output_schema=SCHEMA, check="test -e done", attempts=2).expect("completed")
    assert run.result.as_json()["data"] == {"line": 7} and core.has("done")
    first, second, _ = (request.text for request in run.server.requests)
    assert SHOWN in first
    assert "$.line: 'seven' is not of type 'integer'" in second and "test -e done\n```\nIts output" in second
    assert core.replay(run.session, strict=True).expect("completed").result.data == {"line": 7}


def test_a_reply_that_never_fits_delivers_nothing_and_a_resume_mends_it(core):
    run = core.run(bash("touch x"), then=say("Line seven."), output_schema=SCHEMA).expect("failed")
    assert len(run.server.requests) == 4 and "is not JSON" in run.result.error
    assert "data" not in run.result.as_json() and not core.has("x")
    again = core.resume(run.session, say('{"line": 7}'), prompt=None).expect("completed")
    assert again.result.data == {"line": 7} and core.has("x")


def test_an_earlier_reply_is_not_the_data_of_a_turn_that_was_cut_short(core):
    script = say('{"line": 1}'), after(core.interrupt, stalled(say("{")))
    assert not core.run(*script, output_schema=SCHEMA, check="false").expect("interrupted").result.has_data


def test_a_fork_and_a_compaction_keep_the_schema_and_false_drops_it(core):
    async def talk(session):
        await session.turn("One.")
        await session.compact()
        await session.turn("Two.")

    (path := core.folder / "schema.json").write_text(json.dumps(SCHEMA | {"type": ["object", "null"]}))
    run = core.converse(talk, say('{"line": 1}'), say("Notes."), say("null"), output_schema=path).expect("completed")
    assert SHOWN in run.server.requests[2].text and run.result.as_json()["data"] is None
    path.unlink()
    core.fork(run.session, say("Prose."), attempts=1).expect("failed")
    free = core.resume(run.session, say("Prose."), output_schema=False, changes="live").expect("completed")
    assert "fits it): none" in free.server.requests[0].text and not free.result.has_data


def test_a_secret_is_masked_however_the_json_spells_it(core):
    core.env["TOKEN"] = "hunter2-secret"
    policy = core.policy_file(sandbox={"pass_env": ["TOKEN"]})
    run = core.run(say('{"\\u0068unter2-secret": ["hunter2-secret"]}'), output_schema={}, policy_files=[policy])
    assert run.result.data == {"[masked:TOKEN]": ["[masked:TOKEN]"]}


def test_a_tasks_data_is_that_of_its_last_step_with_a_schema(core):
    steps = [
        {"id": "bad", "agent": "Try.", "schema": SCHEMA, "attempts": 1, "continue_on_error": True},
        {"if": "bad.json", "run": "touch unfit"},
        {"id": "find", "agent": "Find it.", "schema": SCHEMA},
        {"agent": "Explain line {{ find.json.line }}."},
    ]
    run = core.task(steps, say('{"line": "x"}'), say('{"line": 7}'), say("Prose.")).expect("completed")
    assert run.result.data == {"line": 7} and not core.has("unfit")
    assert "Explain line \n```\n7\n```" in run.server.requests[2].text


def test_the_callers_schema_is_for_a_tasks_last_agent_step(core):
    steps = [{"agent": "Look."}, {"agent": "Report."}, {"run": "true"}]
    run = core.task(steps, say("Prose."), say("Prose."), output_schema=SCHEMA, attempts=1).expect("failed")
    assert [SHOWN in request.text for request in run.server.requests] == [False, True]


@pytest.mark.parametrize(
    ("step", "settings", "cause"),
    [
        ({"agent": "Go.", "schema": {"type": "int"}}, {}, r"task.yaml:1: .*schema.* not a valid JSON Schema"),
        ({"run": "true", "schema": SCHEMA}, {}, "`agent` steps only"),
        ({"agent": "Go.", "schema": SCHEMA}, {"changes": "live"}, "--changes live"),
        ({"agent": "Go.", "schema": SCHEMA}, {"output_schema": SCHEMA}, "has its own schema"),
        ({"run": "true"}, {"output_schema": SCHEMA}, "this task has none"),
    ],
)
def test_a_task_that_cannot_work_starts_nothing(core, step, settings, cause):
    with pytest.raises((PolicyError, UsageError), match=cause):
        core.task([step], **settings)
    assert not list(core.home.glob("sessions/*"))


def test_settings_that_cannot_work_start_nothing(core):
    with pytest.raises(UsageError, match="--changes live"):
        core.run(output_schema=SCHEMA, changes="live")
    with pytest.raises(UsageError, match="can't be written as JSON"):
        core.run(output_schema={"enum": {1, 2}})
    with pytest.raises(UsageError, match="a dictionary"):
        Settings(output_schema=True)
    assert not list(core.home.glob("sessions/*"))


def test_a_conversation_refuses_a_schema_and_drops_a_recorded_one():
    with pytest.raises(UsageError, match="a conversation has none"):
        settings_from(RunFlags(output_schema="schema.json"), conversing=True)
    assert settings_from(RunFlags(), conversing=True).output_schema is False
    assert settings_from(RunFlags(output_schema="none")).output_schema is False
    assert settings_from(RunFlags()).output_schema is None
