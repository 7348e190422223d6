"""Task files, performed."""

import pytest

from agent_box import ModelSettings, UsageError
from tests.support.model_server import bash, error, say


def test_values_flow_between_steps_as_data(core):
    steps = [
        {"id": "scan", "run": """echo '{"items": [{"name": "$(x)"}]}'"""},
        {"id": "broken", "run": "sleep 600", "timeout": 0.01, "continue_on_error": True},
        {"id": "skipped", "if": "scan.json.absent", "run": "touch never"},
        {"id": "ask", "if": "not skipped.failed", "agent": "{{ scan.json.items[-1].name }} {{ broken.error }}"},
        {"run": 'echo "$INPUT_NOTE|$A" > out', "env": {"A": "{{ ask.json.pick }}"}},
    ]
    reply = say('```json\n{"pick": "`b`"}\n```')
    run = core.task({"inputs": {"note": {}}, "steps": steps}, reply, inputs={"note": "{{ x }}"}).expect("completed")
    prompt = run.server.requests[0].messages[-1]["content"]
    assert prompt.startswith("```\n$(x)\n```") and "timed out" in prompt
    assert core.read("out") == "{{ x }}|`b`\n" and run.result.changed_files == ("out",)
    assert core.replay(run.session).expect("completed").result.changed_files == ("out",)
    core.undo(run.session)
    assert not core.has("out")


def test_a_steps_check_sends_the_agent_back(core):
    run = core.task([{"agent": "Fix it.", "check": "test -e fixed"}], say("Done."), bash("touch fixed"))
    assert (run.expect("completed").result.check, run.result.steps) == (0, 3) and core.has("fixed")


@pytest.mark.parametrize("goal", [{"check": "false"}, {"schema": {"type": "object"}}], ids=["check", "schema"])
@pytest.mark.parametrize(("own", "flag", "turns"), [(None, None, 3), (None, 2, 2), (1, None, 1), (1, 1, 1), (1, 2, 1)])
def test_a_steps_attempts_are_its_own_or_else_the_flags(core, goal, own, flag, turns):
    step = {"agent": "Try.", **goal} | ({"attempts": own} if own else {})
    run = core.task([step], attempts=flag).expect("failed")
    assert len(run.server.requests) == turns
    assert ("task.yaml:1: this step keeps its own `attempts` of 1" in run.notices) == ((own, flag) == (1, 2))


def test_what_no_step_can_use_is_named(core):
    step = {"agent": "Go.", "env": {"A": "1"}}
    assert "`env` does not reach the agent" in core.task([step]).expect("completed").notices
    assert "`env`" not in core.task([step | {"check": "true"}]).expect("completed").notices
    with pytest.raises(UsageError, match="--attach is for the first agent step"):
        core.task([{"run": "true"}], attach=["README.md"])


def test_a_failing_step_stops_the_task_and_delivers_nothing(core):
    run = core.task([{"run": "touch a"}, {"id": "b", "run": "exit 3"}, {"run": "touch c"}]).expect("failed")
    assert "task.yaml:1: step b: The command exited with 3" in run.result.error
    assert run.result.changed_files == ("a",) and not core.has("a")
    with pytest.raises(UsageError, match="inside a task"):
        core.resume(run.session, prompt=None)
    run = core.task([{"id": "a", "run": "echo text"}, {"agent": "{{ a.json.x }}"}]).expect("failed")
    assert "not JSON" in run.result.error and not run.server.requests


def test_a_replay_runs_a_tasks_commands_and_path_rules_bind_them(core):
    run = core.task([{"run": "date +%N > stamp; touch locked"}], deny=["edit(locked)"]).expect("completed")
    assert core.has("stamp") and not core.has("locked")
    assert "stamp" in core.replay(run.session).expect("diverged").result.divergence.what


def test_a_task_comes_from_the_ref_and_needs_no_model_without_an_agent_step(core):
    core.commit({"ci/task.yaml": "steps: [run: touch base]"})
    core.write({"ci/task.yaml": "steps: [run: touch pull-request]"})
    del core.env["LLM_API_KEY"]
    core.task("ci/task.yaml", policy_ref="main", mode=None, model=ModelSettings()).expect("completed")
    assert core.has("base") and not core.has("pull-request")


@pytest.mark.parametrize("noise", ["warning", '{"n": 0}', "[1"])
def test_json_comes_from_standard_output_alone(core, noise):
    scan = {"id": "scan", "run": f"""echo '{noise}' >&2; echo '{{"n": 7}}'; echo '{noise}' >&2"""}
    use = {"run": 'echo "$N $ALL" > seen', "env": {"N": "{{ scan.json.n }}", "ALL": "{{ scan.output }}"}}
    core.task([scan, use]).expect("completed")
    assert core.read("seen") == f'7 {noise}\n{{"n": 7}}\n{noise}\n'


def test_other_text_on_standard_output_is_named_as_the_cause(core):
    steps = [{"id": "scan", "run": "echo banner; echo '[1]'"}, {"run": "true", "env": {"N": "{{ scan.json[0] }}"}}]
    said = core.task(steps).expect("failed").result.error
    assert "not JSON" in said and "stderr" in said


def test_a_stopped_command_says_which_limit_it_hit(core):
    said = core.task([{"run": "echo '[not this]'; sleep 600", "timeout": 0.01}]).expect("failed").result.error
    assert "was stopped: timed out" in said and "not this" not in said


def test_a_forgiven_block_does_not_carry_over_and_each_step_has_its_own_reply(core):
    steps = [
        {"id": "first", "agent": "One.", "continue_on_error": True},
        {"id": "second", "agent": "Two.", "continue_on_error": True},
        {"run": 'echo "$A,$B" > seen', "env": {"A": "{{ first.output }}", "B": "{{ second.output }}"}},
    ]
    core.task(steps, bash("touch no"), say("Could not."), error(400, "bad"), mode="ask").expect("completed")
    assert core.read("seen") == "Could not.,\n" and not core.has("no")


def test_a_task_without_an_agent_records_no_model(core):
    session = core.task([{"run": "touch a"}], model=ModelSettings()).expect("completed").session
    core.env["AGENT_BOX_MODEL"] = "openai-compatible/later"
    server = core.serve(say("Hello."))
    assert core.resume(session, model=ModelSettings(base_url=server.url)).expect("completed").result.text == "Hello."


def test_only_a_command_whose_json_is_used_has_its_streams_read_apart(core):
    steps = [{"id": "a", "run": "echo 1"}, {"id": "b", "run": "echo 2"}, {"if": "b.json", "agent": "{{ a.output }}"}]
    run = core.task(steps, bash("ls /outputs")).expect("completed")
    assert run.server.results == ["task2.stdout"]
    core.replay(run.session, strict=True).expect("completed")
