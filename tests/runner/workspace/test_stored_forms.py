import pytest

from agent_box.runner.workspace.apply import STORED_FORM, plan_apply
from agent_box.runner.workspace.source import Source
from tests.runner.workspace.helpers import changes_of, commit, fingerprint, git, init, write

ATTRIBUTES = {".gitattributes": "*.v filter=x\n"}
PLAIN, CIPHER = "hello\n", "uryyb\n"


def encrypting(repo, smudge="tr a-z n-za-m"):
    git(repo, "config", "filter.x.clean", "tr a-z n-za-m")
    git(repo, "config", "filter.x.smudge", smudge)
    return repo


def held(folder, store, files):
    plan = plan_apply(Source.locate(folder), store, changes_of(store, {}, files))
    assert set(plan.skipped.values()) <= {STORED_FORM}
    return sorted(plan.skipped)


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
def test_a_stored_form_from_history_is_held_back_at_any_filtered_path(tmp_path, store, object_format):
    repo = encrypting(init(tmp_path / "repo", f"--object-format={object_format}"))
    commit(repo, {**ATTRIBUTES, "d/old.v": PLAIN, "d/a": "1"})
    git(repo, "rm", "-q", "d/old.v")
    git(repo, "commit", "-qm", "Gone")
    before = fingerprint(repo)
    files = {"old.v": CIPHER, "moved.v": CIPHER, "unfiltered": CIPHER, "new.v": PLAIN}
    assert held(repo / "d", store, files) == ["moved.v", "old.v"] and fingerprint(repo) == before


def test_a_staged_stored_form_is_held_back_in_a_submodule(repo, store):
    lib = encrypting(init(repo / "lib"))
    git(write(lib, {**ATTRIBUTES, "a.v": PLAIN}), "add", ".")
    assert held(repo, store, {"lib/b.v": CIPHER}) == ["lib/b.v"]


def test_attributes_that_come_with_the_file_count(repo, store):
    commit(encrypting(repo), {"a": "1"})
    commit(repo, {**ATTRIBUTES, "a.v": PLAIN})
    git(repo, "switch", "-qc", "topic", "HEAD~")
    assert held(repo, store, {**ATTRIBUTES, "a.v": CIPHER}) == ["a.v"]


def test_content_that_no_filter_converted_is_applied(repo, store):
    commit(encrypting(repo), {"early.v": "before the filter\n", "sample": "a sample\n"})
    git(repo, "rm", "-q", "early.v")
    commit(repo, {**ATTRIBUTES, "same.v": "123\n", "empty.v": ""})
    assert not held(repo, store, {"early.v": "before the filter\n", "a.v": "a sample\n", "b.v": "123\n", "c.v": ""})


def test_a_stored_form_is_applied_if_the_filter_has_no_smudge_step(repo, store):
    commit(encrypting(repo, smudge="cat"), {**ATTRIBUTES, "a.v": PLAIN})
    assert not held(repo, store, {"b.v": CIPHER})
