"""The way in and the way back."""

import os
import shutil
import sys

from agent_box.runner.workspace.limits import MAX_FILE_BYTES, MAX_WORKSPACE_BYTES
from tests.e2e.helpers import files, sentence, until
from tests.support.model_server import after, bash, call, say

NAMES = ["a b", "-rf", "new\nline", "tab\t\"'\\", "日本語", "*[x]", ":(top)x", "n" * 255, "deep/er/file"]
NAMES += [] if sys.platform == "darwin" else [os.fsdecode(b"caf\xe9")]  # macOS refuses such names


def test_every_kind_of_file_survives_both_ways(project):
    project.write({f"in/{name}": os.fsencode(name) for name in NAMES})
    project.write({"in/binary": bytes(range(256)) * 5000, "in/empty": "", "in/crlf": "a\r\nb", "in/run": "x"})
    (project.repo / "in/run").chmod(0o755)
    for name, target in {"link": "crlf", "dangling": "../nowhere", "folder": "deep"}.items():
        (project.repo / "in" / name).symlink_to(target)
    project.commit({".gitattributes": "* text=auto\n", "mode": "m", "file": "f", "folder/x": "x", "to-link": "l"})
    before = files(project.repo / "in")
    swaps = "chmod +x mode; rm -r file folder; mkdir file; echo 1 > file/x; echo 2 > folder; ln -sf mode to-link"
    run = project.run(bash(f"cp -a in out && rm -r in; {swaps}")).expect(0)
    assert files(project.repo / "out") == before and not project.has("in")
    now = files(project.repo)
    assert [now[name] for name in (b"mode", b"file/x", b"folder", b"to-link")] == [
        ("executable", b"m"), ("file", b"1\n"), ("file", b"2\n"), ("link", b"mode"),
    ]  # fmt: skip
    assert {f"{side}/{name}" for side in ("in", "out") for name in NAMES} <= set(run.result["changed_files"])


def test_the_index_git_folder_and_ignored_files_are_never_touched(project):
    project.commit({".gitignore": "*.log\n", "staged": "1\n"})
    project.write({"staged": "2\n"})
    project.git("add", "staged")
    project.write({"staged": "3\n", "mine.log": "mine", ".env": "TOKEN=1", "untracked": "u\n"})
    before = files(project.repo / ".git")
    run = project.run(
        bash("cat staged untracked; ls mine.log .env 2>/dev/null"),
        bash("echo 4 > staged; echo x | tee mine.log .env; git commit -qam x; git tag t; git config a.b c"),
        bash("mkdir -p sub/.git; touch sub/.git/config"),
    ).expect(0)
    assert run.server.results[0].startswith("3\nu\n[exit") and ".env" in run.stderr
    assert files(project.repo / ".git") == before and not project.has("sub/.git")
    assert [project.read(name) for name in ("staged", "mine.log", ".env")] == ["4\n", "mine", "TOKEN=1"]


def test_a_conflict_leaves_the_whole_working_tree_alone(project):
    meanwhile = after(lambda: project.write({"README.md": "mine\n"}), say("Done."))
    run = project.run(bash("echo agent | tee README.md other"), meanwhile).expect(8, "conflict")
    assert files(project.repo) == {b"README.md": ("file", b"mine\n")} and "README.md" in sentence(run)
    assert run.result["changed_files"] == ["README.md", "other"]


def test_a_folder_inside_a_repo_and_a_plain_folder(project):
    project.commit({"pkg/a": "1\n"})
    script = bash("ls; git status --short"), call("write", path="new/b", content="2")
    run = project.run(*script, flags=["--repo", "pkg"]).expect(0)
    assert run.server.results[0] == "a" and project.read("pkg/new/b") == "2"
    shutil.rmtree(project.repo / ".git")
    project.run(bash("mv pkg/a c")).expect(0)
    assert project.read("c") == "1\n" and not project.has(".git")


def test_a_workspace_past_the_limits_is_refused_by_naming_the_largest_paths(project):
    def sparse(name, size):
        project.write({name: ""})
        os.truncate(project.repo / name, size)

    sparse("huge.bin", MAX_FILE_BYTES + 1)
    run = project.run().expect(2)
    assert "huge.bin" in sentence(run) and "256 MiB" in sentence(run) and run.server.requests == []
    sparse("huge.bin", 0)
    for number in range(MAX_WORKSPACE_BYTES // MAX_FILE_BYTES + 1):
        sparse(f"data/{number}.bin", MAX_FILE_BYTES)
    run = project.run().expect(2)
    assert "data" in sentence(run) and "2,048 MiB" in sentence(run)
    until(lambda: not project.containers())
    assert project.volumes() == []


def test_a_file_that_grows_past_the_limit_stays_in_the_sandbox_and_both_are_told(project):
    run = project.run(bash(f"truncate -s {MAX_FILE_BYTES + 1} huge.bin; touch small")).expect(0)
    assert "huge.bin" in run.server.results[0] and run.stderr.count("huge.bin") == 1
    assert project.has("small") and not project.has("huge.bin")
