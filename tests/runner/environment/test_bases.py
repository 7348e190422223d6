"""The bounds on bases, and when one has drifted."""

import os
from dataclasses import replace

from agent_box.runner.environment.bases.catalog import MOST, MOST_PER_REPO, Base, Catalog, surplus
from agent_box.runner.environment.bases.claiming import has_drifted
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.tree import Change, Entry
from agent_box.sandbox.locks import locked

ENTRY = Entry("file", "0" * 64, 1000)


def base(name, repo="repo", set_up=""):
    return Base(name=name, repo=repo, set_up=set_up, inputs=[], git={}, git_folders=[], git_history=[])


def test_a_newer_base_replaces_only_its_like():
    bases = [base("a-2"), base("a-3", set_up="other"), base("b-1"), base("a-1")]
    assert surplus(bases) == [base("a-1")]


def test_bases_are_bounded_for_each_repo_and_in_all():
    one_repo = [base(f"f{number}-1") for number in range(MOST_PER_REPO + 2)]
    assert surplus(one_repo) == one_repo[MOST_PER_REPO:]
    many = [base(f"f{number}-1", repo=str(number)) for number in range(MOST + 2)]
    assert surplus(many) == many[MOST:]


def test_a_base_is_offered_until_it_is_replaced_or_damaged(tmp_path):
    catalog = Catalog(Home(tmp_path))
    tree = {os.fsdecode(b"caf\xe9"): ENTRY}
    with locked(catalog.lock("a")):
        assert catalog.is_spoken_for("a-1")
        catalog.add(base("a-1"), tree)
    assert catalog.tree(base("a-1")) == tree
    catalog.add(base("a-2"), tree)
    assert catalog.of_family("a") == [base("a-2")]
    assert (catalog.is_spoken_for("a-1"), catalog.is_spoken_for("a-2")) == (False, True)
    (tmp_path / "bases/a-2.tree").write_bytes(b"?")
    assert catalog.tree(base("a-2")) is None
    (tmp_path / "bases/a-2.json").write_text("{")
    assert catalog.of_family("a") == []


def test_drift_is_judged_by_files_and_by_bytes():
    tree = {str(number): ENTRY for number in range(10_000)}
    change = Change("a", None, ENTRY)
    assert not has_drifted(tree, [change] * 500, 0)
    assert has_drifted(tree, [change] * 501, 0)
    assert has_drifted(tree, [replace(change, after=ENTRY._replace(size=11 << 20))], 0)
    assert has_drifted(tree, [], 11 << 20)
    assert has_drifted(tree, [], None)
    assert not has_drifted({}, [change] * 50, 1 << 20)
