"""The files that the user's git would run ask, wherever they are."""

import pytest


def asks(place, inside="", **flags):
    return {rule.pattern for rule in place.load(inside, **flags).policy.rules if rule.verdict == "ask"}


def link(place, name, target):
    (place.repo / name).parent.mkdir(parents=True, exist_ok=True)
    (place.repo / name).symlink_to(target)


def test_a_repo_without_such_hooks_gets_no_rule(place):
    link(place, ".git/hooks/loop", "loop")
    link(place, ".git/hooks/pre-push", "/bin/true")
    assert not asks(place)


@pytest.mark.parametrize("value", ["ci/h[1]", "./ci/h[1]/", "{repo}/ci/h[1]", "~/repo/ci/h[1]", "../repo/ci/h[1]"])
@pytest.mark.parametrize("where", ["repo", "user", "variables", "included"])
def test_the_hooks_folder_asks_wherever_it_is_named(place, monkeypatch, value, where):
    value = value.format(repo=place.repo)
    monkeypatch.setenv("HOME", str(place.folder))
    monkeypatch.delenv("GIT_CONFIG_GLOBAL")
    place.git("config", "include.path", "../../more")
    before = place.load()
    if where == "variables":
        for name, text in {"COUNT": "1", "KEY_0": "core.hooksPath", "VALUE_0": value}.items():
            monkeypatch.setenv(f"GIT_CONFIG_{name}", text)
    else:
        option = {"repo": "--local", "user": "--global", "included": "--file=../more"}[where]
        place.git("config", option, "core.hooksPath", value)
        assert before.inputs.changed()
    policy = place.load(mode="auto").policy
    assert policy.decide_change("ci/h[1]/pre-commit").verdict == "ask" and not policy.decide_change("ci/h1/pre-commit")


def test_links_ask_all_the_way_also_to_what_is_not_there_yet(place):
    before = place.load()
    link(place, ".git/hooks/pre-commit", "../../bin/check")
    link(place, "bin", "tools")
    link(place, "tools/check", "real")
    assert before.inputs.changed() and asks(place) == {"/bin", "/tools/check", "/tools/real"}


def test_a_hooks_folder_that_is_a_link(place):
    (place.repo / ".git/hooks").rename(place.repo / "hooks")
    link(place, ".git/hooks", "../hooks")
    link(place, "hooks/pre-push", "../lint")
    assert asks(place) == {"/hooks", "/hooks/pre-push", "/lint"}


def test_from_a_folder_inside_the_repo(place):
    place.write({"app/hooks/pre-commit": "", "other/a": ""})
    place.git("config", "core.hooksPath", "app/hooks")
    assert asks(place, "app") == {"/hooks"} and not asks(place, "other")
    assert "/pre-commit" in asks(place, "app/hooks") and not place.load("app/hooks").policy.decide_change("README")


def test_in_a_linked_worktree(place):
    place.git("commit", "--allow-empty", "-qm", "First")
    place.git("worktree", "add", "-q", "../linked")
    link(place, ".git/hooks/pre-commit", place.folder / "linked/check")
    assert asks(place, "../linked") == {"/check"}
    place.git("config", "extensions.worktreeConfig", "true")
    before = place.load("../linked")
    place.git("-C", "../linked", "config", "--worktree", "core.hooksPath", "own")
    assert before.inputs.changed() and asks(place, "../linked") == {"/own"} and not asks(place)


def test_in_a_submodule(place):
    place.git("init", "-q", "lib")
    place.git("-C", "lib", "config", "core.hooksPath", "hooks")
    link(place, "back", ".")
    place.write({".gitmodules": '[submodule "a"]\npath = lib\n[submodule "b"]\npath = back\n[submodule "c"]\npath = .'})
    assert asks(place) == {"/lib/hooks"}


def test_a_config_file_in_the_working_tree_could_name_hooks(place):
    place.git("config", "include.path", "../.gitconfig")
    assert asks(place) == {"/.gitconfig"}


def test_only_an_allow_rule_that_names_the_path_opens_it(place):
    place.git("config", "core.hooksPath", "ci/hooks")

    def verdict(glob):
        return place.load("", allow=[f"edit({glob})"]).policy.decide_change("ci/hooks/pre-commit").verdict

    assert {verdict(glob) for glob in ("**", "**/*", "src/**")} == {"ask"}
    assert {verdict(glob) for glob in ("ci/**", "ci/hooks/**", "ci/hooks/pre-commit")} == {"allow"}
