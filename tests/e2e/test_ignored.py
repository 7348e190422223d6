"""The edge of what git ignores: what comes back, what stays out, and what is said of it."""

import pytest

from agent_box.runner.workspace.limits import MAX_FILE_BYTES
from tests.e2e.helpers import until, wait_for_file
from tests.support.model_server import bash, call, say

pytestmark = pytest.mark.slow

DONE = say("Done.")
SECRET = "DUMMY-4c1e"
TOO_LARGE = MAX_FILE_BYTES + 1


@pytest.mark.parametrize(
    "move",
    [
        "git mv tools/pack.sh build/",
        "mv tools/pack.sh build/; sed -i s/packing/packing/ build/pack.sh",
        "cp tools/pack.sh build/; rm tools/pack.sh",
        "rmdir build; mv tools build",
    ],
)
def test_a_move_into_an_ignored_folder_arrives_and_so_do_later_changes(project, move):
    project.commit({".gitignore": "build/\n", "tools/pack.sh": "echo packing\n"})
    first = project.run(bash(f"mkdir build; {move}"), DONE).expect(0)
    assert project.read("build/pack.sh") == "echo packing\n" and not project.has("tools/pack.sh")
    project.resume(first.session, bash("git reset -q; echo more >> build/pack.sh"), DONE).expect(0)
    assert project.read("build/pack.sh") == "echo packing\nmore\n"
    project.cli("undo", first.session, "--to", 0).expect(0)
    assert project.git("status", "--short", "--ignored") == ""


@pytest.mark.parametrize(
    "move",
    [
        "mkdir node_modules; git mv a node_modules/a",
        "mkdir locked; mv a locked/b",
        "mkdir locked; mv a locked/b; echo 2 >> locked/b",
        f"mv a b; truncate -s {TOO_LARGE} b",
    ],
)
def test_a_move_that_cannot_arrive_leaves_the_file_where_it_was(project, move):
    project.commit({"a": "1\n", "unwanted": "2\n"})
    run = project.run(bash(f"rm unwanted; {move}"), bash("cat a"), DONE, flags=["--deny", "edit(locked/**)"]).expect(0)
    assert project.git("status", "--short") == " D unwanted\n"
    assert "were put back" in run.server.results[0] and "were put back" in run.stderr
    assert run.server.results[1] == "1"


def test_a_move_onto_an_ignored_file_of_the_users_delivers_neither_half(project):
    project.commit({".gitignore": "local.cfg\n", "sample.cfg": "sample\n"})
    project.write({"local.cfg": "mine\n"})
    run = project.run(bash("git mv sample.cfg local.cfg"), DONE).expect(0)
    assert (project.read("local.cfg"), project.read("sample.cfg")) == ("mine\n", "sample\n")
    assert "other half of its move is left out): sample.cfg" in run.stderr


def test_new_ignored_files_are_named_but_caches_are_not(project):
    project.commit({".gitignore": "*.csv\ndist/\n.eslintcache\n*.tmp\n"})
    make = "mkdir -p dist/js node_modules; touch totals.csv dist/js/{1..9} node_modules/x .eslintcache gone.tmp"
    run = project.run(bash(make), bash("rm gone.tmp; touch totals.csv"), DONE).expect(0)
    assert run.server.results[0].endswith(": 9 files in dist/js/, gone.tmp, totals.csv]")
    assert run.server.results[1] == "(no output)"
    assert "since git ignores them: 9 files in dist/js/, totals.csv. " in run.stderr
    assert project.replay(run.session, "--strict").expect(0)

    again = project.resume(run.session, bash("git add -f totals.csv"), DONE).expect(0)
    assert again.result["changed_files"] == ["totals.csv"] and "git ignores" not in again.stderr
    assert project.replay(run.session, "--strict").expect(0)


@pytest.mark.parametrize("changes", ["apply", "branch"])
def test_the_agents_own_rules_decide_what_comes_back(project, changes):
    project.commit({".gitignore": "lib/\n", "tracked": "1\n"})
    work = [
        bash("mkdir -p ui/lib out; echo 1 > ui/lib/cn.js; echo 1 > out/app.js; echo 2 > tracked"),
        call("write", path=".gitignore", content="/lib/\nout/\ntracked\n"),
    ]
    run = project.run(*work, DONE, flags=["--changes", changes]).expect(0)
    assert run.result["changed_files"] == [".gitignore", "tracked", "ui/lib/cn.js"]
    assert "out/app.js" in run.server.results[1] and "git ignores them: out/app.js. " in run.stderr
    if changes == "branch":
        assert project.git("diff", "--name-only", "HEAD", run.result["branch"]).split() == run.result["changed_files"]
    else:
        assert project.has("ui/lib/cn.js") and not project.has("out")
    assert project.resume(run.session, bash("cat ui/lib/cn.js out/app.js"), DONE).server.results[-1] == "1\n1"


def test_output_that_is_ignored_after_its_delivery_does_not_stick(project):
    session = project.run(bash("mkdir dist; echo 1 > dist/app.js"), DONE).expect(0).session
    rebuilt = project.resume(session, bash("echo dist/ > .gitignore; echo 2 > dist/app.js"), DONE).expect(0)
    assert rebuilt.result["changed_files"] == [".gitignore"] and project.read("dist/app.js") == "1\n"
    project.resume(session, bash("rm -r dist"), DONE).expect(0)
    assert not project.has("dist") and project.cli("diff", session, "--pending").stdout == ""


@pytest.mark.parametrize("changes", ["apply", "branch"])
def test_unignoring_delivers_no_included_file_product_or_dependency(project, changes):
    project.commit({".gitignore": "local.cfg\ngen/\nnode_modules/\n"})
    project.write({"local.cfg": "mine\n"})
    set_up = "mkdir gen node_modules; echo 1 > gen/product; echo 1 > node_modules/x"
    flags = [*project.policy(sandbox={"include": ["local.cfg"], "setup": [set_up]}), "--changes", changes]
    project.run(bash("true"), DONE, flags=flags).expect(0)  # so that the next one has set-up from the cache
    first = project.run(bash(": > .gitignore; echo 1 > gen/own"), DONE, flags=flags).expect(0)
    assert first.result["changed_files"] == [".gitignore", "gen/own"]
    work = bash("echo theirs > local.cfg; git add -A; git commit -qm All; cat gen/product")
    second = project.resume(first.session, work, DONE, flags=flags).expect(0)
    assert second.server.results[-1] == "1" and project.read("local.cfg") == "mine\n"
    if changes == "branch":
        committed = project.git("log", "--format=", "--name-only", f"HEAD..{second.result['branch']}")
        assert committed.split() == [".gitignore", "gen/own"]
    else:
        assert not project.has("gen/product") and not project.has("node_modules")


def test_what_was_ignored_stays_out_and_is_not_overwritten_once_the_rule_is_gone(project):
    project.commit({".gitignore": "local.cfg\nvendor/\n"})
    project.write({"local.cfg": SECRET, "vendor/lib/key": SECRET})
    project.git("-C", "vendor/lib", "init", "-q")
    project.git("-C", "vendor/lib", "add", "key")
    session = project.run(bash(": > .gitignore"), DONE).expect(0).session
    run = project.resume(session, bash("grep -r DUMMY .; echo theirs > local.cfg"), DONE).expect(0)
    assert SECRET not in run.server.results[-1] and project.read("local.cfg") == SECRET
    assert "ignored them earlier in this session: local.cfg, vendor/lib/key. " in run.stderr


@pytest.mark.parametrize("name", [".env", "settings.local"])
def test_a_private_file_that_the_user_fills_in_stays_out(project, name):
    session = project.run(bash(f"echo KEY=changeme > {name}"), DONE).expect(0).session
    project.write({name: f"KEY={SECRET}\n", ".gitignore": "*.local\n"})
    run = project.resume(session, bash(f": > .gitignore; cat {name}"), DONE).expect(0)
    assert run.server.results[-1] == "KEY=changeme" and "Your edits to these stay out" in run.stderr
    run = project.resume(session, bash(f"cat {name}; rm {name}"), DONE)
    assert run.server.results[-1] == "KEY=changeme" and project.read(name) == f"KEY={SECRET}\n"


def test_a_file_that_the_user_unignores_arrives_with_the_next_turn(project):
    project.commit({".gitignore": "*.csv\n"})
    session = project.run(bash("echo 1 > totals.csv"), DONE).expect(0).session
    project.write({".gitignore": ""})
    project.resume(session, DONE).expect(0)
    assert project.read("totals.csv") == "1\n"


def test_undo_brings_no_withheld_file_to_the_working_tree(project):
    session = project.run(bash("echo out > .gitignore; echo 1 > out"), DONE).expect(0).session
    for change in ("echo 2 > out", "rm out"):
        project.resume(session, bash(f"{change}; echo 1 > other"), DONE).expect(0)
        project.cli("undo", session).expect(0)
        assert not project.has("out") and not project.has("other")


def test_undo_removes_a_file_that_it_makes_ignored_again(project):
    project.commit({".gitignore": "build/\n", "a": "1\n"})
    session = project.run(bash(": > .gitignore; mkdir build; mv a build; echo 2 > build/b"), DONE).expect(0).session
    project.cli("undo", session).expect(0)
    assert project.resume(session, bash("find build -type f 2>&-; cat a"), DONE).server.results[-1] == "1"


def test_undo_restores_a_file_that_outgrew_the_limit(project):
    project.commit({"log": "1\n"})
    session = project.run(bash(f"truncate -s {TOO_LARGE} kept"), DONE).expect(0).session
    project.resume(session, bash(f"truncate -s {TOO_LARGE} log new"), DONE).expect(0)
    project.cli("undo", session).expect(0)
    run = project.resume(session, bash("ls; cat log"), DONE).expect(0)
    assert run.server.results[-1].split() == ["README.md", "kept", "log", "1"]


def test_a_failed_apply_names_what_is_in_the_way(project):
    project.commit({"pkg/a.py": "a\n"})
    project.write({"pkg/__pycache__/a.pyc": "x"})
    run = project.run(bash("git mv pkg lib; ln -s lib pkg"), DONE).expect(8)
    assert "in the way of pkg: pkg/__pycache__/a.pyc" in run.stderr + run.stdout
    (project.repo / "pkg/__pycache__/a.pyc").unlink()
    project.cli("apply", run.session).expect(0)
    assert project.read("pkg/a.py") == "a\n" and (project.repo / "pkg").is_symlink()


def test_a_move_arrives_whole_after_a_killed_runner(project):
    project.commit({".gitignore": "out/\n", "a": "one\n"})
    run = project.start(bash("mkdir out; mv a out/a; echo two >> out/a; touch out/new; sleep 600"))
    wait_for_file(project, "/workspace/out/new")
    run.process.kill()
    until(lambda: not project.containers())
    project.resume("last", DONE).expect(0)
    assert project.read("out/a") == "one\ntwo\n" and not project.has("a") and not project.has("out/new")


@pytest.mark.parametrize("installed", [False, True])
def test_husky_does_not_block_an_unattended_run(project, installed):
    project.commit({".husky/pre-commit": "npm test\n"})
    if installed:
        project.write({".husky/_/.gitignore": "*\n", ".husky/_/pre-commit": "mine\n"})
        project.git("config", "core.hooksPath", ".husky/_")
    install = "mkdir -p .husky/_; echo '*' > .husky/_/.gitignore; echo new > .husky/_/pre-commit; touch fix.js"
    run = project.run(bash(install), DONE).expect(0)
    assert run.result["changed_files"] == ["fix.js"] and ".husky/_" in run.stderr
    project.replay(run.session).expect(0)
    project.run(bash(f"{install}; git add -f .husky/_/pre-commit"), DONE).expect(3 if installed else 0)
    assert project.read(".husky/_/pre-commit") == "mine\n" if installed else not project.has(".husky/_")
