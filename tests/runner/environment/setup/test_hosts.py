"""`sandbox.setup_hosts` in the policy, the cache and messages."""

import shlex
from pathlib import Path

import pytest
import yaml

from agent_box.policies.errors import PolicyError
from agent_box.runner.config.policy import PolicyRequest, load_policy
from agent_box.runner.environment.setup.hosts import advice_on_hosts
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source


@pytest.fixture
def load(core, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", core.env["XDG_CONFIG_HOME"])
    return lambda *files: load_policy(PolicyRequest(Source(core.repo, core.repo), files), Home(core.home))


def test_set_up_runs_again_once_it_has_a_new_host(core):
    runs = []
    for listed in ([], ["mirror.example.com"], ["mirror.example.com"]):
        runs.append(core.run(policy_files=[core.policy_file(sandbox={"setup": ["true"], "setup_hosts": listed})]))
    assert [event.cached for run in runs for event in run.of("set_up_finished")] == [False, False, True]


@pytest.mark.parametrize(
    ("host", "said"),
    [("a.example.com", "not trusted"), ("https://a.example.com/x", "write 'a.example.com'"), ("''", "host is missing")],
)
def test_a_repos_hosts_must_be_valid_and_trusted(core, load, host, said):
    core.write({".agent-box/policy.yaml": f"sandbox:\n  setup_hosts:\n    - {host}"})
    with pytest.raises(PolicyError, match=f"sandbox.setup_hosts.*{said}"):
        load()


def test_the_file_that_is_named_for_the_key_is_one_that_is_read(core, load):
    assert load().file_to_edit == str(core.repo / ".agent-box/policy.yaml")
    assert load(Path("ci")).file_to_edit.startswith(core.env["XDG_CONFIG_HOME"])
    assert load(Path("ci"), own := core.policy_file(mode="edit")).file_to_edit == str(own)


def test_hosts_that_were_refused_for_one_reason_share_it():
    advice = advice_on_hosts({"a.example.com": "why", "b.example.com": "why"}, [], [], "p.yaml")
    assert advice == ["Set-up was denied connections to a.example.com, b.example.com (why)."]


@pytest.mark.parametrize("gap", [", ", ",\n"])  # a narrow terminal breaks the line
def test_the_advice_keeps_what_is_allowed(core, load, gap):
    first, mine, repos = "index.example.com", "*.mine.example.com", "repo.example.com"
    config = Path(core.env["XDG_CONFIG_HOME"], "agent-box/config.yaml")
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(f"sandbox:\n  setup_hosts:\n    - '{mine}'\n")
    *_, command, _, line = advice_on_hosts({first: "private"}, [first], [mine, repos], "p.yaml")
    assert yaml.safe_load(line) == {"setup_hosts": [mine, repos, first]}
    core.cli(*shlex.split(command.replace(", ", gap))[1:]).expect(0)
    assert load().policy.sandbox.setup_hosts == (mine, first)
