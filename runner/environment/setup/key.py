"""What set-up's products depend on."""

import hashlib
import json
import posixpath
import re
from collections.abc import Iterable, Mapping

from agent_box.policies.paths import PathSet
from agent_box.policies.settings import SandboxSettings
from agent_box.runner.workspace.tree import Entry
from agent_box.sandbox.engine import without_alias

MANIFESTS = (
    "pyproject.toml", "setup.py", "setup.cfg", "*requirements*.txt", "*requirements*.in", "**/requirements/*.txt",
    "constraints*.txt", "uv.lock", "uv.toml", "poetry.lock", "poetry.toml", "pdm.lock", "pylock*.toml", "Pipfile",
    "Pipfile.lock", "environment.yml", ".python-version",
    "package.json", "package-lock.json", "npm-shrinkwrap.json", "pnpm-lock.yaml", "pnpm-workspace.yaml", "yarn.lock",
    ".yarnrc", ".yarnrc.yml", ".npmrc", "bun.lock", "bun.lockb", ".nvmrc", ".node-version",
    "Cargo.toml", "Cargo.lock", "rust-toolchain", "rust-toolchain.toml", "go.mod", "go.sum", "go.work", "go.work.sum",
    "Gemfile", "Gemfile.lock", "composer.json", "composer.lock", "pom.xml",
    "gradle.lockfile", "mix.exs", "mix.lock", ".tool-versions", "environment.yaml", "bunfig.toml", "gems.rb",
    "gems.locked", "*.gemspec", "gradle.properties", "*.versions.toml",
    "*-wrapper.properties", "*.sln", "*.slnx", "*.csproj", "*.fsproj", "*.vbproj", "Directory.*.props", "global.json",
    "packages.lock.json", "CMakeLists.txt", "configure.ac", "configure.in", "Makefile.am", "mise.toml", ".mise.toml",
    "environment[-_]*.yml", ".ruby-version", "**/.bundle/config", "**/.cargo/config.toml", ".pnpmfile.cjs",
    "**/.mvn/*.config", "**/.mvn/*.xml", "*.gradle", "*.gradle.kts", "gradle-wrapper.jar", "Directory.*.targets",
    "[Nn]u[Gg]et.[Cc]onfig", "*.cmake", "*.m4", ".bun-version", ".java-version", ".go-version", ".php-version",
    ".sdkmanrc", "runtime.txt", "mise.local.toml", ".mise.local.toml", "**/mise/config.toml", "**/.mise/config.toml",
)  # fmt: skip


def recipe(sandbox: SandboxSettings) -> str:
    """Returns a digest of set-up's commands and image. A workspace that was set up has it as its marker."""
    return _digest([sandbox.setup, sandbox.image, sandbox.dockerfile, sandbox.packages]) if sandbox.setup else ""


def inputs_among(sandbox: SandboxSettings, paths: Iterable[str]) -> list[str]:
    """Picks set-up's inputs: known manifests at any depth, `cache_inputs`, and files that it names."""
    patterns = PathSet([*MANIFESTS, *sandbox.cache_inputs], loose=False)
    words = {posixpath.normpath(word) for command in sandbox.setup for word in re.split(r"[\s;&|<>()'\"=]+", command)}
    named = {without_alias(word, sandbox.workspace_aliases).removeprefix("/workspace/") for word in words}
    return [path for path in paths if path in named or patterns.find(path) is not None]


def cache_key(sandbox: SandboxSettings, image_id: str, tree: Mapping[str, Entry]) -> str:
    """Returns a digest of all that set-up's products depend on."""
    inputs = {path: tree[path].digest for path in inputs_among(sandbox, tree)}
    parts: list[object] = [image_id, sandbox.setup, sandbox.env, sorted(sandbox.setup_env), inputs]
    # Set-up may copy whatever it sees, so its products are shared only among sessions that see the same.
    hidden = () if hidden_in(sandbox, tree) else sandbox.hidden
    if hidden or sandbox.include:
        parts += [hidden, sorted(sandbox.include)]
    if sandbox.setup_hosts:  # a set-up can succeed without a host that it was refused
        parts.append(sorted(sandbox.setup_hosts))
    return _digest(parts)


def hidden_in(sandbox: SandboxSettings, tree: Mapping[str, Entry]) -> list[str]:
    """Returns the paths in `tree` that `read` rules keep out. It has some only if it is older than the rules."""
    patterns = PathSet(sandbox.hidden, loose=True)
    return [path for path in tree if patterns.find(path) is not None] if sandbox.hidden else []


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
