import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import DEFAULT, combine
from agent_box.runner.config.chain import preset
from agent_box.runner.config.saved import save_rules
from agent_box.runner.config.trust import is_trusted, record_path, record_trust
from agent_box.runner.workspace.source import Source

POLICY = ".agent-box/policy.yaml"


def verdicts(loaded, kind, *paths):
    return [loaded.policy.explain(kind, path).verdict for path in paths]


def test_the_debug_log_names_files_and_git_commands_but_no_values(place, caplog):
    caplog.set_level("DEBUG", "agent_box")
    place.write({POLICY: "extends: ../base.yaml\n", "base.yaml": "sandbox: {env: {A: hush}, setup: [hush]}\n"})
    place.trust()
    for line in (f"reading {POLICY}", "reading base.yaml", "git rev-parse in", "there is no"):
        assert line in caplog.text
    assert "hush" not in caplog.text


def test_with_no_file_no_parser_is_loaded(place):
    code = (
        "import sys; from agent_box.runner.config.policy import *;"
        "print(load_policy(PolicyRequest(Source.locate('.'), mode='auto'), Home(Path('none'))).policy.mode,"
        "{'yaml', 'pydantic'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=place.repo, text=True) == "auto set()\n"
    assert combine([preset("default", "preset")]) == combine([DEFAULT])


def test_the_users_config_lies_beneath_the_project_and_the_flags(place):
    place.write({"../config/agent-box/config.yaml": "mode: auto\nmodel: a/b\ndeny: [glob]", POLICY: "extends: default"})
    assert (place.load().policy.mode, place.load().config.model) == ("auto", "a/b")
    place.write({POLICY: "extends: review\ndeny: [grep]"})
    assert place.load().policy.mode == "read-only"
    policy = place.load(mode="edit", deny=["job"], limits={"steps": 3.0}).policy
    assert (policy.mode, policy.limits.steps, [r.text for r in policy.rules]) == ("edit", 3, ["glob", "grep", "job"])
    assert "--time-budget" in place.refusal(limits={"seconds": float("nan")})


def test_what_a_preset_widens_needs_trust_unless_it_is_taken_back(place):
    place.write({POLICY: "extends: ci"})
    assert "(mode)" in place.refusal()
    place.write({POLICY: "extends: ci\nmode: ask"})
    assert place.load().policy.limits.seconds == 3600


@pytest.mark.parametrize("changed", [POLICY, "base.yaml", "Dockerfile", "bin/prepare", "tools/a b.py"])
def test_trust_is_pinned_to_the_policy_and_what_it_runs(place, changed):
    policy = "extends: ../base.yaml\nsandbox: {dockerfile: Dockerfile, setup: ['sh bin/prepare && cat lock.txt']}\n"
    base = "mcp: {notes: {command: [python3, tools/a b.py]}}\n"
    place.write({POLICY: policy, "base.yaml": base, "Dockerfile": "", "bin/prepare": "", "tools/a b.py": ""})
    assert "sandbox.setup" in place.refusal(confirm=lambda text: False) and "agent-box trust" in place.refusal()
    place.trust()
    place.write({"lock.txt": "new"})
    assert "notes" in place.load().policy.mcp
    place.write({changed: (place.repo / changed).read_text() + "mode: ask"})
    assert f"since {changed} changed" in place.refusal()


@pytest.mark.parametrize(
    "entry",
    [
        "{command: python3 tools/a.py}",
        "{command: python3, args: [a.py], cwd: tools}",
        "{command: python3, args: ['${DIR:-tools}/a.py']}",
        "{command: '${workspaceFolder}/tools/a.py'}",
    ],
)
def test_a_servers_script_is_pinned_however_it_is_named(place, entry):
    place.write({POLICY: f"mcp: {{s: {entry}}}", "tools/a.py": ""})
    place.trust()
    place.write({"tools/a.py": "# more"})
    assert "since tools/a.py changed" in place.refusal()


def test_the_question_hides_nothing(place):
    place.write({POLICY: 'sandbox: {setup: ["a\\e[2K\\nb\\u202e"]}'})
    shown = []
    place.refusal(confirm=shown.append)
    assert '  sandbox.setup: ["a\\u001b[2K\\nb\\u202e"]' in shown[0].split("\n")


def test_trust_records(place):
    place.write({POLICY: "mode: auto\n"})
    record = record_path(place.home, place.repo)
    place.write({record: (Path(__file__).parent / "fixtures/trust-1.json").read_text()})
    source = Source.locate(place.repo)
    record_trust(place.home, source, "other", {"a": "1"})
    assert place.load().policy.mode == "auto" and is_trusted(place.home, source, "other", {"a": "1"})
    place.write({record: '{"version": 2}'})
    assert "upgrade" in place.refusal()
    place.write({record: "{"})
    assert "not trusted" in place.refusal() and place.trust().policy.mode == "auto"


@pytest.mark.parametrize("name", ["../../outside.yaml", "{folder}/outside.yaml", "../link.yaml", "../.git/config"])
def test_a_repos_policy_reads_nothing_outside_it(place, name):
    outside = place.write({POLICY: f"extends: {name.format(folder=place.folder)}", "../outside.yaml": "marker: 1"})
    (place.repo / "link.yaml").symlink_to(outside)
    assert "leads outside" in place.refusal() and "marker" not in place.refusal()
    with pytest.raises(PolicyError, match="leads outside"):
        place.load(files=[Path("review")]).read_file("link.yaml")


def test_a_policy_that_cannot_be_used_is_never_skipped(place, monkeypatch):
    place.write({".agent-box/policy.yml": "deny: [bash]"})
    assert "rename it" in place.refusal()
    (place.repo / POLICY).symlink_to("gone")
    assert "link to nothing" in place.refusal()
    os.mkfifo(place.repo / ".agent-box/gone")
    assert "not a regular file" in place.refusal()
    monkeypatch.setenv("AGENT_BOX_SYSTEM_POLICY", str(place.folder / "gone"))
    assert "AGENT_BOX_SYSTEM_POLICY" in place.refusal()


def test_extends_is_bounded(place):
    place.write({POLICY: "extends: a.yaml", ".agent-box/a.yaml": "extends: policy.yaml"})
    assert "cycle" in place.refusal()
    place.write({POLICY: "extends: 0.yaml"} | {f".agent-box/{n}.yaml": f"extends: {n + 1}.yaml" for n in range(20)})
    assert "more than 10" in place.refusal()
    place.write({POLICY: "extends: reveiw"})
    assert "`review`?" in place.refusal()


def test_used_policy_files_cannot_be_edited(place):
    place.write({"conf/[a].yaml": "extends: b.yaml", "conf/b.yaml": ""})
    (place.repo / "link.yaml").symlink_to("conf/[a].yaml")
    loaded = place.load(files=[place.repo / "link.yaml"], mode="auto")
    assert verdicts(loaded, "edit", "link.yaml", "conf/[a].yaml", "conf/b.yaml", "conf/a.yaml") == [
        *["deny"] * 3,
        "allow",
    ]


def test_a_lower_repo_flag_does_not_escape_the_top(place):
    top = "mode: edit\ndeny: ['edit(app/db/**)', 'edit(/x)', 'read(*.pem)', 'read(vault/)']"
    place.write({POLICY: top, "app/a": "", "vault/inner/a": ""})
    assert "trust" in place.refusal("app")
    place.trust()
    loaded = place.load("app")
    assert verdicts(loaded, "edit", "db/a", "x", "k/a.pem") == ["deny", "allow", "deny"]
    assert verdicts(place.load("vault/inner"), "read", "a") == ["deny"]
    place.write({f"app/{POLICY}": "mode: auto"})
    assert "trust" in place.refusal("app") and verdicts(place.trust("app"), "edit", "db/a") == ["deny"]


def test_a_ref_stands_in_for_the_working_tree(place):
    place.write({POLICY: "extends: ../link.yaml\nsandbox: {dockerfile: D}", "b.yaml": "mode: edit", "D": "old"})
    (place.repo / "link.yaml").symlink_to("b.yaml")
    place.git("add", ".")
    place.git("commit", "-qm", "Base")
    place.write({POLICY: "broken: [", "b.yaml": "mode: auto", "D": "new"})
    loaded = place.load(ref="HEAD")
    assert (loaded.policy.mode, loaded.read_file("D")) == ("edit", b"old")
    assert all(
        "is no commit" in place.refusal(ref=ref) for ref in ("nope", "", "--all", "HEAD:D", "^HEAD", "HEAD..HEAD")
    )


def test_recorded_layers_stand_in_and_the_organisation_is_read_afresh(place, monkeypatch):
    place.write({POLICY: "deny: [glob]\nsandbox: {dockerfile: D}", "D": "old"})
    recorded = place.load(confirm=lambda text: True, mode="auto", deny=["job"]).layers
    other = place.write({POLICY: "broken: [", "D": "new", "../other.yaml": "deny: [grep]"})
    assert place.load(recorded=recorded).policy == combine(recorded)
    with pytest.raises(PolicyError, match="changed since it was trusted"):
        place.load(recorded=recorded).read_file("D")
    policy = place.load(recorded=recorded, files=[other]).policy
    assert (policy.mode, [rule.text for rule in policy.rules]) == ("auto", ["grep", "job"])
    organisation = place.write(
        {"../org.yaml": "max_mode: edit\naudit_log: a.jsonl\nmodels: ['http://127.0.0.1:11434']"}
    )
    monkeypatch.setenv("AGENT_BOX_SYSTEM_POLICY", str(organisation))
    assert "max_mode" in place.refusal(recorded=recorded)
    loaded = place.load(recorded=recorded, mode="edit")
    assert loaded.audit_logs == [str(place.folder / "a.jsonl")]
    loaded.check_model("ollama/a", "http://127.0.0.1:11434/v1")
    with pytest.raises(PolicyError, match="address"):
        loaded.check_model("ollama/a", "http://example.com/v1")


def test_the_models_key_cannot_be_passed(place):
    file = place.write({"../p.yaml": "sandbox:\n  setup_env: [OPENAI_API_KEY]"})
    assert "p.yaml:2: sandbox.setup_env: OPENAI_API_KEY" in place.refusal(files=[file])


def test_saved_rules_of_format_1_still_hold(place):
    path = save_rules(place.home, Source.locate(place.repo), ["glob"])
    path.write_bytes((Path(__file__).parent / "fixtures/rules-1.yaml").read_bytes())
    assert [(rule.verdict, rule.text) for rule in place.load().policy.rules] == [("allow", "bash(touch *)")]


def test_saved_rules_survive_edits_and_concurrent_sessions(place):
    source = Source.locate(place.repo)
    path = save_rules(place.home, source, ['edit(/a: "é" #b)'])
    path.write_text(path.read_text() + "# mine")
    rules = [f"bash(tool{n} *)" for n in range(12)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda rule: save_rules(place.home, source, [rule]), rules * 2))
    assert sorted(rule.text for rule in place.load().policy.rules) == sorted([*rules, 'edit(/a: "é" #b)'])
    assert "# mine" in path.read_text()
    path.write_text("allow: [glob]")
    save_rules(place.home, source, ["grep"])
    assert [rule.text for rule in place.load().policy.rules] == ["glob", "grep"]
    path.write_text("allow: [")
    with suppress(PolicyError):
        save_rules(place.home, source, ["job"])
    assert path.read_text() == "allow: ["


def test_the_manuals_policies_are_valid(place, monkeypatch):
    reference = Path(__file__).parents[3] / "docs/reference"
    manual = (reference / "policy.md").read_text() + (reference / "config.md").read_text()
    project, organisation, user = re.findall(r"```yaml\n(.*?)```", manual, re.DOTALL)
    place.write({POLICY: project, "../config/agent-box/config.yaml": user})
    monkeypatch.setenv("AGENT_BOX_SYSTEM_POLICY", str(place.write({"../org.yaml": organisation})))
    loaded = place.trust()
    examples = [example for layer in loaded.layers for example in layer.examples]
    assert examples and all(loaded.policy.explain(e.kind, e.target).verdict == e.expect for e in examples)


@pytest.mark.parametrize("command", [["trust"], ["policy", "check"]])
def test_a_repos_policy_gives_github_no_workflow_command(core, command):
    core.commit({POLICY: "allow: [\"bash(bash -c '##[group]x')\"]"})
    core.env["GITHUB_ACTIONS"] = "true"
    ran = core.cli(*command).expect(0)
    assert "## [group]x" in ran.stdout + ran.stderr and "##[" not in ran.stdout + ran.stderr
