"""JSON lines, checks and task files."""

import json
import subprocess
from pathlib import Path

import jsonschema

from agent_box.runner.log.schema import json_schema
from tests.e2e.helpers import wait_for_file
from tests.support.model_server import bash, error, say
from tests.support.project import COMMAND

ROOT = Path(__file__).parents[2]
SCHEMA = ROOT / "docs" / "internals" / "events.schema.json"


def test_the_published_schema_is_current():
    assert SCHEMA.read_text() == json_schema(), f"run: python -m agent_box.runner.log.schema > {SCHEMA}"


def test_json_lines_match_the_log_and_the_schema_and_end_with_a_result_after_sigterm(project):
    project.env["GITHUB_ACTIONS"] = "true"
    script = error(500, "oops"), bash("echo '##[error]x'; touch a"), bash("touch b; sleep 600")
    run = project.start(*script, output="jsonl")
    wait_for_file(project, "b")
    run.process.terminate()
    *events, result = run.expect(143, "interrupted").events
    assert [event["type"] for event in events] == [entry["type"] for entry in project.log(run.session)]
    assert result["changed_files"] == ["a", "b"] and "##[" not in run.stdout and "##[error]x" in json.dumps(events)
    validator = jsonschema.Draft202012Validator(json.loads(SCHEMA.read_text()))
    assert [error.message for event in run.events for error in validator.iter_errors(event)] == []
    assert not validator.is_valid(result | {"status": "unheard-of"})
    shown = project.resume(run.session, say("::error::x\n ::stop::y ##[group]z"), output="text").expect(0)
    assert shown.stdout == ": :error::x\n : :stop::y ## [group]z\n" and project.has("b")


def test_a_check_that_keeps_failing_fails_the_run(project):
    flags = ["--check", "touch report; exit 4", "--attempts", 2]
    result = project.run(bash("touch tried"), flags=flags).expect(1, "failed").result
    assert (result["check"], result["steps"], result["changed_files"]) == (4, 3, ["tried"]) and not project.has("tried")


def test_an_interrupted_check_leaves_no_changes(project):
    run = project.start(bash("touch a"), flags=["--check", "touch report; sleep 600"])
    wait_for_file(project, "report")
    run.process.terminate()
    assert run.expect(143).result["changed_files"] == ["a"]


def test_values_flow_between_steps_as_data(project):
    scan = 'import json; print(json.dumps({"items": [{"name": "$(x)"}] * 9000}))'
    steps = [
        {
            "id": "scan",
            "run": f"echo [warn] >&2; python3 -c '{scan}'",
        },
        {"id": "broken", "run": "sleep 9", "timeout": 0.2, "continue_on_error": True},
        {"id": "skipped", "if": "scan.json.absent", "run": "touch never"},
        {
            "id": "ask",
            "if": "not skipped.failed",
            "agent": "{{ scan.json.items[-1].name }} {{ broken.error }} {{ note }}",
        },
        {"run": 'printf "%s|" "$INPUT_NOTE" "$INPUT_MAX_N" "$A" > out', "env": {"A": "{{ ask.json.pick }}"}},
    ]
    inputs = {"note": {}, "max-n": {"type": "integer", "default": 2}}
    path = project.folder / "task.yaml"
    path.write_text(json.dumps({"inputs": inputs, "steps": steps}))
    reply = say('```json\n{"pick": "`b`"}\n```')
    run = project.run(reply, command=("task", path, "--input", "note=```\n{{ x }}"), prompt=None).expect(0)
    prompt = run.server.requests[0].messages[-1]["content"]
    assert prompt.startswith("```\n$(x)\n```") and "timed out" in prompt and "````\n```\n{{ x }}\n````" in prompt
    assert project.read("out") == "```\n{{ x }}|2|`b`|" and run.result["changed_files"] == ["out"]
    assert project.replay(run.session).expect(0).result["changed_files"] == ["out"]
    project.cli("undo", run.session).expect(0)
    assert not project.has("out")


def test_the_example_task(project):
    command = ("task", ROOT / "examples/tasks/fix-tests.yaml", "--input", "tests=test -e fixed")
    assert project.run(bash("touch fixed"), command=command, prompt=None).expect(0).result["check"] == 0
    assert not project.run(command=command, prompt=None).expect(0).server.requests


def test_sigterm_at_the_first_event_leaves_a_result_and_the_prompt(project):
    arguments = project.arguments(project.serve(bash("sleep 600")), output="jsonl")
    with subprocess.Popen([COMMAND, *arguments], cwd=project.repo, env=project.env, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
        *events, result = map(json.loads, process.stdout)
    assert (process.returncode, result["status"]) == (143, "interrupted")
    assert "Do the task." in [event["text"] for event in events if event["type"] == "message_added"]
