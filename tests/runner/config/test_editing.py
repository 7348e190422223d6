import pytest

from agent_box import PolicyError, UsageError
from agent_box.runner.config.editing import get_value, set_value
from agent_box.runner.config.user import config_path


def config(text):
    config_path().parent.mkdir(parents=True, exist_ok=True)
    config_path().write_bytes(text.encode())


@pytest.mark.parametrize(
    ("before", "key", "value", "after"),
    [
        ("", "model", "openai/gpt-5", "model: openai/gpt-5\n"),
        ("# mine", "mode", "edit", "# mine\nmode: edit\n"),
        ("Model: openai/a  # why\r\n", "model", "openai/b", "Model: openai/b  # why\r\n"),
        ("model:\nmode: ask\n", "model", "openai/b", "model: openai/b\nmode: ask\n"),
        ("sandbox:\n  cpus: 2\n", "sandbox.memory", "8g", "sandbox:\n  memory: 8g\n  cpus: 2\n"),
        ("sandbox: {cpus: 2}\n", "sandbox.memory", "8g", "sandbox: {memory: 8g, cpus: 2}\n"),
        ("mode: ask\n", "limits.steps", "5", "mode: ask\nlimits:\n  steps: 5\n"),
        ("", "sandbox.env.A", "b", "sandbox:\n  env:\n    A: b\n"),
        ("sandbox:\r\n    cpus: 2\r\n", "sandbox.env.A", "b", "sandbox:\r\n    env:\r\n      A: b\r\n    cpus: 2\r\n"),
        ("sandbox:\n  env:\nmode: ask\n", "sandbox.env.A", "b", "sandbox:\n  env:\n    A: b\nmode: ask\n"),
        ("sandbox: {cpus: 2}\n", "sandbox.env.A", "b", "sandbox: {env: {A: b}, cpus: 2}\n"),
        ("sandbox: {env: }\n", "sandbox.env.A", "b", "sandbox: {env: {A: b} }\n"),
        ("deny:\n  - job\n# next\nmode: ask\n", "deny", "[grep]", "deny: [grep]\n# next\nmode: ask\n"),
        ("", "base_url", "https://example.com/v1#x", 'base_url: "https://example.com/v1#x"\n'),
    ],
)
def test_only_the_one_value_changes(place, before, key, value, after):
    config(before)
    set_value(key, value)
    assert config_path().read_bytes().decode() == after and str(get_value(key)).replace("'", "") == value


@pytest.mark.parametrize(("key", "value"), [("modle", "a/b"), ("model", "gpt"), ("mode", "wild"), ("a b", "1")])
def test_a_mistake_changes_nothing(place, key, value):
    config("mode: ask\n")
    with pytest.raises((PolicyError, UsageError)):
        set_value(key, value)
    assert config_path().read_text() == "mode: ask\n"


def test_the_commands_and_where_each_value_comes_from(core):
    core.cli("config", "get", "model").expect(1)
    core.cli("config", "set", "sandbox.memory", "1g").expect(0)
    assert core.cli("config", "get", "sandbox.memory").expect(0).stdout == "1g\n"
    core.commit({".agent-box/policy.yaml": "mode: read-only\ndeny: [edit(a)]\n"})
    path = core.cli("config", "path").expect(0).stdout.strip()
    lines = [
        " ".join(line.split()) for line in core.cli("policy", "show", "--deny", "job").expect(0).stdout.splitlines()
    ]
    assert {
        "mode: read-only # .agent-box/policy.yaml:1",
        '- "edit(a)" # .agent-box/policy.yaml:2',
        '- "job" # --deny',
        f"memory: {1 << 30} # {path}:2",
        "steps: 200 # the default",
    } <= set(lines)


def test_a_config_named_from_the_home_folder_binds(place, monkeypatch):
    place.write({"../mine.yaml": "deny: [glob]"})
    monkeypatch.setenv("HOME", str(place.folder))
    monkeypatch.setenv("AGENT_BOX_CONFIG", "~/mine.yaml")
    assert [rule.text for rule in place.load().policy.rules] == ["glob"]
