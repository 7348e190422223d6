from tests.support.model_server import bash, call, say

POLICY = ".agent-box/policy.yaml"


def test_init_writes_a_trusted_policy_and_never_overwrites(project):
    project.cli("init").expect(0)
    assert "1 example passed" in project.cli("policy", "check").expect(0).stdout
    # Every line that the file suggests works once it is uncommented.
    text = project.read(POLICY).replace("\n  #", "\n  ").replace("#mode", "mode")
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


def test_check_reports_the_mistakes_of_every_file_and_flag(project):
    project.write({POLICY: "extends: base.yaml\ndenny: []\nask: [gerp]\n", ".agent-box/base.yaml": "mode: fast\n"})
    said = project.cli("policy", "check", "--deny", "bsh(a)", "--allow", "net").expect(2).stderr
    assert [said.count(place) for place in (f"{POLICY}:2", f"{POLICY}:3", "base.yaml:1", "--deny", "--allow")] == [
        1
    ] * 5


def test_check_warns_once_of_each_idle_rule(project):
    checked = project.cli("policy", "check", "--deny", f"read({project.repo}/a/**)", "--allow", "net(localhost:1)")
    allow, deny = checked.expect(0).stderr.splitlines()
    assert "warning: " in allow and "host.docker.internal:1" in allow and "write read(/a/**)" in deny


def test_grep_does_not_get_round_an_ask_rule(project):
    project.commit({"Secr\u00c9ts/key": "pin 1234\n", "a.txt": "pin none\n", "b/.env": "pin 1234\n"})
    flags = project.policy(ask=["read(secr\u00e9ts/**)", "read(.env)"])
    searches = [
        call("grep", pattern="pin"),
        call("grep", pattern="absent"),
        call("grep", pattern="pin", path="/workspace/b/..", glob="key"),
        call("grep", pattern="pin", path="a.txt"),
        call("grep", pattern="pin", path="Secr\u00c9ts"),
        call("grep", pattern="pin", path="b/.env"),
    ]
    results = project.run(*searches, flags=flags).expect(3).server.results
    everywhere, absent, globbed, elsewhere, *asked = results
    assert "1234" not in "".join(results) and "a.txt:1:pin none" in everywhere and elsewhere == "a.txt:1:pin none"
    assert all("needs approval: Secr\u00c9ts/key" in each for each in (everywhere, absent, globbed))
    assert all("denied" in each for each in asked)
    approved = project.terminal(searches[4], flags=flags)
    approved.child.expect("Allow")
    approved.child.sendline("y")
    assert "1234" in approved.expect(0).server.results[0]
