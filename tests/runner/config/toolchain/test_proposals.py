import json
import random
import subprocess

import pytest
import yaml

from agent_box.policies.schema import SandboxKeys
from agent_box.runner.config.toolchain.proposal import propose

PACKAGE = '[build-system]\nrequires = []\n[project]\nname = "a"\n'
SAMPLES = {
    "pyproject.toml": PACKAGE
    + 'requires-python = "<3.12"\n[dependency-groups]\ntest = []\n[tool.poetry]\nname = "a"\n',
    ".python-version": "3.10.4\n",
    "package.json": '{\n"packageManager": "pnpm@9.1.0", "engines": {"node": "^20"}}\n',
    ".nvmrc": "v18.2\n",
    "Cargo.toml": '[package]\nname = "a"\n',
    "rust-toolchain.toml": '[toolchain]\nchannel = "1.80"\n',
    "go.mod": "module a\n\ngo 1.22.1\n",
}


def proposed(folder, files, image=None):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return propose(folder, image)


def requires(text):
    return {"pyproject.toml": f'{PACKAGE}requires-python = "{text}"'}


def engines(text):
    return {"package.json": json.dumps({"engines": {"node": text}})}


@pytest.mark.parametrize(
    ("files", "image"),
    [
        (requires(">=3.8"), "python:3.13"),
        (requires(">= 3.9, < 3.12"), "python:3.11"),
        (requires("<3.12.4"), "python:3.12"),
        (requires("~=3.10.2"), "python:3.10"),
        (requires("~=3.10"), "python:3.13"),
        (requires(">=3.9,!=3.13.*,!=3.12.1"), "python:3.12"),
        (requires(">=3.14"), "python:3.14"),
        (requires(">=3.8") | {".python-version": "# pinned\n3.10.4\n"}, "python:3.10"),
        ({"setup.py": "setup(python_requires='==3.9.*')"}, "python:3.9"),
        ({"pyproject.toml": '[tool.poetry.dependencies]\npython = "~3.11"'}, "python:3.11"),
        (engines("^18.12 || ^20.9"), "node:20"),
        (engines("16.x"), "node:16"),
        (engines("14 - 18"), "node:18"),
        (engines(">=20.1 <22.0.0"), "node:20"),
        (engines(">22"), "node:24"),
        (engines("*") | {".nvmrc": "lts/Iron"}, "node:20"),
        ({"Cargo.toml": "", "rust-toolchain": "1.75.0\n"}, "rust:1.75.0"),
        ({"Cargo.toml": "", "rust-toolchain.toml": '[toolchain]\nchannel = "nightly"'}, "rust:1"),
        ({"go.mod": "module a\ngo 1.22\ntoolchain go1.23.4\n"}, "golang:1.23"),
        ({"pyproject.toml": "[tool.ruff]", "docs/requirements.txt": ""}, None),
    ],
)
def test_the_image(tmp_path, files, image):
    proposal = proposed(tmp_path, files)
    assert (proposal.image, proposal.notes) == (image, ())


@pytest.mark.parametrize(
    ("files", "ending"),
    [
        ({"pyproject.toml": PACKAGE + "optional-dependencies = {Test = [], dev = [], docs = []}"}, "-e '.[test]'"),
        ({"pyproject.toml": PACKAGE + "[dependency-groups]\ndev = []", "tests/a.py": ""}, "-e . --group dev pytest"),
        ({"setup.py": "setup(extras_require={'testing': []})"}, "-e '.[testing]'"),
        ({"setup.cfg": "[options]\n[options.extras_require]\ndev =\n  a"}, "-e '.[dev]'"),
        ({"requirements.txt": "", "requirements/dev.txt": ""}, "-r requirements/dev.txt"),
        ({"pyproject.toml": '[project]\nname = "app"'}, "uv pip install --no-cache -r pyproject.toml"),
        ({"pyproject.toml": "[dependency-groups]\ntests = []", "uv.lock": ""}, "--frozen --no-cache --group tests"),
        ({"pyproject.toml": '[tool.poetry]\nname = "a-b"\ngroup.test = {}', "a_b/c.py": ""}, "--no-cache --with test"),
        ({"pyproject.toml": '[tool.poetry]\nname = "a"'}, "--no-root"),
        ({"package.json": "{}", "package-lock.json": ""}, "npm ci --no-audit --no-fund"),
        ({"package.json": "{}"}, "--no-package-lock --no-audit --no-fund"),
        ({"package.json": "{}", "pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8"),
        ({"package.json": '{"packageManager": "pnpm@9.1.0+sha512.ab"}', "yarn.lock": ""}, "pnpm@9.1.0"),
        ({"package.json": "{}", "yarn.lock": "# v1"}, "yarn install --frozen-lockfile"),
        ({"package.json": "{}", "yarn.lock": "__metadata:\r\n  version: 8"}, "yarn install --immutable"),
        ({"Cargo.toml": "", "Cargo.lock": ""}, "cargo fetch --locked"),
        ({"backend/go.mod": "module a"}, "cd backend && go mod download"),
    ],
)
def test_the_commands(tmp_path, files, ending):
    setup = proposed(tmp_path, files).setup
    assert any(command.endswith(ending) for command in setup), setup


@pytest.mark.parametrize(
    ("image", "packages"),
    [
        (None, {"less", "nodejs", "npm", "ca-certificates"}),
        ("debian:12", {"less", "nodejs", "npm", "ca-certificates"}),
        ("node:22", {"less", "python3-venv"}),
        ("example.com/python-nodejs:1", {"less"}),
    ],
)
def test_packages_supply_what_a_mixed_repos_image_lacks(tmp_path, image, packages):
    proposal = proposed(tmp_path, {"requirements.txt": "", "web/package.json": "{}"}, image)
    assert (proposal.tools, set(proposal.packages)) == (("pip", "npm"), packages)


@pytest.mark.parametrize("name", ["pyproject.toml", "package.json", "Cargo.toml", "go.mod"])
@pytest.mark.parametrize("text", ["a = [", "a = " + "[" * 5000, "[" * 100_000], ids=["cut", "deep", "deeper"])
def test_a_malformed_manifest_gives_a_note(tmp_path, name, text):
    assert proposed(tmp_path, {name: text}).notes[0].startswith(name)


def test_an_ignored_lockfile_is_brought_in(tmp_path):
    files = {".gitignore": "Cargo.lock\n", "Cargo.toml": "", "Cargo.lock": "", "uv.lock": ""}
    files |= {"web/.gitignore": "*.lock\n", "web/package.json": "{}", "web/yarn.lock": ""}
    assert 'include: ["/Cargo.lock", "/web/yarn.lock"]' in proposed(tmp_path, files).lines()


def test_a_bom_and_crlf_change_nothing(tmp_path):
    for pair in (list(SAMPLES)[n : n + 2] for n in range(0, len(SAMPLES), 2)):
        saved = {name: "\ufeff" + SAMPLES[name].replace("\n", "\r\n") for name in pair}
        clean = proposed(tmp_path / pair[0], {name: SAMPLES[name] for name in pair})
        assert clean.tools and proposed(tmp_path / pair[0], saved) == clean


def test_a_manifests_text_never_reaches_the_policy(tmp_path):
    rng = random.Random(6)
    for _ in range(60):
        files = {}
        for name, text in SAMPLES.items():
            at = rng.randrange(len(text))
            files[name] = text[:at] + rng.choice(["; {}", "$({})", '"{}', "\n{}: ", "'{}"]).format("ZZZ") + text[at:]
        proposal = proposed(tmp_path, files)
        text = "\n".join(proposal.lines())
        assert "zzz" not in text.lower()
        assert SandboxKeys.model_validate(yaml.safe_load(text)).setup == list(proposal.setup)
        subprocess.run(["sh", "-n", "-c", "\n".join(proposal.setup)], check=True)
