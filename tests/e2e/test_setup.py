"""Set-up, its cache, and background jobs."""

import json

import pytest

from tests.e2e.helpers import kill_container, logged, until
from tests.support import images
from tests.support.model_server import after, bash, call, say
from tests.support.web import Site

pytestmark = pytest.mark.slow


def cached(project, run):
    return [event["cached"] for event in logged(project, run, "set_up_finished")]


def test_products_are_cached_whole_until_an_input_changes(project, site):
    project.commit({".gitignore": "deps/\n", "sub/package.json": "{}", "deps.txt": "1", "gone": ""})
    make = (
        f"mkdir -p deps/empty; curl -s {site.name} > deps/a; ln -s a deps/l; touch -d 2020-01-01 deps/a; chmod 500 deps"
    )
    setup = [make, "echo home > ~/made; rm gone; touch generated; sleep 600 &"]
    flags = project.policy(sandbox={"setup": setup, "cache_inputs": ["deps.*"]}, allow=[f"net({site.name})"])
    look = bash(
        "cat deps/l ~/made; date -r deps/a +%Y; stat -c %a deps; ls . deps/empty | paste -s; "
        "pgrep -c sleep; echo x > ~/made"
    )
    seen = []
    for change, more in [
        ({}, []),
        ({"README.md": "x"}, []),
        ({"sub/package.json": " "}, []),
        ({"deps.txt": "2"}, []),
        ({}, ["--rebuild"]),
    ]:
        project.write(change)
        run = project.run(look, flags=[*flags, *more]).expect(0)
        assert run.server.results == [
            "hello\nhome\n2020\n500\n.:\tREADME.md\tdeps\tdeps.txt\tgenerated\tsub\t\tdeps/empty:\n0"
        ]
        assert run.result["changed_files"] == [] and project.has("gone") and not project.has("generated")
        seen += cached(project, run)
    assert seen == [False, True, False, False, False] and len(site.paths) == 4
    project.replay(run.session, "--strict").expect(0)
    assert len(site.paths) == 4
    assert "cached set-up" in project.cli("prune", "--older-than", "0", "--dry-run").expect(0).stdout


def test_set_ups_secret_reaches_neither_the_agent_nor_the_disk(project):
    project.commit({"config": "clean\n"})
    project.env["TOKEN"] = "s3cret-value"
    setup = 'echo "got ${#TOKEN} $TOKEN" | tee ~/.npmrc config new /tmp/t; git config x.y "$TOKEN"; touch ~/kept'
    flags = project.policy(sandbox={"setup": [setup], "setup_env": ["TOKEN"]})
    look = bash("env | grep -c TOKEN; grep -rl 's3cret[-]value' . ~ /tmp /outputs; cat config; ls ~")
    for _ in range(2):
        run = project.run(look, flags=flags).expect(0)
        assert run.server.results == ["0\nclean\nkept"] and "s3cret" not in run.stderr
    assert cached(project, run) == [True]
    assert not [path for path in project.home.rglob("*") if path.is_file() and b"s3cret-value" in path.read_bytes()]


def test_set_ups_secret_stays_in_no_volume(project):
    project.env["TOKEN"] = "s3cret-value\n"
    setup = [
        "echo $TOKEN | tee /outputs/log staged; git hash-object -w staged; mkdir -p ~/$TOKEN; touch /outputs/kept",
        "(while :; do echo $TOKEN > /outputs/late; sleep 0.01; done) &",
    ]
    look = bash(
        "grep -rl 's3cret[-]' . ~ /outputs; ls ~ /outputs; "
        "git cat-file --batch-all-objects --batch | grep -ac 's3cret[-]'; git fsck --no-progress"
    )
    run = project.run(look, flags=project.policy(sandbox={"setup": setup, "setup_env": ["TOKEN"]})).expect(0)
    assert run.server.results[0].split() == ["/home/agent:", "/outputs:", "kept", "0"]
    failing = project.policy(sandbox={"setup": ["echo $TOKEN > ~/a; false"], "setup_env": ["TOKEN"]})
    failed = project.run(flags=failing).expect(7)
    again = project.resume(failed.session, bash("ls ~ | wc -l"), flags=project.policy(mode="auto")).expect(0)
    assert again.server.results[-1] == "0"


def test_a_failed_set_up_and_a_missing_program_name_the_key(project):
    run = project.run(flags=["--setup", "echo last-words; nosuchtool"]).expect(7, "sandbox_error")
    assert all(word in run.result["error"] for word in ("nosuchtool", "last-words", "127", "sandbox.packages"))
    assert not run.server.requests and not list((project.home / "setups").glob("*.products"))
    job = bash("noserver", background=True), call("job", id=1, action="wait")
    run = project.run(bash("nosuchtool x"), bash("nosuchtool y"), *job).expect(0)
    assert "install tool" in run.server.results[-1] and "no noserver; sandbox.packages" in run.stderr
    assert "install tool" in run.server.results[0] and run.stderr.count("no nosuchtool") == 1


def test_jobs(project):
    serve = bash("python3 -m http.server 8123 --bind 127.0.0.1", background=True)
    script = [
        serve,
        bash("until curl -sf 127.0.0.1:8123/README.md; do sleep 0.1; done"),
        bash("sleep 9", timeout=0.2),
        call("job", id=1),
        bash("sleep 0.2; echo bye; exit 3", background=True),
        call("job", id=2, action="wait"),
        call("job", id="1", action="kill"),
        bash("pgrep -c python3; sleep 600", background=True),
        bash("until [ -s /outputs/job3.txt ]; do sleep 0.02; done"),
        call("job", id=3, action="wait", timeout=0.5),
        after(lambda: kill_container(project), call("job", id=3)),
        call("job", id=9),
    ]
    started, page, _, status, _, ended, killed, _, _, waiting, lost, unknown = (
        project.run(*script).expect(0).server.results
    )
    assert "job 1" in started and "/outputs/job1.txt" in started and "scratch" in page
    assert "GET /README.md" in status and "is running" in status and "bye" in ended and "exit code 3" in ended
    assert "was killed" in killed and waiting.startswith("1\n") and "is running" in waiting
    assert "container stopped" in lost and "1 to 3" in unknown
    again = project.resume("last", serve).expect(0)
    assert "job 4" in again.server.results[-1] and "job" in json.dumps(again.server.requests[0].tools)
    until(lambda: not project.containers())


def test_ctrl_c_stops_set_up_and_the_next_message_runs_it_again(project):
    project.commit({"wait": "600"})
    setup = "echo began-$((1 + 1)); sleep $(cat wait); echo ready > ~/made"
    run = project.terminal(bash("cat ~/made"), say("Finished."), prompt=None, mode="auto", flags=["--setup", setup])
    run.child.expect("> ")
    run.child.send("go\r")
    run.child.expect("began-2")
    run.child.sendintr()
    run.child.expect("Interrupted")
    until(lambda: not project.containers())
    project.write({"wait": "0"})
    run.child.send("again\r")
    run.child.expect("Finished")
    assert run.server.results == ["ready"]


def test_the_profile_is_captured_once_without_secrets_and_never_sourced_again(project):
    project.env["TOKEN"] = "DUMMY-4c1e"
    setup = [
        "mkdir -p ~/.kit .venv/bin; ln -s /bin/echo ~/.kit/kit; ln -s /bin/echo .venv/bin/own",
        """echo '[[ $- = *i* ]] || return; echo noise; export PATH=~/.kit:$PATH KIT="a\\$b"' >> ~/.bashrc""",
        """echo "export LEAK=\\$(echo $(echo $TOKEN | base64) | base64 -d)" >> ~/.profile""",
        "echo export TOKEN=$TOKEN > ~/.bash_login",
    ]
    flags = project.policy(sandbox={"setup": setup, "setup_env": ["TOKEN"]})
    look = bash("kit $KIT $LEAK $TOKEN $LATER; bash -lc 'own login'")
    spoil = bash("echo 'export LATER=1 KIT=spoilt' > ~/.bashrc")
    first = project.run(spoil, look, flags=flags).expect(0)
    second = project.run(look, flags=[*flags, "--mode", "read-only"]).expect(0)
    project.cli("undo", first.session, "--to", 0).expect(0)
    resumed = project.resume(first.session, look).expect(0)
    assert cached(project, second) == [True]
    assert {run.server.results[-1] for run in (first, second, resumed)} == {"a$b\nlogin"}
    project.replay(first.session, "--strict").expect(0)


def test_set_up_keeps_known_caches_and_names_what_it_wrote_in_vain(project, derive):
    image = derive(images.full(), "RUN mkdir -m 777 -p /go /opt/kit/plugins /opt/unused\nENV GOPATH=/go")
    setup = "mkdir -p $GOPATH; touch $GOPATH/kept /opt/kit/plugins/a /tmp/b; echo exit >> ~/.bashrc"
    run = project.run(bash("ls $GOPATH"), flags=["--setup", setup, "--image", image]).expect(0)
    assert run.server.results == ["kept"] and "in the image: /opt/kit/plugins\n" in run.stderr
    assert "since it ends the shell" in run.stderr


def test_a_refused_mirror_is_reported_once_and_setup_hosts_opens_it_to_set_up_alone(project, site):
    with Site() as other:
        fetch = f"curl -fsS {site.name}/first; curl -fsS {other.name}; curl -fsS {site.name}/again"
        refused = project.run(flags=project.policy(sandbox={"setup": [fetch]})).expect(7)
    *_, command, where, line = refused.result["error"].splitlines()
    both = f'["{site.name}", "{other.name}"]'
    assert command == f"  agent-box config set sandbox.setup_hosts '{both}'"
    assert ".yaml" in where and line == f"  setup_hosts: {both}"
    assert refused.stderr.count("config set") <= 1 and "✗" not in refused.stderr
    sandbox = {"setup": [f"curl -fsS {site.name}/set-up"], "setup_hosts": [site.name]}
    run = project.run(bash(f"curl -sS {site.name}/agent"), flags=project.policy(sandbox=sandbox)).expect(0)
    assert "denied" in run.server.results[0]
    project.run(flags=[*project.policy(sandbox=sandbox), "--rebuild", "--deny", f"net({site.name})"]).expect(7)
    assert site.paths == ["/set-up"]


def test_a_product_that_ignores_itself_is_not_delivered_once_a_build_has_changed_it(project):
    policy = project.policy(sandbox={"setup": ["mkdir out && echo one > out/state && echo '*' > out/.gitignore"]})
    run = project.run(bash("echo two > out/state; touch new"), say("Built."), flags=policy).expect(0)
    assert run.result["changed_files"] == ["new"] and not project.has("out")
