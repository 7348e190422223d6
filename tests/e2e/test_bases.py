"""Sessions that start from a shared base, each under an overlay of its own."""

import subprocess

import pytest

from tests.e2e.helpers import kill_container, logged, until
from tests.support.model_server import after, bash, say

SET_UP = ["--setup", "mkdir deps; date +%N > deps/lib; echo tool > ~/tool; echo made > generated"]
KEEP = ["--changes", "keep"]
ON_OVERLAY = "grep -c ' /workspace overlay ' /proc/mounts"


def docker(*words):
    return subprocess.run(["docker", *words], capture_output=True, text=True)


def bases(project):
    """The volumes that belong to no session."""
    return sorted(name for name in project.volumes() if not labels(name, "session"))


def labels(volume, kind):
    return docker("volume", "inspect", "-f", f'{{{{index .Labels "agent-box.{kind}"}}}}', volume).stdout.strip()


def shown(project, *commands, flags=()):
    """Runs commands in a new session that lies over a base, and returns what each printed."""
    run = project.run(bash(ON_OVERLAY), *map(bash, commands), flags=[*KEEP, *flags]).expect(0)
    assert run.server.results[0].split()[0] == "1"
    return [result.strip() for result in run.server.results[1:]]


@pytest.fixture
def shared(project):
    project.env["AGENT_BOX_OVERLAY"] = "1"
    project.commit({".gitignore": "deps/\n", "src/a": "1\n", "src/b": "2\n"})
    return project


def test_a_further_session_shares_the_start_and_nothing_later(shared):
    del shared.env["AGENT_BOX_OVERLAY"]  # set-up is reason enough
    look = "cat deps/lib ~/tool generated src/a; git status --short"
    spoil = "echo spoilt | tee deps/lib ~/tool src/a; python3 -c \"import os; os.rename('src', 'moved')\""
    first = shared.run(bash(look), bash(spoil), flags=[*SET_UP, *KEEP]).expect(0)
    for _ in range(2):
        run = shared.run(bash(look), bash(spoil), bash(ON_OVERLAY), flags=[*SET_UP, *KEEP]).expect(0)
        assert run.server.results[0] == first.server.results[0]
        assert run.server.results[2].strip() == "1"
        assert run.result["changed_files"] == ["moved/a", "moved/b", "src/a", "src/b"]
        assert [event["cached"] for event in logged(shared, run, "set_up_finished")] == [True]
    assert len(bases(shared)) == 2


@pytest.mark.slow
def test_a_small_repo_is_copied_and_so_is_any_on_request(shared):
    shared.env["AGENT_BOX_OVERLAY"] = "0"
    shared.run(bash("true"), flags=SET_UP).expect(0)
    del shared.env["AGENT_BOX_OVERLAY"]
    shared.run(bash("true")).expect(0)
    assert not bases(shared)
    shared.env["AGENT_BOX_OVERLAY"] = "no"
    assert "AGENT_BOX_OVERLAY" in shared.run().expect(2).stderr


@pytest.mark.slow
def test_the_users_edits_commits_and_amendments_arrive(shared):
    shared.commit({"oops": "a-secret\n"})
    secret = shared.git("rev-parse", "HEAD:oops").strip()
    shared.run(bash("true")).expect(0)
    state = "git log --format=%H; git status --short; git tag; git fsck --no-dangling; git diff-files --name-only"

    def on_host():
        parts = (["log", "--format=%H"], ["status", "--short"], ["tag"], ["diff", "--name-only"])
        return "".join(shared.git(*words) for words in parts).strip()

    shared.commit({"src/a": "committed\n"})
    shared.git("tag", "-a", "v1", "-m", "One")
    shared.write({"staged": "s\n", "src/b": "edited\n", "new": "n\n"})
    shared.git("add", "staged")
    (shared.repo / "README.md").unlink()
    assert shown(shared, state, "cat src/*") == [on_host(), "committed\nedited"]

    shared.git("tag", "-d", "v1")
    shared.git("reset", "--hard", "HEAD~2")
    assert shown(shared, state, f"git cat-file -e {secret} || echo gone") == [on_host(), "gone"]


@pytest.mark.slow
def test_a_synthetic_commit_follows_the_files(shared):
    subprocess.run(["rm", "-rf", shared.repo / ".git"], check=True)
    shared.write({"oops": "a-secret\n"})
    shared.run(bash("true")).expect(0)
    (shared.repo / "oops").unlink()
    shared.write({"src/a": "edited\n", "src/b c": "new\n"})
    look = "git status --short; git log --oneline | wc -l; git show HEAD:src/a 'HEAD:src/b c'"
    old = "git cat-file --batch-all-objects --batch | grep -ac a-secret; true"
    assert shown(shared, look, old) == ["1\nedited\nnew", "0"]


@pytest.mark.slow
def test_a_base_is_not_shared_across_rules_or_set_ups(shared):
    shared.commit({"secret.txt": "hush\n", "package.json": "{}"})
    first = shared.run(bash("cat deps/lib"), flags=SET_UP).expect(0)
    denied = [*SET_UP, "--deny", "read(secret.txt)"]
    look = "cat secret.txt; git show HEAD:secret.txt; grep -rs hush /.agent-box; true"
    assert "hush" not in shared.run(bash(look), flags=denied).expect(0).server.results[0]
    assert "hush" not in shown(shared, look, flags=denied)[0]

    products = [first.server.results[0].strip()]
    for change, flags in (({"package.json": " "}, []), ({}, ["--rebuild"])):
        shared.write(change)
        products += shared.run(bash("cat deps/lib"), flags=[*SET_UP, *flags]).expect(0).server.results[0].split()
        assert shown(shared, "cat deps/lib", flags=SET_UP) == products[-1:]
    assert len(set(products)) == 3


@pytest.mark.slow
def test_an_earlier_set_up_is_found_again(shared):
    made = {}
    for text in ("{}", "[]"):
        shared.write({"package.json": text})
        made[text] = shared.run(bash("cat deps/lib"), flags=SET_UP).expect(0).server.results[0].strip()
    shared.write({"package.json": "{}"})
    assert shown(shared, "cat deps/lib", flags=SET_UP) == [made["{}"]]


@pytest.mark.slow
def test_rules_undo_resume_replay_and_read_only_work_on_an_overlay(shared):
    flags = [*SET_UP, "--deny", "edit(src/b)", "--deny", "edit(deps/**)"]
    shared.run(bash("true"), flags=flags).expect(0)
    calls = bash("echo x >> src/b; echo x > deps/lib; echo 3 > src/a"), bash("cat src/b; grep -c x deps/lib")
    run = shared.run(*calls, bash(ON_OVERLAY), flags=flags).expect(0)
    assert [result.split()[:2] for result in run.server.results[1:]] == [["2", "0"], ["1"]]
    assert shared.read("src/a") == "3\n"
    shared.replay(run.session).expect(0, "completed")
    shared.cli("undo", run.session).expect(0)
    assert shared.resume(run.session, bash("cat src/a")).expect(0).server.results[-1].strip() == "1"
    shared.run(bash("true"), mode="read-only", flags=flags).expect(0)
    locked = shared.run(bash(f"{ON_OVERLAY}; cat src/a; ls deps"), mode="read-only", flags=[*flags, "--allow", "bash"])
    assert locked.expect(0).server.results[0].split() == ["1", "1", "lib"]


@pytest.mark.slow
def test_a_running_session_holds_its_base_and_survives_its_container(shared):
    shared.run(bash("true")).expect(0)
    held = []

    def interfere():
        held.extend(docker("volume", "rm", name).returncode for name in bases(shared) if "workspace" in name)
        kill_container(shared)

    run = shared.run(bash("echo 3 > src/a"), after(interfere, bash("cat src/a; ls /.agent-box"))).expect(0)
    assert held == [1]
    assert run.server.results[1].startswith("3\n")
    assert "Permission denied" in run.server.results[1]


@pytest.mark.slow
def test_a_lost_base_costs_only_time(shared):
    shared.run(bash("true"), flags=SET_UP).expect(0)
    work = "cat deps/lib; git mv src lib; git commit -qm Moved; echo mine | tee deps/own ~/own"
    run = shared.run(bash(work), flags=[*SET_UP, *KEEP]).expect(0)
    until(lambda: not shared.containers())
    assert not docker("volume", "rm", *bases(shared)).returncode
    look = "cat deps/lib deps/own ~/own ~/tool lib/a; git log -1 --format=%s; git fsck --no-dangling"
    again = shared.resume(run.session, bash(look)).expect(0)
    product = run.server.results[0].split()[0]
    assert again.server.results[-1].split() == [product, "mine", "mine", "tool", "1", "Moved"]
    assert shared.run(bash("cat deps/lib"), flags=SET_UP).expect(0).server.results[0].strip() == product


@pytest.mark.slow
def test_a_base_that_is_made_again_brings_no_deleted_file_back(shared):
    shared.run(bash("true")).expect(0)
    shared.commit({"src/new": "3\n"})
    run = shared.run(bash("rm src/new src/b"), flags=KEEP).expect(0)
    until(lambda: not shared.containers())
    # As a runner that is killed during a call leaves it: the volume's files are then taken for the agent's work.
    log = shared.home / "sessions" / run.session / "events.jsonl"
    lines = log.read_text().splitlines(keepends=True)
    log.write_text("".join(lines[: max(n for n, line in enumerate(lines) if '"call_finished"' in line)]))
    assert not docker("volume", "rm", *bases(shared)).returncode
    again = shared.resume(run.session, bash("ls src")).expect(0)
    assert (again.server.results[-1].split(), again.result["changed_files"]) == (["a"], ["src/b", "src/new"])


@pytest.mark.slow
def test_a_lost_layer_deletes_no_file(shared):
    shared.run(bash("true")).expect(0)
    run = shared.run(bash("echo 3 > src/a"), flags=KEEP).expect(0)
    until(lambda: not shared.containers())
    assert not docker("volume", "rm", *(name for name in shared.volumes() if name.endswith("upper"))).returncode
    again = shared.resume(run.session, bash("cat src/*")).expect(0)
    assert again.server.results[-1].split() == ["3", "2"]
    assert again.result["changed_files"] == ["src/a"]


@pytest.mark.slow
def test_a_damaged_base_is_replaced(shared, image):
    shared.run(bash("true")).expect(0)
    (workspace,) = (name for name in bases(shared) if name.endswith("workspace"))
    docker("run", "--rm", "-v", f"{workspace}:/base", image, "rm", "-r", "/base/src")
    assert shared.run(bash("cat src/a")).expect(0).result["changed_files"] == []
    assert workspace not in bases(shared)
    assert shown(shared, "cat src/a") == ["1"]


@pytest.mark.slow
@pytest.mark.parametrize("option", ["no_such_option=1", "redirect_dir=off"])
def test_an_engine_whose_overlays_fail_copies_and_says_so_once(shared, option):
    del shared.env["AGENT_BOX_OVERLAY"]
    (shared.folder / "sitecustomize.py").write_text(
        "from agent_box.sandbox.docker import overlays\n"
        f"overlays._OPTIONS = overlays._OPTIONS.replace('redirect_dir=on', {option!r})\n"
    )
    shared.env["PYTHONPATH"] = str(shared.folder)
    runs = [shared.run(bash(f"cat ~/tool; {ON_OVERLAY}; true"), flags=SET_UP).expect(0) for _ in range(3)]
    assert [run.server.results[0].split() for run in runs] == [["tool", "0"]] * 3
    assert ["can't mount overlays" in str(logged(shared, run, "notice")) for run in runs] == [False, True, False]
    assert not bases(shared)


@pytest.mark.slow
def test_a_base_that_has_drifted_is_made_anew_and_pruned_once_unused(shared):
    shared.run(bash("true")).expect(0)
    old = bases(shared)
    shared.write({f"many/{number}": "" for number in range(60)})
    user = shared.run(bash("ls many | wc -l"), say("Done.")).expect(0)
    assert user.server.results[0].strip() == "60"
    new = sorted({*bases(shared)} - {*old})
    assert len(new) == len(old) == 2
    assert "base" not in shared.cli("prune").expect(0).stdout

    shared.cli("rm", user.session).expect(0)
    assert bases(shared) == new
    assert "Would remove a base" in shared.cli("prune", "--older-than", "0", "--dry-run").expect(0).stdout
    assert bases(shared) == new
    assert "Removed a base" in shared.cli("prune", "--older-than", "0").expect(0).stdout
    assert not shared.volumes()
