from tests.support.model_server import bash, say

POLICY = ".agent-box/policy.yaml"


def test_init_writes_a_trusted_policy_and_never_overwrites(project):
    project.cli("init").expect(0)
    assert "1 example passed" in project.cli("policy", "check").expect(0).stdout
    # Every line that the file suggests works once it is uncommented.
    text = project.read(POLICY).replace("  # - ", "  - ").replace("\n  # ", "\n  ").replace("# mode", "mode")
    project.write({POLICY: text})
    assert "left as it is" in project.cli("init").expect(0).stdout and project.read(POLICY) == text
    checked = project.cli("policy", "check").expect(0)
    assert "no longer trusted" in checked.stderr and "Mode edit, 7 rules" in checked.stdout


def test_a_widening_policy_runs_only_after_trust(project):
    project.commit({POLICY: "allow:\n  - bash(touch *)\n"})
    refused = project.run(mode=None).expect(2)
    assert "allow" in refused.stderr and "agent-box trust" in refused.stderr
    explained = project.cli("policy", "explain", "bash(touch x)").expect(0)
    assert explained.stdout.split()[0] == "allow" and f"{POLICY}:2" in explained.stdout and "trust" in explained.stderr
    assert 'allow: ["bash(touch *)"]' in project.cli("trust").expect(0).stdout
    project.run(bash("touch x"), say("Done."), mode=None).expect(0)
    assert project.has("x")


def test_check_reports_failed_examples_warnings_and_mistakes(project):
    project.write({POLICY: "ask: [read(a)]\nexamples:\n  - {call: edit(b), expect: deny}\n"})
    failed = project.cli("policy", "check").expect(1)
    assert f"{POLICY}:3: edit(b) should be deny, but is ask" in failed.stdout and "only the file tools" in failed.stderr
    project.cli("policy", "check", "--deny", "edit(b)").expect(0)
    assert "`bash`?" in project.cli("policy", "explain", "bsh(ls)").expect(2).stderr
    assert "gone.yaml does not exist" in project.cli("policy", "check", "--policy", "gone.yaml").expect(2).stderr
