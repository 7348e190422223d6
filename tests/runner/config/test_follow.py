"""Which changes to a repo's policy a session takes at once, and which wait for trust."""

import errno
import json
import os
from unittest import mock

import pytest

from agent_box.policies.reading import layer_from_json
from agent_box.runner.config.devcontainer.layer import trust_devcontainer
from agent_box.runner.config.devcontainer.reading import read_devcontainer
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.config.trust import record_trust
from agent_box.runner.workspace.source import Source

POLICY = ".agent-box/policy.yaml"
SERVER = {"command": ["serve"]}


def followed(place, loaded, inside=""):
    recorded = [layer_from_json(json.loads(json.dumps(layer.to_json()))) for layer in loaded.layers]
    return place.load(inside, recorded=recorded, following=True)


def effect(loaded):
    policy = loaded.policy
    return policy.mode, {(rule.verdict, rule.text) for rule in policy.rules}, policy.sandbox, policy.limits, policy.mcp


def under(place, keys):
    place.write({POLICY: json.dumps(keys)})
    return place.trust()


@pytest.mark.parametrize(
    ("old", "new", "meanwhile"),
    [
        ({"mode": "auto"}, {"mode": "edit"}, None),
        ({"mode": "auto"}, {}, None),
        ({"mode": "read-only"}, {}, {"mode": "read-only"}),
        ({}, {"mode": "edit", "deny": ["job"]}, {"deny": ["job"]}),
        ({"ask": ["job"]}, {"deny": ["job"]}, None),
        ({"deny": ["job"]}, {"ask": ["job"]}, {"deny": ["job"], "ask": ["job"]}),
        ({"ask": ["job"]}, {}, {"ask": ["job"]}),
        ({"allow": ["job", "glob"]}, {"allow": ["job"]}, None),
        ({"allow": ["job", "glob"]}, {"allow": ["job", "grep"]}, {"allow": ["job"]}),
        ({"limits": {"tokens": 9}}, {"limits": {"steps": 5}}, {"limits": {"tokens": 9, "steps": 5}}),
        ({"limits": {"steps": 900}}, {"limits": {"steps": 800}}, None),
        ({"limits": {"steps": 5}}, {"limits": {"steps": 6}}, {"limits": {"steps": 5}}),
        ({"sandbox": {"cpus": 1}}, {"sandbox": {"memory": "1g"}}, {"sandbox": {"cpus": 1, "memory": "1g"}}),
        ({"sandbox": {"runtime": "runsc"}}, {}, {"sandbox": {"runtime": "runsc"}}),
        ({"sandbox": {"image": "a", "setup": ["x"]}}, {}, None),
        ({"sandbox": {"image": "a"}}, {"sandbox": {"image": "b", "setup": ["x"]}}, {"sandbox": {"image": "a"}}),
        (
            {"sandbox": {"pass_env": ["A", "B"]}},
            {"sandbox": {"pass_env": ["A", "C"]}},
            {"sandbox": {"pass_env": ["A"]}},
        ),
        ({"mcp": {"a": SERVER, "b": SERVER}}, {"mcp": {"a": {"command": ["x"]}, "c": SERVER}}, {"mcp": {"a": SERVER}}),
    ],
)
def test_what_tightens_applies_and_the_rest_waits(place, old, new, meanwhile):
    expected = effect(under(place, new if meanwhile is None else meanwhile))
    start = under(place, old)
    place.write({POLICY: json.dumps(new)})
    loaded = followed(place, start)
    assert effect(loaded) == expected and bool(loaded.waiting) == (meanwhile is not None)
    again = followed(place, loaded)
    assert (again.layers, again.waiting, again.news) == (loaded.layers, loaded.waiting, ())
    assert not again.inputs.changed()
    source = Source.locate(place.repo)
    (layer,) = [layer for layer in place.trust().layers if layer.kind == "project"]
    record_trust(place.home, source, "policy", layer.pins)
    assert effect(followed(place, again)) == effect(place.load()) and again.inputs.changed()


def test_going_back_to_a_file_that_was_never_trusted_widens(place):
    start = under(place, {})
    place.write({POLICY: "{deny: [job], mode: auto}"})
    tightened = followed(place, start)
    place.write({POLICY: "{}"})
    assert followed(place, tightened).waiting == ("removed deny job",)


def test_having_no_policy_can_be_trusted(place):
    start = under(place, {"deny": ["job"]})
    (place.repo / POLICY).unlink()
    held = followed(place, start)
    assert held.waiting == ("removed deny job",)
    record_trust(place.home, Source.locate(place.repo), "policy", {})
    assert not followed(place, held).policy.rules


@pytest.mark.parametrize("name", [POLICY, "base.yaml", "app/" + POLICY, "app/.agent-box/policy.yml", "app/later.sh"])
def test_every_file_that_could_count_is_watched(place, name):
    place.write({POLICY: "extends: ../base.yaml", "base.yaml": "sandbox: {setup: [sh later.sh]}", "app/a": ""})
    loaded = place.trust("app")
    place.write({"app/a": "other"})
    assert not loaded.inputs.changed()
    place.write({name: "deny: [job]"})
    assert loaded.inputs.changed()


def test_a_changed_devcontainer_waits_for_its_own_trust(place):
    source = Source.locate(place.repo)

    def trust():
        trust_devcontainer(place.home, source, read_devcontainer(path, RepoFiles(source)).layer)

    path = place.write({".devcontainer.json": '{"image": "a"}'})
    trust()
    start = place.load()
    path.write_text('{"image": "b"}')
    held = followed(place, start)
    assert (held.policy.sandbox.image, held.waiting) == ("a", ("changed .devcontainer.json",))
    trust()
    assert followed(place, held).policy.sandbox.image == "b"


def test_a_full_disk_is_no_usage_error(place):
    place.write({POLICY: "mode: auto"})
    with (
        mock.patch.object(os, "fsync", side_effect=OSError(errno.ENOSPC, "full")),
        pytest.raises(OSError, match="full"),
    ):
        place.trust()
