"""Repos as they are: git in the sandbox says what the user's says, and nothing false comes back."""

import random
import shutil
import subprocess

import pytest

from tests.e2e.helpers import files
from tests.support.model_server import bash, say

pytestmark = pytest.mark.slow

LOOK = (
    "git status --porcelain=v2; git branch --show-current; git diff --full-index; git diff --cached --full-index;"
    "git log --format='%H %s'; git describe --tags --always; git rev-parse -q --verify MERGE_HEAD; echo end"
)
COMMIT = "echo new > new; git add -A; git commit -qm New && git status --short && echo committed"


def shell(project, script, folder="."):
    who = {f"GIT_{role}_{part}": "test" for role in ("AUTHOR", "COMMITTER") for part in ("NAME", "EMAIL")}
    command = ["bash", "-c", script]
    return subprocess.run(
        command, cwd=project.repo / folder, env=project.env | who, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def agrees(project, *commands, folder="."):
    expected, git = shell(project, LOOK, folder), files(project.repo / ".git")
    run = project.run(bash(LOOK), *map(bash, commands), say("Done."), flags=["--repo", folder]).expect(0)
    assert run.server.results[0].strip() == expected.strip()
    assert files(project.repo / ".git") == git
    return run


@pytest.fixture
def released(project):
    project.commit({"a/one": "1\n", "b/two": "2\n", "top": "top\n"})
    project.git("tag", "-am", "Release", "v1")
    project.commit({"a/one": "one\n"})
    return project


CLONE = "git config uploadpack.allowFilter true; git clone -q file://$PWD ../other"
SUBMODULE = "git clone -q . ../lib; git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm Lib"
SHAPES = {
    "worktree": "git worktree add -q ../other -b topic; echo x > ../other/top; git -C ../other add top",
    "shallow": f"{CLONE} --depth 1",
    "partial": f"{CLONE} --filter=blob:none",
    "sparse": f"{CLONE}; cd ../other; git sparse-checkout set --sparse-index a; rm top",
    "detached": "git checkout -q HEAD~",
    "staged": "echo 1 > top; git mv a c; echo 2 > $'odd \\xff\\n'; git add -A; echo 3 > top; echo 4 > n; git add -N n",
    "autocrlf": "git config core.autocrlf true; git config core.safecrlf false; rm top; git checkout -q top",
    "no submodule": f"{SUBMODULE}; git submodule -q deinit lib",
}


@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(released, shape):
    shell(released, "set -e;" + SHAPES[shape])
    run = agrees(released, COMMIT, folder="../other" if "../other" in SHAPES[shape] else ".")
    assert run.server.results[1].strip().endswith("committed") and run.result["changed_files"] == ["new"]


def test_a_submodule(released):
    shell(released, SUBMODULE)
    run = agrees(released, "echo more >> lib/top; git status --short; git -C lib describe")
    assert run.server.results[1].split() == ["m", "lib", shell(released, "git describe", "lib").strip()]
    assert run.result["changed_files"] == ["lib/top"] and released.read("lib/top") == "top\nmore\n"


@pytest.mark.parametrize(("start", "finish"), [("merge", "commit --no-edit"), ("rebase", "rebase --continue")])
def test_the_agent_can_finish_what_stopped_at_a_conflict(released, start, finish):
    shell(released, "git checkout -qb side v1; echo side > a/one; echo side > top; git commit -qam Side")
    shell(released, f"! git {start} main")
    resolve = f"git show :1:a/one; echo both > a/one; git add a; git {finish} >/dev/null 2>&1; git status -sb"
    run = agrees(released, resolve + "; git log --format=%s | grep -c Side")
    assert run.server.results[1].split() == ["1", "##", "side", "1"]
    assert released.read("a/one") == "both\n"
    released.cli("undo", run.session).expect(0)
    again = released.resume(run.session, bash(LOOK), say("Done.")).expect(0)
    assert again.server.results[-1].strip() == shell(released, LOOK).strip()


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
def test_lfs(project):
    shell(project, "git lfs install --local; git lfs track '*.bin'")
    project.commit({"big.bin": random.Random(1).randbytes(300_000), "small.bin": "small\n"})
    run = agrees(project, "echo x > big.bin; git diff | grep '^+size'; git checkout -q big.bin; wc -c < big.bin")
    assert run.server.results[1].split() == ["+size", "2", "300000"] and run.result["changed_files"] == []
    edit = bash("echo first > small.bin; git commit -qam First; echo second > small.bin")
    project.run(edit, say("Done."), flags=["--changes", "branch", "--branch", "work"]).expect(0)
    for commit, content in (("work~", "first\n"), ("work", "second\n")):
        assert project.git("show", f"{commit}:small.bin").endswith(f"size {len(content)}\n")
        assert project.git("cat-file", "--filters", f"{commit}:small.bin") == content
    assert project.git("status", "--porcelain") == ""


@pytest.mark.parametrize(("script", "folder"), [("true", "a"), ("rm -rf .git; git init -q", "."), ("rm -rf .git", ".")])
def test_folders_without_a_history_of_their_own(released, script, folder):
    shell(released, script)
    look = bash(f"git status --short; git log --format=%s; {COMMIT}")
    run = released.run(look, say("Done."), flags=["--repo", folder]).expect(0)
    assert run.server.results[0].strip() == "Start of the session\ncommitted"
    assert run.result["changed_files"] == ["new"] and released.has(f"{folder}/new")


def test_included_files_go_in_but_ignored_ones_never_come_back(project):
    project.commit({".gitignore": "data/\n"})
    project.write({"data/a": "a\n", "data/b": "b\n", "data/c": "c\n", ".env": "e\n"})
    flags = project.policy(sandbox={"include": ["data/[ab]", ".env"]})
    run = project.run(bash("cat data/* .env; echo x > data/a; rm data/b"), say("Done."), flags=flags).expect(0)
    assert run.server.results[0].split() == ["a", "b", "e"]
    assert project.read("data/a") == "a\n" and project.has("data/b")
