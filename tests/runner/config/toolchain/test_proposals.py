import json
import random
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from agent_box.policies.schema import SandboxKeys
from agent_box.policies.settings import SandboxSettings
from agent_box.runner.config.toolchain import pins
from agent_box.runner.config.toolchain.proposal import propose
from agent_box.runner.config.toolchain.search import LANGUAGES
from agent_box.runner.environment.setup.key import cache_key

PACKAGE = '[build-system]\nrequires = []\n[project]\nname = "a"\n'
LINK_NODE = " && mkdir -p ~/.local/bin && ln -sf $HOME/.local/opt/node/bin/{node,npm,npx} ~/.local/bin/"
CONFLICT = "<<<<<<< HEAD\na\n=======\nb\n>>>>>>> other\n"
MODULES = {"pom.xml": "<project><modules><module>a</module></modules></project>"}
SAMPLES = {
    "pyproject.toml": PACKAGE
    + 'requires-python = "<3.12"\n[dependency-groups]\ntest = []\n[tool.poetry]\nname = "a"\n',
    ".python-version": "3.10.4\n",
    "package.json": '{\n"packageManager": "pnpm@9.1.0", "engines": {"node": "^20"}}\n',
    ".nvmrc": "v18.20\n",
    "Cargo.toml": '[package]\nname = "a"\n',
    "rust-toolchain.toml": '[toolchain]\nchannel = "1.80"\n',
    "go.mod": "module a\n\ngo 1.22.1\n",
    "Gemfile": 'ruby "3.2.2"\n',
    "pom.xml": "<project>\n<properties><java.version>17</java.version></properties></project>\n",
    ".tool-versions": "java temurin-21.0.1\nphp 8.2.1\n",
    "composer.json": '{\n"require": {"php": "^8.4", "ext-intl": "*"}}\n',
    "mise.toml": '[tools]\nphp = "8.1"\npoetry = "1.8.3"\n',
    "a.csproj": "<Project>\n<TargetFramework>net9.0</TargetFramework></Project>\n",
    "global.json": '{\n"sdk": {"version": "9.0.203"}}\n',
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


def pom(properties):
    return {"pom.xml": f'<project xmlns="urn:pom"><properties>{properties}</properties></project>'}


def wrapped(release, script):
    properties = {"gradle/wrapper/gradle-wrapper.properties": f"distributionUrl=gradle-{release}-bin.zip"}
    return {"build.gradle": script, "gradlew": "", "gradle/wrapper/gradle-wrapper.jar": ""} | properties


def csproj(framework):
    return f"<Project><PropertyGroup><TargetFramework>{framework}</TargetFramework></PropertyGroup></Project>"


def sdk(**keys):
    return {"a.csproj": csproj("net8.0"), "global.json": "// pinned\n" + json.dumps({"sdk": keys})}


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
        (engines("16.x"), "node:16-bookworm"),
        (engines("14 - 18"), "node:18"),
        (engines(">=20.1 <22.0.0"), "node:20"),
        (engines(">22"), "node:24"),
        (engines("*") | {".nvmrc": "lts/Iron"}, "node:20"),
        ({"Cargo.toml": "", "rust-toolchain": "1.75.0\n"}, "rust:1.75.0"),
        ({"Cargo.toml": "", "rust-toolchain.toml": '[toolchain]\nchannel = "nightly"'}, "rust:1"),
        ({"go.mod": "module a\ngo 1.22\ntoolchain go1.23.4\n"}, "golang:1.23"),
        ({"Cargo.toml": "", "rust-toolchain": "1.68\n"}, "rust:1"),
        ({"Pipfile": '[requires]\npython_version = "3.10"'}, "python:3.10"),
        ({"package.json": "{}", "bun.lock": ""}, "oven/bun:1"),
        ({"package.json": '{"packageManager": "bun@1.3.2"}'}, "oven/bun:1.3.2"),
        (pom(""), "maven:3-eclipse-temurin-21"),
        (pom("<maven.compiler.source>1.8</maven.compiler.source>"), "maven:3-eclipse-temurin-8"),
        (pom("<maven.compiler.release>8</maven.compiler.release>"), "maven:3-eclipse-temurin-11"),
        (pom("<release>${java.version}</release><java.version>17</java.version>"), "maven:3-eclipse-temurin-17"),
        ({"build.gradle.kts": "kotlin { jvmToolchain(17) }"}, "gradle:8-jdk17"),
        (wrapped("7.6", ""), "eclipse-temurin:17"),
        (wrapped("9.1", "sourceCompatibility = '1.8'"), "eclipse-temurin:17"),
        (wrapped("8.14", "sourceCompatibility = JavaVersion.VERSION_11"), "eclipse-temurin:11"),
        ({"build.gradle": "", ".tool-versions": "gradle 6.9"}, "gradle:6-jdk11"),
        ({"build.gradle": "sourceCompatibility = 11", ".sdkmanrc": "gradle=9.1"}, "gradle:9-jdk17"),
        (pom("<name>Laugst&oslash;l</name><release>17</release>"), "maven:3-eclipse-temurin-17"),
        (MODULES | {"a/pom.xml": "<project><release>25</release></project>"}, "maven:3-eclipse-temurin-25"),
        ({"package.json": '{"volta": {"extends": "./v.json"}}', "v.json": '{"volta": {"node": "24"}}'}, "node:24"),
        ({"package.json": '{"devEngines": {"runtime": {"name": "node", "version": "^24"}}}'}, "node:24"),
        ({"requirements.txt": "", "runtime.txt": "python-3.9.1"}, "python:3.9"),
        ({"requirements.txt": "-r requirements/web.txt", "requirements/web.txt": ""}, "python:3.13"),
        ({"Gemfile": "", "mise.toml": "tools.ruby = '3'"}, "ruby:3.3"),
        ({"Gemfile": "ruby '3.2.2'", ".ruby-version": "3.3"}, "ruby:3.2.2"),
        ({"Gemfile": "ruby file: '.ruby-version'", ".ruby-version": "ruby-3.4.1"}, "ruby:3.4.1"),
        ({"Gemfile": 'ruby "~> 3.1.0"'}, "ruby:3.1"),
        ({"composer.json": "{}"}, "ubuntu:24.04"),
        ({"CMakeLists.txt": "project(a)"}, "buildpack-deps:trixie"),
        (engines(">=14") | {".tool-versions": "# tools\nnodejs 20.11.1 18.0.0  # two"}, "node:20.11.1"),
        (engines("*") | {"mise.toml": "[tools]\nnode = 24", ".tool-versions": "nodejs 20"}, "node:24"),
        (engines("*") | {".config/mise/config.toml": 'tools.node = [{version = "prefix:20"}]'}, "node:20"),
        (engines("^20") | {".mise.toml": 'tools.node = "latest"'}, "node:20"),
        ({"package.json": '{"volta": {"node": "20.9.0"}}'}, "node:20.9.0"),
        ({"apps/web/package.json": "{}", "apps/.nvmrc": "20", ".nvmrc": "18"}, "node:20"),
        (requires(">=3.8") | {".tool-versions": "python 3.11.7"}, "python:3.11"),
        ({"go.mod": "module a\ngo 1.21", ".tool-versions": "golang 1.23.1"}, "golang:1.23"),
        ({"Cargo.toml": "", "mise.toml": 'tools.rust = "1.80"'}, "rust:1.80"),
        (pom("") | {".tool-versions": "java temurin-17.0.9+9"}, "maven:3-eclipse-temurin-17"),
        (pom("") | {".tool-versions": "java adoptopenjdk-openj9-11.0.9"}, "maven:3-eclipse-temurin-11"),
        (pom("") | {".sdkmanrc": "java=25.0.1-tem"}, "maven:3-eclipse-temurin-25"),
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
        ({"package.json": "{}", "package-lock.json": "{}"}, "npm ci --no-audit --no-fund"),
        ({"package.json": "{}"}, "--no-package-lock --no-audit --no-fund"),
        ({"package.json": "{}", "pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm@8"),
        ({"package.json": '{"packageManager": "pnpm@9.1.0+sha512.ab"}', "yarn.lock": ""}, "pnpm@9.1.0"),
        ({"package.json": "{}", "yarn.lock": "# v1"}, "yarn install --frozen-lockfile"),
        ({"package.json": "{}", "yarn.lock": "__metadata:\r\n  version: 8"}, "yarn install --immutable"),
        ({"Cargo.toml": "", "Cargo.lock": ""}, "cargo fetch --locked"),
        ({"backend/go.mod": "module a"}, "cd backend && go mod download"),
        ({"my services/-a/go.mod": "module a"}, "cd 'my services/-a' && go mod download"),
        ({"setup.py": "setup(cmdclass={'test': T}, extras_require={'dev': []})"}, "-e '.[dev]'"),
        ({"setup.py": "x = dict(dev=[])\nx['test'] = []\nsetup(**{'extras_require': x})"}, "-e '.[test]'"),
        ({"Pipfile": "", "Pipfile.lock": "{}"}, "pipenv sync --dev"),
        ({"api/requirements/base.txt": ""}, "-r requirements/base.txt"),
        ({".gitignore": "*.json", "package.json": "{}"}, "--no-package-lock --no-audit --no-fund"),
        ({"Pipfile": ""}, "pipenv install --dev --skip-lock"),
        ({"environment.yaml": "dependencies: [six]", "test_a.py": ""}, "--file environment.yaml pytest"),
        ({"package.json": "{}", "bun.lockb": ""}, "bun install --frozen-lockfile"),
        ({"package.json": '{"volta": {"yarn": "1.22.19"}}'}, "yarn@1.22.19"),
        ({"package.json": "{}", ".nvmrc": "14"}, "nodejs=14" + LINK_NODE),
        ({"go.mod": "module a", "web/package.json": "{}", ".nvmrc": "24"}, "nodejs=24" + LINK_NODE),
        ({"Cargo.toml": ""}, "rustup default stable && rustup component add clippy rustfmt; fi"),
        ({"Cargo.toml": "", ".tool-versions": "rust 1.68.2"}, "1.68.2 && rustup component add clippy rustfmt; fi"),
        ({"Gemfile": ""}, "bundle install"),
        (pom(""), "mvn --batch-mode --fail-never clean"),
        (MODULES | {"b/build.gradle": ""}, "fetchAll"),
        ({"build.gradle": "", "b/pom.xml": "<project/>"}, "cd b && mvn --batch-mode --fail-never clean"),
        ({"Cargo.toml": 'workspace.exclude = ["b"]', "b/Cargo.toml": ""}, "cd b && cargo fetch"),
        ({"package.json": '{"devEngines": {"packageManager": {"name": "pnpm"}}}'}, "pnpm install --no-lockfile"),
        ({"go.mod": "module a", "web/package.json": '{"engines": {"node": ">=20"}}'}, "nodejs=22" + LINK_NODE),
        ({"Cargo.toml": ""} | requires(">=3.12"), "/python/bin/python{,3} ~/.local/bin/"),
        ({"Cargo.toml": "", "go.mod": "module a\ngo 1.24.1"}, "/go/bin/go{,fmt} ~/.local/bin/"),
        ({"configure.ac": ""}, "./configure"),
        ({"CMakeLists.txt": "PROJECT (a)", "build/release.sh": ""}, "cmake -S . -B cmake-build"),
        ({"tests/A B/a.csproj": csproj("net8.0")}, "cd 'tests/A B' && dotnet restore ./a.csproj"),
    ],
)
def test_the_commands(tmp_path, files, ending):
    setup = proposed(tmp_path, files).setup
    assert any(command.endswith(ending) for command in setup), setup


@pytest.mark.parametrize(
    ("image", "packages"),
    [
        (None, {"nodejs", "npm", "ca-certificates"}),
        ("debian:12", {"nodejs", "npm", "ca-certificates"}),
        ("node:22", {"python3-venv", "ca-certificates"}),
        ("example.com/python-nodejs:1", set()),
    ],
)
def test_packages_supply_what_a_mixed_repos_image_lacks(tmp_path, image, packages):
    proposal = proposed(tmp_path, {"requirements.txt": "", "web/package.json": "{}"}, image)
    assert (proposal.tools, set(proposal.packages)) == (("pip", "npm"), packages)


@pytest.mark.parametrize(
    "name",
    [
        "pyproject.toml", "package.json", "Cargo.toml", "go.mod", "pom.xml", "composer.json", "Pipfile", "a.csproj",
        "environment.yml", "CMakeLists.txt", "mise.toml", "global.json",
    ],
)  # fmt: skip
@pytest.mark.parametrize("text", ["a = [", "a = " + "[" * 5000, "[" * 5000], ids=["cut", "deep", "deeper"])
def test_a_malformed_manifest_gives_a_note_and_no_command_that_would_fail(tmp_path, name, text):
    proposal = proposed(tmp_path, {name: text, "web/Gemfile": ""})
    assert proposal.notes[0].startswith(name)
    assert [command for command in proposal.setup if "~/." not in command and "mamba" not in command] == [
        "cd web && bundle install"
    ]


@pytest.mark.parametrize(
    ("files", "name", "text"),
    [
        ({}, "Gemfile", CONFLICT),
        ({}, "requirements.txt", CONFLICT),
        ({}, "build.gradle", CONFLICT),
        ({"package.json": "{}"}, "package-lock.json", "{"),
        ({"package.json": "{}"}, "yarn.lock", CONFLICT),
        ({"package.json": "{}"}, "pnpm-workspace.yaml", "a: ["),
        ({"package.json": '{"workspaces": ["p/*"]}'}, "p/a/package.json", "{"),
        ({"composer.json": "{}"}, "composer.lock", "{"),
        ({"pyproject.toml": PACKAGE}, "uv.lock", CONFLICT),
        ({"Cargo.toml": "[workspace]"}, "a/Cargo.toml", "["),
        ({"a.sln": ""}, "a/a.csproj", "<Project"),
        ({"a.csproj": "<Project/>"}, "global.json", "{"),
        (MODULES, "a/pom.xml", "<project"),
    ],
)
def test_a_broken_lockfile_or_member_leaves_its_toolchain_out(tmp_path, files, name, text):
    proposal = proposed(tmp_path, files | {name: text, "svc/go.mod": "module a"})
    assert proposal.notes[0].startswith(name) and f"would fail on {name};" in str(proposal.notes)
    assert [each for each in proposal.setup if "~/." not in each and "mamba" not in each] == [
        "cd svc && go mod download"
    ]


def test_a_broken_fixture_leaves_set_up_alone(tmp_path):
    proposal = proposed(tmp_path, {"Cargo.toml": "[workspace]", "tests/bad/Cargo.toml": "["})
    assert "cargo fetch" in proposal.setup and not proposal.notes


def test_every_manifest_lockfile_and_version_file_is_in_the_cache_key():
    sandbox = SandboxSettings()
    globs = [glob for language in LANGUAGES for glob in (*language.manifests, *language.lockfiles)]
    versions = [*pins._OWN_FILES, *pins._MISE_FILES, ".tool-versions", ".sdkmanrc", "runtime.txt"]
    for name in [*globs, *versions, "NuGet.Config", ".mvn/maven.config", "deps.gradle", "cmake/a.cmake"]:
        tree = {"part/" + name.replace("*", "a").replace("[-_]", "-"): SimpleNamespace(digest="1")}
        assert cache_key(sandbox, "image", tree) != cache_key(sandbox, "image", {}), name


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"README.md": ""}, "Found nothing"),
        ({"pyproject.toml": "[tool.ruff]", "docs/requirements.txt": ""}, "over pyproject.toml, docs/requirements.txt"),
        ({"go.mod": "module a", "svc/mix.exs": ""}, "Elixir (svc/mix.exs)"),
        ({"go.mod": "module a", "examples/a/package.json": "{}"}, "passes over examples/a/package.json"),
        ({"a/b/c/go.mod": "module a"}, "passes over a/b/c/go.mod"),
        ({"$(a)/go.mod": "module a"}, "passes over $(a)/go.mod"),
        ({"api/requirements.txt": "", "aa/requirements.txt": ""}, "aa/requirements.txt, and there is only one .venv"),
        ({"package.json": "{}", "bun.lock": "", "package-lock.json": ""}, "package-lock.json was passed over"),
        ({"pyproject.toml": PACKAGE, "pdm.lock": ""}, "pdm.lock was passed over"),
        ({"Pipfile": "", "requirements.txt": ""}, "requirements.txt was passed over"),
        (pom("") | {"build.gradle": ""}, "build.gradle was passed over"),
        ({"go.mod": "module a", ".tool-versions": "terraform 1.9.0\ngolang latest"}, "asks for terraform 1.9.0, which"),
        ({"Gemfile": "", ".ruby-version": "2.7.8"}, ".ruby-version asks for ruby 2.7.8, but"),
        ({"Gemfile": "", ".ruby-version": "jruby-9.4"}, "jruby-9.4, but"),
        ({"package.json": "{}", ".nvmrc": "18.2"}, "node 18.2, but"),
        ({"Cargo.toml": "", "Gemfile": "", ".ruby-version": "3.4"}, "ruby 3.4, but Ruby comes from the system"),
        ({"Makefile": ""}, "make (Makefile)"),
        ({"a.gemspec": ""}, "passes over a.gemspec"),
        ({"requirements.in": "", "environment-dev.yml": ""}, "over requirements.in, environment-dev.yml"),
        ({"go.mod": "module a", "Requirements.txt": ""}, "Requirements.txt was passed over, since letter case"),
        ({"requirements.txt": "", "requirements-gpu.txt": ""}, "requirements-gpu.txt was passed over"),
        (requires(">=3.12") | {".python-version": "3.9"}, "3.9, but pyproject.toml asks for python >=3.12"),
        (wrapped("8.8", "") | {"gradlew": "#!/bin/sh\r\n"}, "gradlew has CRLF"),
        ({"a/package.json": "{}", "b/package.json": "{}", "b/.nvmrc": "24"}, "b/.nvmrc asks for node 24, but"),
        ({"composer.json": '{"require": {"php": "^7.4"}}'}, "php ^7.4, but"),
        ({"composer.json": '{"require": {"ext-swoole": "*"}}'}, "ext-swoole"),
        ({"build.gradle": "", "app/build.gradle": "plugins { id 'com.android.application' }"}, "Android SDK"),
        ({"a.csproj": csproj("net48")}, "does not run on Linux"),
    ],
)
def test_what_is_not_served_is_named(tmp_path, files, words):
    assert words in "\n".join(proposed(tmp_path, files).notes)


@pytest.mark.parametrize(
    ("files", "spec"),
    [
        ({"a.sln": "", "src/a/a.csproj": csproj("net6.0"), "src/b/b.fsproj": csproj("net9.0")}, "dotnet=9"),
        (sdk(version="8.0.403"), "'dotnet=8.0.4*'"),
        (sdk(version="8.0.403", rollForward="disable"), "dotnet=8.0.403"),
        (sdk(version="8.0.100", rollForward="latestFeature"), "dotnet=8"),
    ],
)
def test_the_dotnet_sdk(tmp_path, files, spec):
    setup = "\n".join(proposed(tmp_path, files).setup)
    assert f"conda-forge {spec} &&" in setup and setup.count("dotnet restore") == 1


def test_php_gets_the_extensions_that_its_locked_packages_need(tmp_path):
    lock = {"packages": [{"require": {"ext-pdo_sqlite": "*", "ext-json": "*"}, "suggest": {"ext-gd": ""}}]}
    packages = proposed(tmp_path, {"composer.json": "{}", "composer.lock": json.dumps(lock)}).packages
    assert "php-sqlite3" in packages and not {"php-gd", "php-json"} & set(packages)


def test_a_workspace_covers_its_members_and_no_others(tmp_path):
    files = {"package.json": '{"workspaces": ["./packages/*"]}', "packages/a/package.json": "{}"}
    files |= {"web/package.json": "{}", "node_modules/a/package.json": "{}", "old/package.json": "{}"}
    proposal = proposed(tmp_path, files | {".gitignore": "old/\nnode_modules\n"})
    assert [command.partition("npm")[0] for command in proposal.setup] == ["", "cd web && "] and not proposal.notes


def test_version_files_count_up_to_the_top_of_the_repo_and_no_further(tmp_path):
    files = {".nvmrc": "24", "repo/.tool-versions": "rust 1.80", "repo/yarn.lock": "", "repo/a/b/package.json": "{}"}
    proposed(tmp_path, files)
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    assert propose(tmp_path / "repo/a/b").image == "node:22"
    (tmp_path / "repo/.node-version").write_text("20")
    proposal = propose(tmp_path / "repo/a/b")
    assert proposal.image == "node:20"
    assert [note.split()[0] for note in proposal.notes] == ["../../.tool-versions", "../../yarn.lock"]


def test_a_named_image_keeps_its_own_version_and_says_so(tmp_path):
    files = {"package.json": "{}", ".nvmrc": "20"}
    assert not proposed(tmp_path, files, "node:20-slim").notes
    assert ".nvmrc asks for node 20" in proposed(tmp_path, files, "node:22").notes[0]


@pytest.mark.parametrize(("version", "configured"), [("10.9.0", True), ("11.1.0", False)])
def test_pnpm_11_gets_its_store_from_a_variable(tmp_path, version, configured):
    proposal = proposed(tmp_path, {"package.json": json.dumps({"packageManager": f"pnpm@{version}"})})
    assert ("config set --global" in str(proposal.setup)) == configured and "pnpm_config_store_dir" in proposal.env


def test_cmake_is_left_to_a_toolchain_that_drives_it(tmp_path):
    files = {"pyproject.toml": '[build-system]\nrequires = ["scikit-build-core"]', "CMakeLists.txt": "project(a)"}
    proposal = proposed(tmp_path, files)
    assert "cmake" in proposal.packages and "cmake" not in str(proposal.setup)


def test_an_ignored_lockfile_is_brought_in(tmp_path):
    files = {".gitignore": "Cargo.lock\n", "Cargo.toml": "", "Cargo.lock": "", "uv.lock": ""}
    files |= {"web/.gitignore": "*.lock\n", "web/package.json": "{}", "web/yarn.lock": ""}
    assert 'include: ["/Cargo.lock", "/web/yarn.lock"]' in proposed(tmp_path, files).lines()


def test_a_bom_and_crlf_change_nothing(tmp_path):
    clean = proposed(tmp_path, SAMPLES)
    assert len(clean.tools) == 8
    for encoding in ("utf-8-sig", "utf-16"):
        for name, text in SAMPLES.items():
            (tmp_path / name).write_text(text, encoding, newline="\r\n")
        assert propose(tmp_path) == clean


def test_a_manifests_text_never_reaches_the_policy(tmp_path):
    rng = random.Random(6)
    for _ in range(20):
        files = {}
        for name, text in SAMPLES.items():
            at = rng.randrange(len(text))
            files[name] = text[:at] + rng.choice(["; {}", "$({})", '"{}', "\n{}: ", "'{}"]).format("ZZZ") + text[at:]
        proposal = proposed(tmp_path, files)
        text = "\n".join(proposal.lines())
        assert "zzz" not in text.lower()
        assert SandboxKeys.model_validate(yaml.safe_load(text)).setup == list(proposal.setup)
        subprocess.run(["bash", "-n", "-c", "\n".join(proposal.setup)], check=True)
