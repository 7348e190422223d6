import json
import random
from dataclasses import asdict

import pytest

from agent_box.policies.decision import MODES, Rule
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import DEFAULT, ORDER, Layer, audit_logs, combine, overruled
from agent_box.policies.models import check_model
from agent_box.policies.reading import layer_from_json
from agent_box.policies.settings import McpServer
from agent_box.policies.widening import Widening, widened_keys, widenings


def organisation(**keys):
    return Layer("organisation", "org.yaml", **keys)


def project(**keys):
    return Layer("project", "p.yaml", **keys)


def random_layer(rng, kind):
    def some(choices):
        return {key: rng.choice(values) for key, values in choices.items() if rng.random() < 0.3}

    return Layer(
        kind,
        kind,
        mode=rng.choice([None, None, *MODES]),
        rules=tuple(
            Rule(rng.choice(["allow", "ask", "deny"]), "edit", name, kind) for name in "ab"[: rng.randint(0, 2)]
        ),
        sandbox=some({"memory": [1 << 30, 8 << 30], "cpus": [0.5, 4.0], "pass_env": [["A"], ["B"]]}),
        limits=some({"steps": [5, 500], "seconds": [1.5, 60.0]}),
        mcp=some({"notes": [McpServer(("a", "b"), {"A": "1"})]}),
    )


def test_lists_add_up_and_later_values_win():
    user = Layer("user", "u", "edit", sandbox={"setup": ["a"], "env": {"A": "1", "B": "1"}, "dockerfile": "D"})
    policy = combine([project(sandbox={"setup": ["a", "b", "b"], "env": {"B": "2"}, "image": "i"}), user, DEFAULT])
    assert (policy.mode, policy.sandbox.setup, policy.sandbox.env) == ("edit", ("a", "b", "b"), {"A": "1", "B": "2"})
    assert (policy.sandbox.image, policy.sandbox.dockerfile) == ("i", None)


def test_both_organisation_files_hold():
    layers = [
        organisation(limits={"steps": 10}, sandbox={"runtime": "runsc"}, audit_log="/a"),
        organisation(limits={"steps": 50}, max_mode="auto", audit_log="/b"),
        project(limits={"steps": 99}, sandbox={"runtime": "runc"}),
    ]
    policy = combine(layers)
    assert (policy.limits.steps, policy.sandbox.runtime, audit_logs(layers)) == (10, "runsc", ["/a", "/b"])
    assert len(overruled(layers)) == 2
    with pytest.raises(PolicyError, match="conflicts"):
        combine([*layers, organisation(sandbox={"runtime": "kata"})])


def test_max_mode_lowers_a_default_and_refuses_a_choice():
    layers = [DEFAULT, organisation(max_mode="read-only"), organisation(max_mode="auto")]
    assert combine(layers).mode == "read-only"
    with pytest.raises(PolicyError, match=r"p\.yaml.*max_mode"):
        combine([*layers, project(mode="ask")])


def test_no_layer_drops_a_rule_or_passes_the_organisation():
    rng = random.Random(6)
    for _ in range(300):
        layers = [random_layer(rng, rng.choice(ORDER)) for _ in range(5)]
        policy = combine(layers)
        assert set(policy.rules) == {rule for layer in layers for rule in layer.rules}
        values = asdict(policy.limits) | asdict(policy.sandbox)
        for layer in layers:
            assert layer_from_json(json.loads(json.dumps(layer.to_json()))) == layer
            if layer.kind == "organisation":
                assert all(values[k] <= v for k, v in (layer.limits | layer.sandbox).items() if k != "pass_env")


def test_a_layer_without_widenings_frees_nothing():
    rng = random.Random(7)
    tight = 0
    for _ in range(1000):
        below, layer = [DEFAULT, random_layer(rng, "user")], random_layer(rng, "project")
        if widenings(layer, below):
            continue
        tight += 1
        old, new = combine(below), combine([*below, layer])
        assert MODES.index(new.mode) <= MODES.index(old.mode) and new.mcp == old.mcp
        assert new.sandbox.memory <= old.sandbox.memory and new.sandbox.cpus <= old.sandbox.cpus
        assert new.sandbox.pass_env == old.sandbox.pass_env and new.limits.steps <= old.limits.steps
        assert old.limits.seconds is None or new.limits.seconds <= old.limits.seconds
        assert all(rule.verdict != "allow" for rule in set(new.rules) - set(old.rules))
    assert tight > 50


def test_widening_is_measured_against_the_layers_beneath():
    layer = project(mode="edit", limits={"steps": 100, "tokens": 9}, sandbox={"pids": 10})
    assert widenings(layer, [DEFAULT]) == [Widening("mode", "edit")]
    assert widenings(layer, [DEFAULT, Layer("user", "u", "auto", limits={"steps": 50})]) == [
        Widening("limits.steps", 100)
    ]


def test_widenings_print_as_json_and_repeats_fall_together():
    found = [Widening("allow", ["bash(echo é: 1)"]), Widening("mode", "edit"), Widening("allow", ["read"])]
    assert list(dict.fromkeys([*found, Widening("allow", ["read"])])) == found
    assert str(found[0]) == 'allow: ["bash(echo é: 1)"]'
    assert widened_keys(found) == "allow, mode"


@pytest.mark.parametrize(
    "keys", [{"kind": "x"}, {"sandbox": {"privileged": True}}, {"sandbox": {"memory": "x"}}, {"limits": {"steps": -1}}]
)
def test_a_damaged_record_is_refused(keys):
    with pytest.raises(PolicyError, match="damaged"):
        layer_from_json({"kind": "project", "name": "p"} | keys)


@pytest.mark.parametrize(
    "name, address, allowed",
    [
        ("openai/a/b", "https://LLM.example.com:443/v1/", True),
        ("xai/a", "https://llm.example.com/v1", False),
        ("openai/a", "http://llm.example.com/v1", False),
        ("openai/a", "https://llm.example.com@other.example.com/v1", False),
        ("openai/a", "https://llm.example.com/v10", False),
        ("openai/a", "https://llm.example.com/v1/../x", False),
    ],
)
def test_models(name, address, allowed):
    layers = [organisation(models=("openai/*", "https://llm.example.com/v1")), organisation(models=("*",))]
    if allowed:
        assert check_model(layers, name, address) is None
    else:
        with pytest.raises(PolicyError, match="does not allow"):
            check_model(layers, name, address)
