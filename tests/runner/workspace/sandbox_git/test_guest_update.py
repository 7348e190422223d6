from tests.runner.workspace.helpers import commit, git
from tests.runner.workspace.sandbox_git.helpers import Box, shell

WORK = """
git switch -qc feat; echo feat > a; git commit -qam Feat; git tag mine; git switch -q main
git worktree add -q ../tree -b side; echo side > ../tree/a; git -C ../tree add a
echo stashed > a; git stash -q; git config alias.st status
"""
FETCH = "git show feat:a mine:a stash:a; git -C ../tree show :a; git config alias.st"


def test_the_agents_work_outlasts_whatever_the_user_does(repo, store):
    commit(repo, {"a": "1\n"})
    box = Box(repo, store)
    box(WORK)
    for step in (
        "echo 1 > b; git add b; git commit -qm B; git tag v1",
        "git commit -q --amend -m Other; git tag -d v1; git config core.autocrlf input",
        "git switch -q --orphan new; echo 1 > c; git add c; git commit -qm C; git branch -qD main",
        "git switch -q --detach; echo 2 > c; git add c; git config --unset core.autocrlf",
    ):
        shell(repo, step)
        box.follow()
        look = "git status -sb; git log --format=%H; git tag -l 'v*'; git config core.autocrlf || true"
        assert box(look) == shell(repo, look)
        assert box(FETCH).split() == ["feat", "feat", "stashed", "side", "status"] and box.is_sound()


def test_each_commit_does_not_cost_another_copy_of_the_history(repo, store):
    commit(repo, {"a": "1\n"})
    box = Box(repo, store)
    for n in range(3):
        commit(repo, {"a": str(n)})
        box.follow()
    assert box("ls .git/objects/pack/*.pack | wc -l") == "1" and box.is_sound()
    box("git gc -q")
    commit(repo, {"a": "last"})
    box.follow()
    assert box("git rev-parse HEAD") == git(repo, "rev-parse", "HEAD") and box.is_sound()


def test_a_kept_head_stays_with_its_index_while_other_refs_follow(repo, store):
    commit(repo, {"a": "1\n"})
    box = Box(repo, store)
    box("git switch -qc feat; echo 2 > a; git commit -qam Two; echo 3 > a; git add a")
    users = commit(repo, {"b": "1"})
    box.follow(keeps_head=True)
    assert box("git status -sb -uno; git rev-parse main").split("\n") == ["## feat", "M  a", users]


def test_a_branch_of_the_same_name_is_set_aside(repo, store):
    commit(repo, {"a": "1\n"})
    box = Box(repo, store)
    box("git switch -qc feat; git commit -q --allow-empty -m Agent; git switch -q main")
    git(repo, "switch", "-qc", "feat")
    users = commit(repo, {"b": "1"})
    box.follow()
    assert box("git rev-parse feat") == users
    assert box("git for-each-ref --format='%(subject)' 'refs/heads/feat-agent-*'") == "Agent"


def test_a_new_epoch_removes_all_and_a_broken_repo_is_made_anew(repo, store):
    commit(repo, {"a": "1\n"})
    box = Box(repo, store)
    box(WORK)
    box.follow(epoch=1)
    assert not box.holds("stashed") and box("git status -s; git branch") == "* main" and box.is_sound()
    box("echo '[' > .git/config")
    box.follow(epoch=1)
    assert box("git status -s; git branch; cat .git/agent-box-broken/config") == "* main\n["
