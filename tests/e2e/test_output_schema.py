"""`--output-schema`, from the command."""

from tests.support.model_server import bash, say


def test_standard_output_is_the_data_alone(project):
    schema = '{"type": "object", "properties": {"line": {"type": "integer"}}}'
    script = bash("touch x"), say("Line seven."), say('```json\n{\n  "line": 7\n}\n```')
    run = project.run(*script, output="text", stdin=schema, flags=["--output-schema", "/dev/stdin"]).expect(0)
    assert run.stdout == '{"line":7}\n' and project.has("x")
    assert "does not fit the schema" in run.stderr
