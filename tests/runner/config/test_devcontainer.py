import json
import random
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer, combine
from agent_box.policies.reading import layer_from_json
from agent_box.runner.cli.policy import run_trust
from agent_box.runner.config.devcontainer.keys import Repo, translate
from agent_box.runner.config.devcontainer.reading import read_devcontainer
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.config.jsonc import read_jsonc
from agent_box.runner.config.policy import PolicyRequest, load_policy
from agent_box.runner.config.settings import Settings
from agent_box.runner.config.trust import digest, record_trust
from agent_box.runner.environment.setup.key import cache_key
from agent_box.runner.log import events as ev
from agent_box.runner.workflows.replay.trust import vetted
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.tree import Entry

FILE, POLICY = ".devcontainer/devcontainer.json", ".agent-box/policy.yaml"
BUILT = {
    "build": {"dockerfile": "Dockerfile", "context": "..", "args": {"V": 12}, "target": "dev"},
    "containerEnv": {"A": "1"},
    "postCreateCommand": "sh tools/go.sh",
    "forwardPorts": [1],
}


@pytest.fixture
def trusted(place, monkeypatch):
    monkeypatch.setenv("AGENT_BOX_HOME", str(place.home.folder))
    place.write({FILE: json.dumps(BUILT), ".devcontainer/Dockerfile": "FROM a AS dev\n", "tools/go.sh": "true\n"})
    run_trust(place.repo)
    return place


@pytest.fixture
def use(place, monkeypatch):
    """Writes a devcontainer, trusts it, and loads the policy."""
    monkeypatch.setenv("AGENT_BOX_HOME", str(place.home.folder))
    monkeypatch.delenv("AGENT_BOX_IMAGE", raising=False)

    def load(keys, files=None, **flags):
        place.write({FILE: json.dumps({"image": "mine"} | keys), **(files or {})})
        run_trust(place.repo)
        loaded = place.load(**flags)
        return loaded.policy.sandbox, "\n".join(loaded.notices)

    return load


def sandbox(**keys):
    return translate(keys, FILE, ".devcontainer").sandbox


def test_a_trusted_one_is_a_layer_beneath_the_policy(trusted):
    trusted.write({POLICY: "sandbox: {setup: [last], env: {A: 2}}"})
    loaded = trusted.trust()
    box = loaded.policy.sandbox
    assert (box.dockerfile, box.build_context, box.build_args) == (".devcontainer/Dockerfile", ".", {"V": "12"})
    assert box.setup == ("sh tools/go.sh", "last") and box.env == {"A": "2"}
    assert box.build_target == "dev" and loaded.notices == (f"{FILE}: these keys are ignored: forwardPorts.",)
    trusted.write({FILE: "{}"})
    assert trusted.load(recorded=[layer_from_json(each.to_json()) for each in loaded.layers]).policy.sandbox == box


@pytest.mark.parametrize("name", [FILE, ".devcontainer/Dockerfile", "tools/go.sh"])
def test_a_change_ends_its_trust(trusted, name):
    trusted.write({name: (trusted.repo / name).read_text().replace("12", "13") + "\n"})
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
    place.write({FILE: json.dumps(BUILT), ".devcontainer/Dockerfile": "FROM a AS dev\n"})
    place.git("add", ".")
    place.git("commit", "-qm", "Add")
    place.write({FILE: '{"image": "other"}', ".devcontainer/Dockerfile": "FROM other\n"})
    loaded = place.load(ref="HEAD")
    assert loaded.read_file(loaded.policy.sandbox.dockerfile) == b"FROM a AS dev\n"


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
        ('{"features": ["node"]}', "features"),
        ('{"workspaceFolder": ["a"]}', "workspaceFolder"),
        ('{"postStartCommand": true}', "postStartCommand"),
        ('{"build": {"dockerfile": "Dockerfile", "target": "--push x"}}', "stage's name"),
        ('{"build": {"dockerfile": "Dockerfile", "target": "deb"}}', "no stage `deb`; write one of these: dev"),
        ('{"containerEnv": {"A": "1", "A": "2"}}', "`A` has two values"),
        ('{"features": {"apt-packages": {"packages": "lib*"}}}', "`features`: `lib"),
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


BASE = "example.com/devcontainers/base:ubuntu"
NODE = ("nodejs", "npm", "ca-certificates")


@pytest.mark.parametrize(
    ("image", "features", "gets", "packages", "said"),
    [
        (BASE, {"node": {"version": "20"}, "common-utils": {}, "git": {}}, "node:20", None, "in place of"),
        (BASE, {"node": {}, "python": {"version": 3.12}}, "python:3.12", NODE, "node asks for version lts"),
        (BASE, {"go": "1.22", "dotnet": {"version": "8"}}, "example.com/devcontainers/dotnet:8.0", None, "go asks"),
        (
            "debian:12",
            {"java": {"version": "17.0.2-tem", "installMaven": True}},
            "eclipse-temurin:17",
            ("maven",),
            "17.0.2",
        ),
        (None, {"rust": {"profile": "complete"}}, "rust:latest", (), "ignored: profile"),
        (BASE, {"java": "1.8"}, "eclipse-temurin:8", (), "in place of"),
        (BASE, {"rust": "nightly"}, "rust:latest", (), "asks for version nightly"),
        ("library/ubuntu:24.04@sha256:0a", {"node": "22"}, "node:22", (), "in place of"),
        ("mine", {"apt-get-packages": {"packages": "a, b"}, "gh-cli": {}}, "mine", ("a", "b", "gh"), ""),
        ("mine", {"node": {"Version": "18"}}, "mine", NODE, "asks for version 18"),
        ("python:3.11", {"python": {"version": "3.12"}}, "python:3.11", (), "gets that of python:3.11"),
        ("python:3.11-alpine", {"go": {}}, "python:3.11-alpine", ("go", "ca-certificates"), "go asks"),
        ("mine", {"dotnet": {}, "docker-in-docker": {}}, "mine", (), "not served: dotnet, docker-in-docker"),
        ("fedora:40", {"ruby": {}}, "fedora:40", (), "not served: ruby"),
        ("node:20-bullseye", {"github-cli": {}}, "node:20-bullseye", (), "not served: github-cli"),
    ],
)
def test_features(use, image, features, gets, packages, said):
    box, notices = use({"image": image, "features": {f"example.com/x/{k}:1": v for k, v in features.items()}})
    assert box.image == gets and said in notices
    assert packages is None or box.packages == packages


def test_a_feature_that_the_image_has_needs_no_word(use):
    box, notices = use({"image": "node:20-slim", "features": {"node": "20", "git": "latest", "go": False}})
    assert not (box.packages or notices)


def test_features_follow_the_image_that_is_used(use):
    keys = {"image": BASE, "features": {"node": "20"}, "postCreateCommand": "pnpm i"}
    box, _ = use(keys, image="mine")
    assert (box.image, box.packages) == ("mine", NODE) and box.setup[0].endswith(" pnpm")
    box, notices = use(keys, image="mine", engine="kubernetes")
    assert not box.packages and "not served: node" in notices
    stages = {".devcontainer/Dockerfile": "ARG V=18\nFROM node:$V AS a\nFROM a AS dev\nFROM nginx\n"}
    for target, packages in (("dev", ()), ("", NODE)):
        assert use(keys | {"build": {"dockerfile": "Dockerfile", "target": target}}, stages)[0].packages == packages


@pytest.mark.parametrize(
    ("keys", "command", "runs", "aliases"),
    [
        ({}, "ls /workspaces/${localWorkspaceFolderBasename}", "ls /workspaces/repo", ["/workspaces/repo"]),
        ({}, "ls /workspaces/theirs/a", None, ["/workspaces/repo", "/workspaces/theirs"]),
        ({}, "ls /workspaces/repo /workspaces/sibling", None, ["/workspaces/repo"]),
        (
            {"workspaceFolder": "/srv/shop/"},
            "ls ${containerWorkspaceFolderBasename}",
            "ls shop",
            ["/srv/shop", "/workspaces/repo"],
        ),
        (
            {"workspaceFolder": "/workspaces/x/web"},
            "ls ${containerWorkspaceFolder}",
            "cd /workspace/web || exit 1; ls /workspace/web",
            ["/workspaces/x", "/workspaces/repo"],
        ),
        ({"workspaceFolder": "/workspaces"}, "ls", "cd /workspaces || exit 1; ls", ["/workspaces/repo"]),
        (
            {"workspaceFolder": "/a/web", "workspaceMount": "src=${localWorkspaceFolder},target=/a"},
            "ls",
            "cd /workspace/web || exit 1; ls",
            ["/a", "/workspaces/repo"],
        ),
        (
            {"workspaceMount": "source=${localWorkspaceFolder}/web,target=/a"},
            "ls /a/b /ab",
            "cd /workspace/web || exit 1; ls /workspace/web/b /ab",
            ["/workspaces/repo"],
        ),
        (
            {"workspaceFolder": "/workspace/${localWorkspaceFolderBasename}"},
            "ls /workspace/repo/a",
            "ls /workspace/a",
            ["/workspaces/repo"],
        ),
        ({"workspaceFolder": "/root/app"}, "ls /root/app", "ls /workspace", ["/workspaces/repo"]),
    ],
)
def test_folders(use, keys, command, runs, aliases):
    box, _ = use(keys | {"postCreateCommand": command, "postStartCommand": command}, {"web/a": ""})
    assert box.setup == box.start == (runs or command,) and list(box.workspace_aliases) == aliases


def test_a_folders_name_is_never_code():
    keys = {"postCreateCommand": "echo ${localWorkspaceFolderBasename}"}
    assert translate(keys, FILE, ".", Repo("a $(b)", bool)).sandbox["setup"] == ["echo a---b-"]


@pytest.mark.parametrize(
    "keys",
    [
        {"postStartCommand": "sh web/go.sh"},
        {"postCreateCommand": "cd web && bash go.sh"},
        {"postCreateCommand": "cd /workspaces/repo/docs && cd ../web && ./go.sh"},
        {"postCreateCommand": 'sh "$PWD"/web/go.sh'},
        {"postCreateCommand": "sh $(pwd)/web/go.sh"},
        {"postCreateCommand": "sh /workspaces/repo/web/go.sh"},
        {"postCreateCommand": "./go.sh", "workspaceFolder": "/workspaces/repo/web"},
    ],
)
def test_trust_and_the_cache_follow_a_script_however_it_is_named(place, use, keys):
    box, _ = use(keys, {"web/go.sh": "true"})
    before, after = (cache_key(box, "", {"web/go.sh": Entry("file", each, 1)}) for each in "ab")
    assert (before != after) == bool(box.setup)
    place.write({"web/go.sh": "false"})
    assert "since web/go.sh changed" in place.load().notices[0]


@pytest.mark.parametrize(
    ("command", "runs", "packages"),
    [
        ("sudo apt-get update && sudo apt-get install -y --no-install-recommends a b && npm ci", "npm ci", ("a", "b")),
        ("sudo chown -R node node_modules && npm ci", "npm ci", ()),
        ("sudo apt install -y a && pip install -e '.[x]' 2>&1", "pip install -e '.[x]' 2>&1", ("a",)),
        ('sudo chown -R $(id -u) "${HOME}/a b" && echo "a && b"', 'echo "a && b"', ()),
        ("apt-get -qq install a -y b && rm -rf /var/lib/apt/lists/* && make", "make", ("a", "b")),
        ("sudo npm i -g pnpm && pnpm i", "npm i -g pnpm && pnpm i", ()),
        (
            "sudo corepack enable yarn && yarn",
            "mkdir -p ~/.local/bin && corepack enable --install-directory ~/.local/bin yarn && yarn",
            (),
        ),
        ("[ -f list ] && sudo apt update; pip install x", None, ()),
        ("sudo true || true", None, ()),
        ("echo sudo && pip install apt-x", None, ()),
    ],
)
def test_a_command_that_can_do_without_root(use, command, runs, packages):
    box, notices = use({"postCreateCommand": command})
    assert (box.setup, box.packages) == ((runs or command,), packages)
    assert "may not give" not in notices and ("root" in notices) == (not command.startswith("echo"))


@pytest.mark.parametrize(
    "command",
    [
        "apt install -t backports y",
        "sudo add-apt-repository x && sudo apt install y",
        "bash -c 'sudo x' # why",
        "sh ./go.sh",
        "docker ps",
    ],
)
def test_a_command_that_will_fail_is_named_and_stops_nothing(place, use, command, tmp_path):
    box, notices = use({"postCreateCommand": command, "features": {"docker-in-docker": {}}}, {"go.sh": "apk add x"})
    assert "may not give a working sandbox" in notices and not box.packages
    nothing = {"PATH": str(tmp_path / "empty")}  # so that no program of the command is found
    assert "goes on" in subprocess.check_output(["/bin/sh", "-c", *box.setup], env=nothing, cwd=place.repo, text=True)


def test_subfolders(place, use):
    place.write({".devcontainer/api/devcontainer.json": '{"image": "api"}', ".devcontainer/notes/a.txt": ""})
    run_trust(place.repo)
    alone = place.load()
    assert alone.policy.sandbox.image == "api"
    place.write({".devcontainer/web/devcontainer.json": '{"image": "web"}'})
    assert "api/devcontainer.json, web/devcontainer.json" in place.load().notices[0]
    assert alone.inputs.changed() and place.load(recorded=alone.layers, following=True).policy.sandbox.image == "api"
    for choice in ("web", ".devcontainer/web", "./.devcontainer/web/devcontainer.json"):
        assert use({}, {POLICY: f"sandbox: {{devcontainer: {choice}}}"})[0].image == "web"
    place.git("add", ".")
    place.git("commit", "-qm", "Add")
    assert place.load(ref="HEAD").policy.sandbox.image == "web"
    assert "write one of these: api, web" in use({}, {POLICY: "sandbox: {devcontainer: wbe}"})[1]


def test_a_ref_has_subfolders_too(place):
    place.write({".devcontainer/api/devcontainer.json": '{"image": "api"}'})
    place.git("add", ".")
    place.git("commit", "-qm", "Add")
    assert place.load(ref="HEAD").policy.sandbox.image == "api"


def test_the_first_releases_trust_covers_only_what_it_showed(place, use):
    keys = {"image": BASE, "features": {"node": {}}, "postCreateCommand": "a", "postStartCommand": "sh ./go.sh"}
    path = place.write({"go.sh": "", FILE: json.dumps(keys)})
    record_trust(place.home, Source.locate(place.repo), "devcontainer", {FILE: digest(path.read_bytes())})
    loaded = place.load()
    assert next(layer for layer in loaded.layers if layer.name == FILE).sandbox == {"image": BASE, "setup": ["a"]}
    assert "features, postStartCommand" in loaded.notices[0] and "agent-box trust" in loaded.notices[1]
    box, _ = use(keys)
    assert (box.image, box.start) == ("node:lts", ("sh ./go.sh",))


def test_any_mix_of_keys_gives_a_policy_or_a_mistake(place, use):
    rng = random.Random(15)
    bits = [
        "/",
        "/workspace",
        "/workspaces/",
        "repo",
        "..",
        "${localWorkspaceFolder}",
        ",target=",
        "source=",
        "\0",
        " ",
    ]
    bits += ["sudo ", "apt install ", "&&", "'", ":", "node", "1.2", "\n", "é", "("]

    def value():
        text = "".join(rng.choices(bits, k=rng.randrange(5)))
        others = [
            None,
            True,
            [text],
            {"version": text, "packages": text},
            {"node": text, text: {}, "apt-packages": {"packages": text}},
        ]
        return text if rng.random() < 0.7 else rng.choice(others)

    names = ["features", "workspaceFolder", "workspaceMount", "postCreateCommand", "postStartCommand"]
    used = 0
    for _ in range(300):
        path = place.write({FILE: json.dumps({name: value() for name in rng.sample(names, 2)})})
        try:
            layer = read_devcontainer(path, RepoFiles(Source(place.repo, place.repo))).layer
        except PolicyError:
            continue
        used += 1
        assert combine([layer_from_json(layer.to_json())]).sandbox.workspace_aliases
    assert used > 50


@pytest.mark.parametrize(
    ("image", "feature", "command", "doubt"),
    [
        (BASE, {"node": {}}, ". $NVM_DIR/nvm.sh && nvm install && npm ci", "needs nvm from the feature node"),
        (BASE, {"java": {"installGradle": True}}, "gradle build", "needs gradle from the feature java"),
        (BASE, {"anaconda": {}}, "conda env create", "needs conda from the feature anaconda"),
        ("example.com/devcontainers/javascript-node", {"node": {}}, "nvm install", None),
    ],
)
def test_a_program_that_only_the_real_feature_brings_is_named(use, image, feature, command, doubt):
    box, notices = use({"image": image, "features": feature, "postCreateCommand": command})
    assert doubt in notices if doubt else not notices
    assert ("goes on" in box.setup[-1]) == bool(doubt)


def test_the_python_features_tools_are_installed(use):
    features = {"python": {"version": "3.12", "toolsToInstall": "poetry, ruff,$(no)"}}
    box, _ = use({"image": BASE, "features": features, "postCreateCommand": "pipx install nox"})
    added = [f"command -v {each} || python3 -m pip install --user {each}" for each in ("pipx", "poetry", "ruff")]
    assert list(box.setup) == [*added, "pipx install nox"]


def test_what_only_an_editor_reads_or_no_shell_can_hold_spoils_nothing(use):
    text = '{"image": "a", "containerEnv": {"a.b": "1", "C": "2"}, "customizations": {"x": {"k": 1, "k": 2}}}'
    box, notices = use({}, {FILE: text})
    assert box.env == {"C": "2"} and "in containerEnv are ignored" in notices and "`a.b`" in notices


def test_a_policys_alias_wins_over_one_that_it_overlaps(use):
    box, notices = use({"workspaceFolder": "/app"}, {POLICY: "sandbox: {workspace_aliases: [/workspaces]}"})
    assert box.workspace_aliases == ("/app", "/workspaces") and "not at /workspaces/repo" in notices


def test_the_choice_of_a_folder_above_leaves_the_workspace_its_own(place, use):
    other = {".devcontainer/api/devcontainer.json": '{"image": "api"}', "web/.devcontainer.json": '{"image": "web"}'}
    use({}, other | {POLICY: "sandbox: {devcontainer: api}"})
    run_trust(place.repo / "web")
    assert load_policy(PolicyRequest(Source.locate(place.repo / "web")), place.home).policy.sandbox.image == "web"


@pytest.mark.parametrize(
    "keys", [{"start": ["a"]}, {"workspace_aliases": ["/a"]}, {"build_target": "a"}, {"devcontainer": "a"}]
)
def test_each_of_its_keys_needs_trust_in_a_policy_and_in_a_bundle(place, keys):
    (key,) = keys
    place.write({POLICY: json.dumps({"sandbox": keys})})
    with pytest.raises(PolicyError, match=f"sandbox.{key}.*is not trusted"):
        place.load()
    run = ev.RunStarted("/repo", "ask", [Layer("user", "theirs", sandbox=keys).to_json()], {})
    with pytest.raises(PolicyError, match=f"sandbox.{key}.*is not trusted"):
        vetted([run], Path("a.bundle"), "0", Settings(), Source.locate(place.repo), place.home, None)


def test_the_first_releases_trust_holds_for_a_script_that_it_did_not_find(place):
    path = place.write({"web/go.sh": "", FILE: '{"image": "a", "postCreateCommand": "cd web && sh go.sh"}'})
    record_trust(place.home, Source.locate(place.repo), "devcontainer", {FILE: digest(path.read_bytes())})
    assert place.load().policy.sandbox.setup == ("cd web && sh go.sh",)
