import json
import random
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from agent_box.policies.errors import PolicyError
from agent_box.policies.reading import layer_from_json
from agent_box.runner.cli.policy import run_trust
from agent_box.runner.config.devcontainer.keys import translate
from agent_box.runner.config.jsonc import read_jsonc

FILE, POLICY = ".devcontainer/devcontainer.json", ".agent-box/policy.yaml"
BUILT = {
    "build": {"dockerfile": "Dockerfile", "context": "..", "args": {"V": 12}, "target": "dev"},
    "containerEnv": {"A": "1"},
    "postCreateCommand": "sh tools/go.sh",
    "features": {"x": {}},
}


@pytest.fixture
def trusted(place, monkeypatch):
    monkeypatch.setenv("AGENT_BOX_HOME", str(place.home.folder))
    place.write({FILE: json.dumps(BUILT), ".devcontainer/Dockerfile": "FROM a\n", "tools/go.sh": "true\n"})
    run_trust(place.repo)
    return place


def sandbox(**keys):
    return translate(keys, FILE, ".devcontainer").sandbox


def test_a_trusted_one_is_a_layer_beneath_the_policy(trusted):
    trusted.write({POLICY: "sandbox: {setup: [last], env: {A: 2}}"})
    loaded = trusted.trust()
    box = loaded.policy.sandbox
    assert (box.dockerfile, box.build_context, box.build_args) == (".devcontainer/Dockerfile", ".", {"V": "12"})
    assert box.setup == ("sh tools/go.sh", "last") and box.env == {"A": "2"}
    assert loaded.notices == (f"{FILE}: these keys are ignored: features, build.target.",)
    trusted.write({FILE: "{}"})
    assert trusted.load(recorded=[layer_from_json(each.to_json()) for each in loaded.layers]).policy.sandbox == box


@pytest.mark.parametrize("name", [FILE, ".devcontainer/Dockerfile", "tools/go.sh"])
def test_a_change_ends_its_trust(trusted, name):
    trusted.write({name: (trusted.repo / name).read_text() + "\n"})
    loaded = trusted.load()
    assert not loaded.policy.sandbox.setup and f"since {name} changed" in loaded.notices[0]


def test_trust_in_the_policy_does_not_cover_it(place):
    place.write({".devcontainer.json": '{"image": "a"}', POLICY: "mode: auto"})
    loaded = place.trust()
    assert loaded.policy.sandbox.image is None and "agent-box trust" in loaded.notices[0]


def test_a_policys_image_replaces_it_and_the_flag_only_its_image(trusted):
    box = trusted.load(image="mine", files=[Path("ci")]).policy.sandbox
    assert (box.image, box.dockerfile, box.build_args, box.setup) == ("mine", None, {}, ("sh tools/go.sh",))
    trusted.write({POLICY: "sandbox: {image: theirs}"})
    loaded = trusted.trust()
    assert not (loaded.policy.sandbox.setup or loaded.policy.sandbox.env or loaded.notices)


def test_a_ref_needs_no_trust(place):
    place.write({FILE: json.dumps(BUILT), ".devcontainer/Dockerfile": "FROM a\n"})
    place.git("add", ".")
    place.git("commit", "-qm", "Add")
    place.write({FILE: '{"image": "other"}', ".devcontainer/Dockerfile": "FROM other\n"})
    loaded = place.load(ref="HEAD")
    assert loaded.read_file(loaded.policy.sandbox.dockerfile) == b"FROM a\n"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{\n/* a\nb */ "image" "a"}', ":3: this is not JSON"),
        ("// nothing", "is empty"),
        ("[]", "not an object"),
        ("[" * 100_000, "nested too deeply"),
        ('{"image": "a", "image": "b"}', "two values"),
        ('{"image": "a; b"}', "not an image's name"),
        ('{"containerEnv": {"A": []}}', "containerEnv.A"),
        ('{"dockerComposeFile": "c.yml"}', "Compose"),
        ('{"build": {"dockerfile": "../../Dockerfile"}}', "outside the repo"),
        ('{"build": {"dockerfile": "Dockerfile", "context": "../.."}}', "outside the repo"),
    ],
    ids=lambda text: text[:30],
)
def test_a_mistake_stops_trust_but_no_run(trusted, text, cause):
    trusted.write({FILE: text})
    assert cause in trusted.load().notices[0]
    with pytest.raises(PolicyError, match=cause):
        run_trust(trusted.repo)


def test_variables(monkeypatch):
    monkeypatch.setenv("SECRET", "from the host")
    container = {"T": "${containerWorkspaceFolder}/t", "GONE": "x", "S": "${localEnv:SECRET}", "EMPTY": ""}
    remote = {"PATH": "${containerEnv:T}:${containerEnv:PATH}", "GONE": None, "D": "${localEnv:SECRET:a:b}"}
    found = translate({"containerEnv": container, "remoteEnv": remote}, FILE, ".")
    assert found.sandbox["env"] == {"T": "/workspace/t", "EMPTY": "", "PATH": "/workspace/t:${PATH}", "D": "a:b"}
    assert found.unread == ["SECRET"]


def test_commands_run_in_order_and_a_lists_words_stay_words():
    words = ["printf", "[%s]", "a b", "$(echo no)", "", "it's ${containerEnv:X}"]
    setup = sandbox(postCreateCommand={"a": "c", "b": words}, updateContentCommand=["b"], onCreateCommand="a")["setup"]
    assert setup[:3] == ["a", "b", "c"]
    printed = subprocess.check_output(["/bin/sh", "-c", setup[3]], env={"X": "1  2"}, text=True)
    assert printed == "[a b][$(echo no)][][it's 1  2]"


def test_comments_and_commas_never_change_a_value():
    rng = random.Random(6)
    bits = ["//", "/*", "*/", ",]", ",}", '"', "\\", "\n", "é", " ", "${containerEnv:A}", "${", "\0"]
    for _ in range(300):
        a, b = ("".join(rng.choices(bits, k=5)) for _ in range(2))
        tokens = ["{", '"postCreateCommand"', ":", "[", json.dumps(a), ",", json.dumps(b), ",", "]", ",", "}"]
        text = "".join(token + rng.choice(["", ' // "x,\r\n', '/* " // \n*/', "\r\n"]) for token in tokens)
        keys = read_jsonc(text.encode("utf-8-sig"), FILE)
        assert keys == {"postCreateCommand": [a, b]}
        with suppress(PolicyError):
            assert len(sandbox(**keys)["setup"]) == 1
