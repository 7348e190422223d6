"""What ends trust, and what is shown when it has ended."""

import json
from pathlib import Path

import pytest

from agent_box.runner.cli.policy import run_trust
from agent_box.runner.config.trust import record_path

POLICY = ".agent-box/policy.yaml"
FIRST = "mode: edit\nallow: [bash(make *)]\ndeny: [read(secrets/**)]\nsandbox:\n  setup: [sh up.sh]\n"
COMPOSE = "services:\n  db:\n    image: postgres:17\n"
DEVCONTAINER = ".devcontainer/devcontainer.json"


@pytest.fixture
def trusted(place, monkeypatch):
    monkeypatch.setenv("AGENT_BOX_HOME", str(place.home.folder))
    place.write({POLICY: FIRST, "up.sh": "true\n"})
    place.trust()
    return place


@pytest.mark.parametrize("inside", ["", "sub"])
@pytest.mark.parametrize(
    "text",
    [
        "# Why.\n" + FIRST.replace("edit", "edit  # enough"),
        "\ufeff" + FIRST.replace("\n", "\r\n\r\n"),
        FIRST.replace("[bash(make *)]", "\n  # Builds.\n  - bash(make *)"),
    ],
)
def test_comments_and_layout_keep_the_trust(place, text, inside):
    place.write({POLICY: FIRST, "sub/a": ""})
    place.trust()
    place.write({POLICY: text})
    assert place.load(inside).policy.mode == "edit"


@pytest.mark.parametrize(
    ("files", "changes"),
    [
        ({POLICY: FIRST.replace("deny:", "# deny:")}, ["removed deny read(secrets/**)"]),
        ({POLICY: FIRST.replace("deny:", "ask:")}, ["added ask read(secrets/**)", "removed deny read(secrets/**)"]),
        ({POLICY: FIRST.replace("edit", "auto")}, ['changed mode from "edit" to "auto"']),
        ({POLICY: FIRST.replace("up.sh]", "up.sh, 'a # b']")}, ['added sandbox.setup: "a # b"']),
        ({POLICY: FIRST + "  env: {A: b}\n"}, ['added sandbox.env: {"A": "b"}']),
        ({POLICY: "# Why.\n" + FIRST, "up.sh": "true # but\n"}, ["changed up.sh"]),
    ],
)
def test_the_refusal_the_question_and_trust_show_just_what_changed(trusted, capsys, files, changes):
    trusted.write(files)
    shown = "\n  ".join(["Since it was last trusted:", *changes])
    assert trusted.refusal().endswith(shown)
    asked = []
    trusted.refusal(confirm=asked.append)
    assert f"{shown}\nTrust lasts" in asked[0]
    run_trust(trusted.repo)
    assert f"{shown}\nTrust lasts" in capsys.readouterr().out
    run_trust(trusted.repo)
    assert "Since" not in capsys.readouterr().out


def test_a_deleted_policys_denials_are_shown_as_removed(trusted, capsys):
    (trusted.repo / POLICY).unlink()
    run_trust(trusted.repo)
    assert "removed deny read(secrets/**)" in capsys.readouterr().out


def test_a_document_that_is_also_run_is_pinned_whole(place):
    text = f"sandbox: {{setup: [sh {POLICY}]}}\n"
    place.write({POLICY: text})
    place.trust()
    place.write({POLICY: f"# One more line.\n{text}"})
    assert "no longer trusted" in place.refusal()


def test_a_compose_file_may_gain_comments_but_no_tag(place):
    place.write({POLICY: "sandbox: {compose: compose.yaml}", "compose.yaml": COMPOSE})
    place.trust()
    place.write({"compose.yaml": f"# Ours.\n{COMPOSE}"})
    assert place.load().policy.sandbox.services
    place.write({"compose.yaml": COMPOSE.replace("image:", "image: !override")})
    assert "compose.yaml changed" in place.refusal()


def test_a_devcontainer_may_gain_comments_and_shows_its_changes(place, monkeypatch, capsys):
    monkeypatch.setenv("AGENT_BOX_HOME", str(place.home.folder))
    place.write({DEVCONTAINER: '{"image": "node:22"}'})
    run_trust(place.repo)
    place.write({DEVCONTAINER: '// Ours.\n{"image": "node:22",}'})
    assert place.load().policy.sandbox.image == "node:22"
    place.write({DEVCONTAINER: '{"image": "node:24"}'})
    assert place.load().policy.sandbox.image is None
    run_trust(place.repo)
    assert 'changed sandbox.image from "node:22" to "node:24"' in capsys.readouterr().out


def test_a_record_without_details_holds_and_names_the_files(trusted):
    path = record_path(trusted.home, trusted.repo)
    record = json.loads(path.read_text())
    del record["details"]
    path.write_text(json.dumps(record))
    assert trusted.load().policy.mode == "edit"
    trusted.write({POLICY: FIRST.replace("edit", "auto")})
    assert trusted.refusal().endswith(f"Since it was last trusted:\n  changed {POLICY}")


def test_the_fixture_with_details_allows_a_comment_and_shows_a_change(trusted):
    fixture = Path(__file__).parent / "fixtures/trust-1-details.json"
    trusted.write({record_path(trusted.home, trusted.repo): fixture.read_text(), POLICY: f"# Why.\n{FIRST}"})
    assert trusted.load().policy.mode == "edit"
    trusted.write({POLICY: FIRST.replace("deny:", "# deny:")})
    assert trusted.refusal().endswith("removed deny read(secrets/**)")
