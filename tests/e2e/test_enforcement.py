"""Rules hold by effect, however a change or a connection is made."""

import json

from tests.support.model_server import bash, call
from tests.support.project import KEY
from tests.support.web import Site


def test_denied_edits_are_rolled_back_whatever_made_them(project):
    project.commit({"db/001.sql": "kept\n", ".gitignore": "dist/\nout/\n"})
    changes = [
        call("write", path="x/../db/001.sql", content="x"),
        bash("ln db/001.sql hard && echo x > hard; rm hard"),
        bash("mv db /tmp/db && ln -s /tmp/db db"),
        bash("rm -r db && echo file > db"),
        bash("chmod +x db/001.sql; mkdir db/.venv; touch db/.venv/pyvenv.cfg; chmod 0 db"),
        bash("echo db > .gitignore; echo x > db/002.sql; git checkout -q .gitignore"),
        bash("mkdir dist && echo x > dist/app.js"),
        bash("mkdir -p out/deep; echo x > out/deep/a.key"),
        bash("truncate -s 300M db/001.sql"),
        bash("ln -s /tmp .agent-box"),
    ]
    look = bash("cat db/001.sql; find db dist .agent-box -type f -o -type l 2>/dev/null; touch fine")
    run = project.run(
        *changes, look, flags=project.policy(deny=["edit(db/**)", "edit(dist/**)", "edit(*.key)"])
    ).expect(0)
    *refused, seen = run.server.results
    assert ["denied" in text for text in refused] == [True] * len(changes)
    assert seen == "kept\ndb/001.sql"
    assert project.git("status", "--porcelain") == "?? fine\n" and run.result["changed_files"] == ["fine"]


def test_a_background_process_cannot_slip_an_edit_in(project):
    project.commit({"locked.txt": "kept\n"})
    late = bash("(until [ -e /tmp/go ]; do sleep 0.02; done; while :; do echo x > locked.txt; done) &")
    release = bash("touch /tmp/go fine; while grep -q kept locked.txt; do sleep 0.02; done")
    run = project.run(late, release, flags=["--deny", "edit(locked.txt)"]).expect(0)
    assert "rolled back" in run.server.results[1] and project.read("locked.txt") == "kept\n" and project.has("fine")


def test_a_commands_change_under_an_ask_rule_is_shown_afterwards(project):
    steps = bash("echo first-$((6*7)) > .envrc"), bash("echo second > .envrc; touch fine")
    run = project.terminal(*steps, mode="auto")
    run.child.expect(r"(?s)changed \.envrc.*\+first-42.*Allow\?")
    run.child.sendline("y")
    run.child.expect(r"(?s)\+second.*Allow\?")
    run.child.sendline("n leave it")
    assert "leave it" in run.expect(0).server.results[1]
    assert project.read(".envrc") == "first-42\n" and project.has("fine")
    unattended = project.run(bash("echo third > .envrc")).expect(3, "blocked")
    assert unattended.result["changed_files"] == []


def test_an_interrupted_question_rolls_the_change_back(project):
    run = project.terminal(bash("touch .envrc fine"), mode="auto", output="json")
    run.child.expect(r"Allow\?")
    run.child.sendintr()
    assert '"changed_files":["fine"]' in run.expect(130).stdout


def test_denied_reads_are_in_neither_files_nor_history(project):
    project.commit({"secrets/old.txt": "marker-old\n", "secrets/key.txt": "marker-key\n", "open.txt": "marker-open\n"})
    project.git("rm", "secrets/old.txt")
    project.commit({})
    look = bash("grep -r marker- .; git cat-file --batch-all-objects --batch | grep -a marker-")
    overwrite = bash("mkdir secrets; echo x > secrets/key.txt")
    run = project.run(look, overwrite, flags=["--deny", "read(secrets/**)"]).expect(0)
    assert run.server.results[0] == "./open.txt:marker-open\nmarker-open"
    assert "denied" in run.server.results[1] and project.git("status", "--porcelain") == ""


def test_always_is_saved_outside_the_repo_for_later_sessions(project):
    run = project.terminal(bash("ls && mkdir a && touch a/b"), bash("touch c"))
    run.child.expect(r"(?s)bash\(mkdir \*\), bash\(touch \*\).*Allow\?")
    run.child.sendline("a")
    run.expect(0)
    project.run(bash("touch d"), mode="ask").expect(0)
    assert project.git("status", "--porcelain") == "?? a/\n?? c\n?? d\n"
    asked = project.terminal(bash("touch e"), flags=project.policy(ask=["bash(touch *)"]))
    asked.child.expect(" y = yes, n ")


def test_hosts_by_rule_and_by_question(project, site):
    with Site() as other:
        fetch = [bash(f"curl -s http://{each.name}/a http://{each.name}/b") for each in (site, other)]
        run = project.run(*fetch, flags=["--allow", f"net({site.name})"]).expect(0, "completed")
        assert run.server.results[0] == "hello\nhello" and f"allow net({other.name})" in run.server.results[1]
        assert [(d["tool"], d["target"]) for d in run.result["denials"]] == [("net", other.name)] and not other.paths
        asked = project.terminal(fetch[1], fetch[1], mode="auto")
        asked.child.expect(rf"(?s)connect to {other.name}.*Allow\?")
        asked.child.sendline("y")
        assert asked.expect(0).server.results == ["hello\nhello"] * 2


def test_a_wildcard_does_not_open_the_hosts_own_ports(project, site):
    run = project.run(bash(f"curl -sf http://{site.name}/"), flags=["--allow", "net(*:*)"]).expect(0)
    assert "denied" in run.server.results[0] and not site.paths


def test_passed_variables_are_masked_and_the_key_is_refused(project):
    project.env["TOKEN"] = secret = "s3cret-$HOME-value"
    steps = (
        bash('echo ${#TOKEN} $TOKEN; echo "$TOKEN" > /tmp/t'),
        call("read", path="/tmp/t"),
        bash('yes "$TOKEN" | head -9999'),
    )
    run = project.run(*steps, prompt=f"Use {secret}", flags=project.policy(sandbox={"pass_env": ["TOKEN"]})).expect(0)
    assert run.server.results[0] == "18 [masked:TOKEN]"
    assert "s3cret" not in json.dumps(project.log(run.session)) + run.server.requests[-1].text
    project.env["TOKEN"] = KEY
    assert "key" in project.run(flags=project.policy(sandbox={"pass_env": ["TOKEN"]})).expect(2).stderr


def test_the_model_is_told_of_each_cap(project):
    policy = project.policy(sandbox={"memory": "128m", "pids": 40}, limits={"output_file_bytes": 100_000})
    thread = "threading.Thread(target=time.sleep, args=(9,), daemon=True)"
    threads = f"import threading, time\nfor _ in range(99): {thread}.start()"
    steps = (
        bash("python3 -c 'bytearray(1 << 29)' | cat"),
        bash(f"python3 -c '{threads}'"),
        bash("yes"),
        bash("wc -c < /outputs/step3-1.txt"),
    )
    memory, pids, output, size = project.run(*steps, flags=policy).expect(0).server.results
    assert (
        "out of memory" in memory and "sandbox.pids" in pids and "cap of 100,000 bytes" in output and size == "100000"
    )
    failed = project.run(flags=project.policy(sandbox={"runtime": "absent"})).expect(7, "sandbox_error")
    assert "absent" in failed.result["error"] and not failed.server.requests


def test_the_audit_log_has_decisions_and_hosts_but_no_content(project, site):
    audit, organisation = project.folder / "audit.jsonl", project.folder / "org.yaml"
    organisation.write_text(json.dumps({"audit_log": str(audit), "deny": ["bash(rm *)"]}))
    project.env["AGENT_BOX_SYSTEM_POLICY"] = str(organisation)
    steps = (
        call("write", path="a", content="marker"),
        bash("echo marker > c; python3 -c 'marker = 1'; cat > b <<E\nmarker\nE"),
        bash("rm a"),
        bash(f"curl {site.name}"),
    )
    project.run(*steps).expect(0)
    entries = [json.loads(line) for line in audit.read_text().splitlines()]
    assert "marker" not in audit.read_text() and entries[0]["commit"] == project.git("rev-parse", "HEAD").strip()
    assert entries[1]["image"] == project.env["AGENT_BOX_IMAGE"]
    assert [(e["type"], e["target"], e["rule"]) for e in entries if e.get("allowed") is False] == [
        ("decision", "rm a", "bash(rm *)"),
        ("host", site.name, None),
    ]
