import json
import random
from importlib import resources

import pytest
import yaml

from agent_box.policies.documents import read_document, validate
from agent_box.policies.errors import PolicyError
from agent_box.policies.reading import MISPLACED, layer_of
from agent_box.policies.schema import PolicyFile, json_schema

CLEAN = """\
mode: edit
deny:
  - bash(git push *)
  - read(secrets/**)
sandbox:
  memory: 1.5g
  env: {A: no, B: 1.10, C: 010, D: true, E: 1:30, F: 2024-01-01}
limits: {tokens: 5_000_000}
"""


def read(text):
    document = read_document(text.encode() if isinstance(text, str) else text, "p.yaml")
    return layer_of(document, validate(document, PolicyFile, MISPLACED), "project")


def test_values_stay_as_they_were_written():
    layer = read(CLEAN)
    env = {"A": "no", "B": "1.10", "C": "010", "D": "true", "E": "1:30", "F": "2024-01-01"}
    assert layer.sandbox == {"memory": 3 << 29, "env": env} and layer.limits == {"tokens": 5_000_000}
    assert [rule.origin for rule in layer.rules] == ["p.yaml:3", "p.yaml:4"]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN + "allow:\nmcp:\nextends:\n",
        CLEAN + "---\n",
        CLEAN.replace("mode: edit", "Mode: EDIT").replace("deny", "Deny").replace("sandbox", "SANDBOX"),
        CLEAN.replace("1.5g", "1536 MiB").replace("5_000_000", "5e6").replace("bash(", "Bash("),
    ],
)
def test_a_file_as_people_save_it(saved):
    assert read(saved) == read(CLEAN)


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "sandbox: {setup: []}\nlimits:\n"])
def test_an_empty_file_sets_nothing(text):
    assert read(text).to_json() == {"kind": "project", "name": "p.yaml"}


def test_an_alias_is_written_out():
    layer = read("sandbox:\n  pass_env: &v [A]\n  setup_env: *v\n  env: {A: &n 1.10, B: *n}")
    assert layer.sandbox == {"pass_env": ["A"], "setup_env": ["A"], "env": {"A": "1.10", "B": "1.10"}}


@pytest.mark.parametrize(
    "text, line, words",
    [
        ("mode: ask\ndenny: []", 2, "denny: unknown key; did you mean `deny`?"),
        ("sandbox:\n  memroy: 4g", 2, "sandbox.memroy: unknown key; did you mean `memory`?"),
        ("sandbox:\nmemory: 4g", 2, "indent it under `sandbox`"),
        ("deny: []\n\ndeny: []", 3, "repeated from line 1"),
        ("deny: []\nDeny: []", 2, "repeats `deny`"),
        ("sandbox:\n  <<: {cpus: 1}", 2, "merge keys"),
        ("mode: ask\n---\nmode: auto", 3, "second YAML document"),
        ("mode: readonly", 1, "did you mean `read-only`?"),
        ("mode: no", 1, "`no` is not valid"),
        ("deny: bash(rm *)", 1, "expected a list"),
        ("deny:\n  - glob\n  - bash(echo a: b)", 3, "in quotes"),
        ("Deny:\n  - glob\n  - gerp", 3, "did you mean `grep`?"),
        ("deny:\n  - *.env", 2, "quotes"),
        ("deny:\n  - !x", 2, "tag"),
        ("deny:\n\t- glob", 2, "not tabs"),
        ("```yaml\nmode: ask\n```", 1, "Markdown fence"),
        ("version: 1\nmode:\u00a0ask\ndeny: []", 2, "no-break"),
        ("a: " + "[" * 40 + "]" * 40, 1, "nested"),
        ("deny: [glob\n", 1, "not valid YAML"),
        ("limits:\n  steps: many", 2, "whole number"),
        ("limits: {steps: true}", 1, "whole number"),
        ("limits: {steps: 0}", 1, "greater than 0"),
        ("limits: {seconds: nan}", 1, "limits.seconds"),
        ("sandbox: {memory: 4}", 1, "with its unit"),
        ("sandbox: {memory: lots}", 1, "not a size"),
        ("sandbox: {image: a, dockerfile: b}", 1, "keep one"),
        ("sandbox: {packages: ['a; b']}", 1, "package's name"),
        ("sandbox:\n  env:\n    A-B: x", 3, "variable's name"),
        ("mcp:\n  notes: {}", 2, "mcp.notes: it has neither `command` nor `url`"),
        ("version: 2", 1, "upgrade"),
        ("max_mode: ask", 1, "only an organisation's"),
        ("base_url: http://example.com", 1, "can't choose the model"),
        ("- glob", 1, "expected keys"),
        (b"mode: ask\n# caf\xe9 x\n", 2, "UTF-8"),
        pytest.param("#" * (2 << 20), 1, "larger", id="large"),
        pytest.param("a: " + "[" * 500_000, 1, "nested", id="deep"),
        pytest.param("deny: [" + "a," * 400_000 + "]", 1, "20,000 values", id="wide"),
        pytest.param(
            "[&a0 x, " + "".join(f"&a{n + 1} [{f'*a{n},' * 9}], " for n in range(20)) + "]", 1, "aliases", id="inflated"
        ),
        ("a: &a [*a]", 1, "alias of nothing"),
    ],
)
def test_a_mistake_names_its_line_and_cause(text, line, words):
    with pytest.raises(PolicyError) as caught:
        read(text)
    assert str(caught.value).startswith(f"p.yaml:{line}: ") and words in str(caught.value)


def test_every_mistake_is_reported_once_in_the_order_of_the_file():
    text = (
        "Mode: readonly\ndenny: []\nDeny:\n  - gerp\n  - read(../a)\nlimits: {steps: 0}\n"
        "examples:\n  - {call: bsh(ls), expect: deny}\n  - {call: glob, expct: deny}\n"
    )
    with pytest.raises(PolicyError) as caught:
        read(text)
    assert [int(line.split(":")[1]) for line in str(caught.value).split("\n")] == [1, 2, 4, 5, 6, 8, 9]


def test_damaged_text_is_read_or_refused_and_never_crashes():
    rng = random.Random(3)
    pieces = [*"[]{}:,-&*!|>'\"#?~\t\n \0\\", "null", "<<", "---", "&a ", "*a", "1e999", '"\\ud800"', "mcp", "examples"]
    refused = 0
    for _ in range(1500):
        text = list(CLEAN)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text))
            text[at : at + rng.randint(0, 6)] = rng.choice(pieces)
        try:
            read("".join(text))
        except PolicyError as error:
            refused += 1
            assert all(line.startswith("p.yaml:") for line in str(error).split("\n"))
    assert 0 < refused < 1500


def test_any_plain_data_is_read_back():
    rng = random.Random(4)

    def value(depth):
        if depth and rng.random() < 0.7:
            items = [value(depth - 1) for _ in range(rng.randint(0, 3))]
            return items if rng.random() < 0.5 else {f"k{n}": item for n, item in enumerate(items)}
        return rng.choice([None, True, -3, 1.5, "no", "1.10", "", "a: b", "é\n", "null"])

    for _ in range(200):
        data = {"top": value(4)}
        for text in (json.dumps(data), yaml.safe_dump(data)):
            assert read_document(text.encode(), "x").data == data


def test_the_published_schema_is_current_and_described():
    published = resources.files("agent_box.policies").joinpath("policy.schema.json").read_text()
    assert published == json_schema(), "run: python -m agent_box.policies.schema > policies/policy.schema.json"
    schema = json.loads(published)
    assert all(
        key["description"] for each in (schema, *schema["$defs"].values()) for key in each["properties"].values()
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "deny:\n  - bash(git push *)\n   - edit(migrations/**)  # why\n",
        "deny:\r\n  - read(a)\r\n    - read(b)",  # joined, these would be a valid rule that denies neither
        "sandbox:\n  setup: [npm ci\n   - npm test]\n",
    ],
)
def test_an_item_that_is_indented_too_far_is_named(text, encoding):
    with pytest.raises(PolicyError, match=r"p\.yaml:3: this item is indented further than the one on line 2"):
        read(text.encode(encoding))


def test_an_item_may_still_take_several_lines():
    layer = read("sandbox:\n  setup:\n    - tar xf - a\n      --verbose\n    - 'cat\n      - b'\n")
    assert layer.sandbox == {"setup": ["tar xf - a --verbose", "cat - b"]}
