import hashlib
import zipfile

import pytest

from agent_box.runner.archive.bundle import layout
from agent_box.runner.archive.bundle.reading import read_bundle
from agent_box.runner.log import events as ev
from agent_box.runner.util.errors import UsageError
from tests.runner.archive.bundle.parts import FIXTURE


@pytest.fixture
def path(tmp_path):
    return tmp_path / "b.bundle"


def refusal(path, store):
    with pytest.raises(UsageError) as caught:
        read_bundle(path, store)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def git_of(path, store):
    return next(event for event in read_bundle(path, store).events if isinstance(event, ev.GitSet))


def change(parts, *changes):
    listed = [{"path": name, "before": None, "after": entry} for name, entry in changes]
    parts.events.append({"type": "files_changed", "step": 1, "who": "user", "changes": listed})


def test_the_digest_is_the_whole_files(store):
    assert read_bundle(FIXTURE, store).digest == hashlib.sha256(FIXTURE.read_bytes()).hexdigest()


def test_what_is_no_bundle_is_called_so(path, store):
    assert "does not exist" in refusal(path, store)
    assert "is not a file" in refusal(path.parent, store)
    for data in (b"", b"hello\n"):
        path.write_bytes(data)
        assert "is not a bundle" in refusal(path, store)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", '{"name": "an extension"}')
    assert "is not a bundle" in refusal(path, store)
    path.write_bytes(FIXTURE.read_bytes()[:-100])
    assert "cut short" in refusal(path, store)


@pytest.mark.parametrize("where", ["manifest", "log"])
def test_a_newer_format_says_to_upgrade(parts, path, store, where):
    (parts.manifest if where == "manifest" else parts.events[0])["format"] = 99
    assert "upgrade" in refusal(parts.write(path), store)


def test_damage_names_the_member_or_line(parts, path, store):
    lines = parts.log().splitlines(keepends=True)
    assert "events.jsonl:5 " in refusal(parts.write(path, b"".join([*lines[:4], b"{\n", *lines[5:]])), store)
    assert "not deflate" in refusal(parts.write(path, compression=zipfile.ZIP_BZIP2), store)
    parts.members["../outside"] = b"x"
    assert "at ../outside " in refusal(parts.write(path), store)
    name = f"blobs/{parts.first('workspace_opened')['tree']}"
    parts.members[name] = b"other"
    assert f"{name} (its content does not match" in refusal(parts.write(path), store)
    del parts.members[name]
    assert f"{name} (that member is missing" in refusal(parts.write(path), store)


@pytest.mark.parametrize("name", ["../x", "/x", "a//b", "", ".git/config", "a/.GIT/hooks/x", "a\0b", "\ud800"])
@pytest.mark.parametrize("kind, field", [("files_changed", "changes"), ("applied", "writes"), ("undone", "shared")])
def test_an_unsafe_path_is_refused_in_any_change(parts, path, store, name, kind, field):
    parts.first(kind)[field].append({"path": name, "before": None, "after": None})
    assert "not one inside a workspace" in refusal(parts.write(path), store)


@pytest.mark.parametrize(
    "names, kind, said",
    [
        (["../x"], "file", "inside a workspace"),
        (["a", "a"], "file", "twice"),
        (["a", "a/b/c"], "link", "share a name"),
        (["a"], "device", "malformed"),
    ],
)
def test_the_first_tree_is_checked(parts, path, store, names, kind, said):
    records = "".join(f"{name}\0{kind}\0{parts.blob(b'x')}\0" + "1\0" for name in names)
    parts.first("workspace_opened")["tree"] = parts.blob(records.encode())
    assert said in refusal(parts.write(path), store)


def test_a_file_and_a_folder_may_share_a_name_only_in_turn(parts, path, store):
    entry = parts.entry(b"x")
    change(parts, ("d/e/f", entry))
    change(parts, ("d", entry), ("d/e/f", None))
    change(parts, ("d/g", entry), ("d", None))
    assert len(read_bundle(parts.write(path), store).events) == len(parts.events)
    for name in ("d", "link/below"):
        change(parts, (name, entry))
        assert "share a name" in refusal(parts.write(path), store)
        parts.events.pop()


def test_entries_must_match_their_content(parts, path, store):
    for entry, said in [
        (["file", parts.blob(b"x"), 2], "size"),
        (["file", "../../x", 1], "malformed digest"),
        (parts.entry(b"a\0b", "link"), "no possible target"),
    ]:
        change(parts, ("new", entry))
        assert said in refusal(parts.write(path), store)
        parts.events.pop()


@pytest.mark.parametrize("rules", [b"[]", b'{"": 1}', b'{"../": "x"}', b"\xff", b"[" * 5000])
def test_ignore_rules_are_checked(parts, path, store, rules):
    parts.first("ignore_rules_set")["rules"] = parts.blob(rules)
    assert "ignore rules" in refusal(parts.write(path), store)


@pytest.mark.parametrize(
    "fields", [{"head": "--all"}, {"branch": "a\nb"}, {"tags": []}, {"hooks": 1}, {"excludes": "\ud800"}]
)
def test_the_git_seed_is_checked(parts, path, store, fields):
    parts.first("git_set")["seed"] |= fields
    assert "git seed" in refusal(parts.write(path), store)


def test_a_bundle_brings_no_git_config_or_hook(parts, path, store):
    files = parts.first("git_set")["files"]
    real = parts.members.pop(f"blobs/{files['.git/config']}")
    files[".git/config"] = parts.blob(b"[core]\n\tfsmonitor = program\n")
    assert store.get(git_of(parts.write(path), store).files[".git/config"]) == real
    files[".git/hooks/pre-commit"] = files[".git/config"]
    assert "no part of a git history" in refusal(parts.write(path), store)


def test_a_bundle_cannot_ask_for_the_readers_own_commits(parts, path, store):
    for digest in parts.first("git_set").pop("files").values():
        parts.members.pop(f"blobs/{digest}", None)
    assert parts.first("git_set")["seed"]["head"] and git_of(parts.write(path), store).seed["head"] is None


@pytest.mark.parametrize("kind", ["run_started", "workspace_opened", "git_set", "header_set", "step_started"])
def test_events_must_be_in_order(parts, path, store, kind):
    parts.events.append(parts.events.pop(parts.events.index(parts.first(kind))))
    assert "is damaged at events.jsonl:" in refusal(parts.write(path), store)


@pytest.mark.parametrize(
    "limits, said",
    [
        ({"MAX_MEMBERS": 3}, "members"),
        ({"MAX_BYTES": 1000}, "holds more"),
        ({"MAX_LOG_BYTES": 1000}, "log of more"),
        ({"FREE_EXPANSION_BYTES": 0, "MAX_EXPANSION": 1}, "times its size"),
        ({"MAX_DIRECTORY_BYTES": 500}, "members"),
    ],
)
def test_limits_are_met_before_anything_is_stored(parts, store, monkeypatch, limits, said):
    for name, value in limits.items():
        monkeypatch.setattr(layout, name, value)
    assert said in refusal(FIXTURE, store)
    assert not store.has(parts.first("workspace_opened")["tree"])
