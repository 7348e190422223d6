import random

import pytest

from agent_box.policies.errors import PolicyError
from agent_box.runner.util.errors import UsageError
from agent_box.runner.workflows.tasks import paths
from agent_box.runner.workflows.tasks.file import read_task
from agent_box.runner.workflows.tasks.inputs import coerce, read_inputs

HEAD = "inputs:\n  issue:\n  data: {type: json, default: [1]}\nsteps:\n  - {id: a, run: 'true'}\n"


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("{agent: '{{ isue }}'}", "did you mean issue"),
        ("{agent: '{{ a.outpt }}'}", "did you mean output"),
        ("{agent: '{{ a }}'}", "is no value"),
        ("{agent: '{{ a.output.x }}'}", "a.json"),
        ("{agent: '{{ issue.x }}'}", "type json"),
        ("{agent: '{{ issue | upper }}'}", "must be a path"),
        ("{id: b, agent: '{{ b.output }}'}", "has not run"),
        ("{if: a.failed and issue, run: x}", "must be a path"),
        ("{run: 'echo {{ issue }}'}", "$INPUT_ISSUE"),
        ("{agent: x, check: 'echo {{ a.output }}'}", "`env`"),
        ("{run: x, env: {A: '{{ nope }}'}}", "nope"),
        ("{id: a, run: x}", "already names"),
        ("{id: a b, run: x}", "can't be a name"),
        ("{run: x, agent: y}", "exactly one"),
        ("{run: x, check: y}", "`agent` steps"),
        ("{agent: x, attempts: 2}", "needs a `check`"),
        ("{agent: x, chek: y}", "check"),
    ],
)
def test_a_mistake_names_its_line_and_cause(step, words):
    with pytest.raises(PolicyError) as caught:
        read_task(f"{HEAD}  - {step}\n".encode(), "t.yaml")
    assert str(caught.value).startswith("t.yaml:6: ") and words in str(caught.value)


def test_a_file_as_people_save_it():
    text = HEAD + "  - If: not data[0]\n    run: docker ps --format '{{.ID}}'\n  - run: true\n    env:\n"
    task = read_task(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(), "t.yaml")
    assert [(step.condition, step.run) for step in task.steps[1:]] == [
        ("not data[0]", "docker ps --format '{{.ID}}'"),
        (None, "true"),
    ]
    assert read_inputs(task.inputs, ["issue=a=b", "data="]) == {"issue": "a=b", "data": [1]}


def test_defaults_keep_their_spelling_and_their_type():
    inputs = "inputs: {a: {default: 1.10}, b: {type: integer, default: '3'}, "
    inputs += "c: {type: boolean, default: no}, d: {default: ''}}"
    task = read_task(f"{inputs}\nsteps: [run: x]".encode(), "t.yaml")
    assert read_inputs(task.inputs, []) == {"a": "1.10", "b": 3, "c": False, "d": ""}
    for given, words in [
        (["bb=1"], "did you mean b"),
        (["b"], "NAME=VALUE"),
        (["b=1", "b=2"], "twice"),
        (["b=x"], "t.yaml:1"),
    ]:
        with pytest.raises(UsageError, match=words):
            read_inputs(task.inputs, given)


def test_coercion():
    good = [
        (" 007 ", "integer", 7),
        ("3.0", "integer", 3),
        ("1e3", "number", 1000),
        ("YES", "boolean", True),
        ("[1]", "json", [1]),
    ]
    assert [coerce(text, kind) for text, kind, _ in good] == [value for *_, value in good]
    bad = [
        ("1.5", "integer"),
        ("1,000", "number"),
        ("nan", "number"),
        ("2", "boolean"),
        ("[" * 9999, "json"),
        ("x" * 100_001, "string"),
    ]
    for text, kind in bad:
        with pytest.raises(ValueError, match="must be"):
            coerce(text, kind)


def test_a_path_finds_what_it_spells():
    rng = random.Random(5)
    for _ in range(200):
        parts = [rng.choice(["a", "b-c", "0", "é", 0, -1]) for _ in range(rng.randrange(5))]
        value = "found"
        for part in reversed(parts):
            value = [value] if isinstance(part, int) else {part: value}
        assert paths.look_up(paths.parse(paths.spell(("root", *parts))), {"root": value}) == "found"
        with pytest.raises(LookupError):
            paths.look_up(("root", *parts, 0), {"root": value})
