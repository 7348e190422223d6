import pytest

from tests.runner.workspace.helpers import commit, git, write
from tests.runner.workspace.sandbox_git.helpers import Box, shell

REVERTS = ["git checkout .", "git stash", "git reset --hard", "git restore -s HEAD .", "git stash; git stash pop"]
KINDS = {
    "encrypted": "git config filter.x.y.clean 'tr a-z n-za-m'; git config filter.x.y.smudge 'tr a-z n-za-m'",
    "stripped": "git config filter.x.y.clean 'sed /mine/d'; git config filter.x.y.smudge cat",
}
MINE = "hello\nmine\n"


def filtered(repo, kind="encrypted"):
    shell(repo, KINDS[kind])
    commit(repo, {".gitattributes": "*.v filter=x.y\n", "a é.v": "older\n", "app": "1\n"})
    commit(repo, {"a é.v": MINE})


@pytest.mark.parametrize("revert", REVERTS)
@pytest.mark.parametrize("kind", [*KINDS, "--assume-unchanged", "--skip-worktree"])
def test_what_is_clean_on_the_host_is_clean_and_survives_a_revert(repo, store, kind, revert):
    if kind in KINDS:
        filtered(repo, kind)
    else:
        commit(repo, {"a é.v": "shared\n", "app": "1\n"})
        git(repo, "update-index", kind, "a é.v")
        write(repo, {"a é.v": MINE})
    box = Box(repo, store)
    assert box("git status -s; git diff; touch *.v; git status -s") == ""
    box(f"echo 2 > app; touch -d tomorrow *.v; {revert}")
    assert box("cat *.v") + "\n" == MINE and ".v" not in box("git status -s")


@pytest.mark.parametrize("kind", KINDS)
def test_the_agents_edit_shows_and_can_be_stashed_committed_and_reverted(repo, store, kind):
    filtered(repo, kind)
    box = Box(repo, store)
    assert box("echo new >> *.v; git status -s").startswith(" M")
    assert box('git cat-file --filters HEAD:"$(ls *.v)" | diff - *.v | tail -n1') == "> new"
    assert box("git stash -q; cat *.v") + "\n" == MINE
    assert box("git stash pop -q; git commit -qam New; git status -s; tail -n1 *.v") == "new"
    assert box("git reset -q --hard HEAD~; git mv *.v b.v; rm b.v; git checkout -q .; cat b.v") + "\n" == MINE


@pytest.mark.parametrize("kind", KINDS)
def test_the_users_uncommitted_edit_shows_and_is_not_reverted(repo, store, kind):
    filtered(repo, kind)
    box = Box(repo, store)
    for text in ("mine, edited", "mine, edited again"):
        write(repo, {"a é.v": text})
        box.follow()
        assert box("git status -s").startswith(" M")
        assert "left as the user has it" in box("git checkout . 2>&1") and box("cat *.v") == text
    git(repo, "commit", "-qam", "Edit")
    box.follow()
    assert box("git status -s; rm *.v; git checkout -q . 2>&1; cat *.v") == text


@pytest.mark.parametrize(("kind", "expected"), [("encrypted", MINE), ("stripped", "older\n")])
def test_an_older_version_is_never_ciphertext(repo, store, kind, expected):
    filtered(repo, kind)
    box = Box(repo, store)
    assert box("git checkout -q HEAD~; git status -s; cat *.v") + "\n" == expected
    assert box("git checkout -q main; git status -s; cat *.v") + "\n" == MINE


def test_a_deleted_file_does_not_come_back_as_ciphertext(repo, store):
    filtered(repo)
    (repo / "a é.v").unlink()
    assert Box(repo, store)("git checkout -q .; git reset -q --hard; ls") == "app"


def test_global_attributes_count_and_no_filter_runs_on_the_host(repo, store, home):
    write(home, {".config/git/attributes": "*.v filter=x.y\n"})
    shell(repo, KINDS["stripped"])
    commit(repo, {"a.v": MINE})
    git(repo, "config", "filter.x.y.clean", "touch ran; cat")
    box = Box(repo, store)
    (home / ".config/git/attributes").unlink()
    assert box("git status -s") == "" and not (repo / "ran").exists()


def test_a_mark_holds_for_a_staged_file_and_at_the_agents_commit(repo, store):
    commit(repo, {"a": "1", "b": "1"})
    shell(repo, "echo 2 > a; git add a; git update-index --assume-unchanged a; echo mine > a")
    box = Box(repo, store)
    assert box("git status -s; git commit -qm Staged") == "M  a"
    shell(repo, "git update-index --assume-unchanged b; echo mine > b")
    box.follow(keeps_head=True)
    assert box("git status -s; git reset -q --hard; cat a b") == "mine\nmine"


def test_files_with_the_same_stored_form_keep_their_own_content(repo, store):
    filtered(repo)
    commit(repo, {"dev.v": "same\n", "prod.v": "same\n"})
    write(repo, {"prod.v": "password\n"})
    box = Box(repo, store)
    assert box("echo x >> dev.v; git checkout -q dev.v 2>&1; cat dev.v; git status -s") == "same\n M prod.v"
    assert box("git mv dev.v new.v; rm new.v; git checkout -q new.v; cat new.v") == "same"


def test_files_that_strip_to_the_same_form_keep_their_own_content(repo, store):
    filtered(repo, "stripped")
    commit(repo, {"b.v": "hello\nmine too\n", "c.v": "hello\n"})
    commit(repo, {"c.v": "later\n"})
    box = Box(repo, store)
    assert box("rm *.v; git checkout -q .; git status -s; cat a*.v b.v") == MINE + "hello\nmine too"
    assert box("git checkout -q HEAD~ c.v; cat c.v") == "hello"


@pytest.mark.parametrize("kind", KINDS)
def test_a_kept_edit_still_shows_after_the_user_commits_another_line(repo, store, kind):
    filtered(repo, kind)
    box = Box(repo, store)
    commit(repo, {"a é.v": "user\n" + MINE})
    merged = "user\n" + MINE + "agent"
    box.follow(kept={"a é.v": merged})
    assert box("git status -s").startswith(" M")
    assert "keeps the changes" in box("git checkout . 2>&1") and box("cat *.v") == merged


def test_a_kept_edit_can_be_reverted_after_the_user_commits_the_rest(repo, store):
    filtered(repo)
    write(repo, {"a é.v": "user"})
    box = Box(repo, store)
    git(repo, "commit", "-qam", "Edit")
    box.follow(kept={"a é.v": "user and agent"})
    assert box("git status -s").startswith(" M") and box("git checkout -q . 2>&1; cat *.v") == "user"


def test_a_filtered_file_from_another_commit_comes_with_a_warning(repo, store):
    filtered(repo)
    shell(repo, "git rm -q *.v; git commit -qm Gone")
    assert "stored form" in Box(repo, store)("git revert --no-edit HEAD 2>&1")
