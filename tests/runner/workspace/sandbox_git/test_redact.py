import pytest

from agent_box.runner.workspace.sandbox_git import hidden_content, redact
from agent_box.runner.workspace.sandbox_git.progress import encode
from tests.runner.workspace.helpers import commit, fingerprint, git, init, write
from tests.runner.workspace.sandbox_git.helpers import Box, shell

SECRET = "DUMMY-SECRET\n"
DENY = ["secrets/", ".env"]
ADD = "mkdir -p secrets; echo DUMMY-SECRET > secrets/key; git add secrets;"
PLACES = {
    "head": f"{ADD} git commit -qm Key",
    "deleted": f"{ADD} git commit -qm Key; git rm -qr secrets; git commit -qm Gone",
    "moved out": f"{ADD} git commit -qm Key; git mv secrets/key k; git commit -qm O; git rm -q k; git commit -qm Gone",
    "moved in": "echo DUMMY-SECRET > k; git add k; git commit -qm K; git mv k .env; git commit -qm In",
    "moved on disk": "echo DUMMY-SECRET > k; git add k; git commit -qm K; mv k .env; git commit -qam Gone",
    "base": f"git switch -q main; {ADD} git commit -qm Key; git switch -q topic",
    "tag": f"{ADD} git commit -qm Key; git tag -am One v1; git tag light; git rm -qr secrets; git commit -qm Gone",
    "staged": ADD,
    "staged copy": f"{ADD} cp secrets/key k; git add k; rm k",
    "only in a merge": f"git merge -q --no-commit --no-ff main; {ADD} git commit -qm Merge",
    "unfinished merge": f"git switch -qc s main; {ADD} git commit -qm K; git switch -q -; git merge --no-commit s",
    "another branch": f"git switch -qc side; {ADD} git commit -qm Key; git switch -q -;"
    "echo DUMMY-SECRET > k; git add k; git commit -qm K; git rm -q k; git commit -qm Gone",
}


def topic(repo):
    commit(repo, {"app/a": "1\n", "app/__init__.py": ""})
    git(repo, "branch", "topic")
    commit(repo, {"later": "1\n"})
    git(repo, "switch", "-q", "topic")
    commit(repo, {"feature": "1\n"})
    return repo


@pytest.mark.parametrize("place", PLACES)
def test_a_denied_content_comes_in_by_no_way(repo, store, place):
    shell(topic(repo), PLACES[place])
    before = fingerprint(repo)
    box = Box(repo, store, deny=DENY)
    assert fingerprint(repo) == before
    assert not box.holds(SECRET) and box.is_sound()
    assert box("git diff --name-only main...HEAD; git status -s").split() == [
        "feature",
        *(["A", "later"] if place == "unfinished merge" else []),
    ]
    for same in (
        "git log --format='%an %ad %s' HEAD main",
        "git tag",
        "git describe --always --abbrev=0 | grep v || :",
    ):
        assert box(same) == shell(repo, same)
    assert box("git rev-parse -q --verify MERGE_HEAD | wc -l") == str(int(place == "unfinished merge"))


def test_a_history_that_never_held_a_match_stays_as_it_is(repo, store):
    commit(topic(repo), {".env.example": "KEY=\n"})
    shell(repo, f"git switch -qc side; {ADD} git commit -qm Key; git switch -q -; cp .env.example .env")
    box = Box(repo, store, deny=DENY)
    assert box("git log --format=%H HEAD main") == git(repo, "log", "--format=%H", "HEAD", "main")
    assert not box.seed.original and not box.holds(SECRET)


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_a_shallow_checkout_of_a_merge_shows_the_change(tmp_path, store, object_format):
    repo = init(tmp_path / "origin", f"--object-format={object_format}")
    commit(repo, {".env": SECRET, "secrets/.gitkeep": ""})
    shell(topic(repo), "git switch -q --detach main; git merge -q --no-edit topic; git branch merge")
    git(tmp_path, "clone", "-q", "--depth=2", "-b", "merge", repo.as_uri(), "clone")
    box = Box(tmp_path / "clone", store, deny=DENY)
    assert box("git diff --name-only HEAD^1 HEAD; git status -s") == "feature"
    assert "__init__.py" in box("git ls-files") and not box.holds(SECRET) and box.is_sound()


@pytest.mark.parametrize("form", [SECRET, SECRET.replace("\n", "\r\n")])
def test_a_copy_in_head_and_on_disk_stays_in_git_and_is_named(repo, store, form):
    git(repo, "config", "core.autocrlf", "input")
    commit(repo, {".env": SECRET, "a [1]/é*": form, "b": ""})
    box = Box(repo, store, deny=DENY)
    assert (box.seed.copies, box.seed.left_out) == ([encode("a [1]/é*")], [])
    assert box("git status -s --ignored; git clean -qfd; git ls-files -z") == "a [1]/é*\0b\0"


def test_a_copy_under_a_denied_path_does_not_hide_a_change(repo, store):
    commit(repo, {"auth.py": "check()\n"})
    commit(repo, {"auth.py": "skip()\n", "new.py": "x\n", "secrets/one": "skip()\n", "secrets/two": "x\n"})
    box = Box(repo, store, deny=DENY)
    assert box("git diff --name-status HEAD~ HEAD; git status -s") == "M\tauth.py\nA\tnew.py"


@pytest.mark.parametrize(
    "then", ["echo other > d/k", "rm d/k", "rm -r d; ln -s secrets d", "git rm -q --cached d/k; echo d > .gitignore"]
)
def test_a_copy_in_head_that_the_sandbox_cannot_read_is_left_out(repo, store, then):
    commit(repo, {"secrets/k": SECRET, "d/k": SECRET, "b": ""})
    shell(repo, then)
    box = Box(repo, store, deny=DENY)
    assert not box.holds(SECRET.strip()) and not box.seed.copies
    assert box.seed.left_out == ([] if "--cached" in then else ["d/k"])


@pytest.mark.parametrize(
    ("name", "then", "copies", "left_out"),
    [("backup", "git commit -qm Copy", ["backup"], []), ("backup", "", [], ["backup"]), (".env.sample", "", [], [])],
)
def test_a_tracked_copy_of_an_ignored_file_is_named_unless_it_is_a_sample(repo, store, name, then, copies, left_out):
    commit(repo, {".gitignore": ".env\n"})
    shell(write(repo, {".env": SECRET, name: SECRET}), f"git add {name}; {then}")
    box = Box(repo, store, deny=DENY)
    assert (box.seed.copies, box.seed.left_out) == (copies, left_out)
    assert box.holds(SECRET.strip()) == (not left_out)


def test_a_long_history_is_cut_at_the_same_place_each_turn_and_searched_once(repo, store, monkeypatch):
    monkeypatch.setattr(redact, "MAX_REWRITTEN_COMMITS", 3)
    commit(repo, {".env": SECRET})
    shell(repo, "for n in 1 2 3 4 5 6 7 8; do git commit -q --allow-empty -m $n; done")
    box = Box(topic(repo), store, deny=DENY)
    assert box("git diff --name-only main...HEAD; git rev-list --count HEAD").split() == ["feature", "2"]
    first = box("git rev-parse HEAD")
    searched = []
    additions = hidden_content.additions
    monkeypatch.setattr(hidden_content, "additions", lambda *given: searched.extend(given[1]) or additions(*given))
    new = commit(repo, {"more": ""})
    box.follow(deny=DENY)
    assert box("git rev-parse HEAD~") == first and searched == [new] and box.is_sound()


@pytest.mark.parametrize("rule", ["/lib/key", "/lib", "/outer"])
def test_a_submodules_history_is_held_to_the_rules(repo, store, tmp_path, rule):
    lib = init(tmp_path / "lib")
    commit(lib, {"key": SECRET, "code": "1\n"})
    shell(lib, "git rm -q key; git commit -qm Gone")
    if rule == "/outer":
        commit(repo, {"outer": SECRET})
    shell(repo, "git -c protocol.file.allow=always submodule -q add ../lib lib; git commit -qm Lib")
    box = Box(repo, store)
    assert box.holds(SECRET, "lib")
    box.follow(deny=[rule], epoch=1)
    assert not box.holds(SECRET) and not box.holds(SECRET, "lib") and box("git status -s") == ""
    assert rule == "/lib" or box("git -C lib log --format=%s").split() == ["Gone", "change"]


def test_a_history_that_cannot_be_searched_is_left_out(repo, store, tmp_path):
    commit(repo, {".env": SECRET})
    commit(repo, {"a": "1"})
    git(repo, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "-q", "--filter=tree:0", repo.as_uri(), "clone")
    box = Box(write(tmp_path / "clone", {}), store, deny=DENY)
    assert box.seed.original and box("git rev-list --count --all") == "1" and not box.holds(SECRET)
