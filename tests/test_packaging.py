"""The project installs whole, from a wheel and from git, and runs away from the checkout."""

import ast
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
ROOMS = ("runner", "sandbox", "policies")
# The source that only an extra makes usable, and so may import that extra's packages.
OPTIONAL = {
    "runner/tools/mcp": "mcp",
    "runner/integrations/mcp_server": "mcp",
    "runner/integrations/acp": "acp",
    "scripts/package_readme.py": "dev",
    "runner/integrations/inspect_sandbox.py": "inspect",
}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def files(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {str(path) for path in paths if "__pycache__" not in path.parts}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repo that holds the checkout as it stands, committed or not."""
    copy = tmp_path_factory.mktemp("source")
    for name in (*ROOMS, "src", "docs", "scripts"):
        shutil.copytree(ROOT / name, copy / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", ".DS_*"))
    for name in ("pyproject.toml", "README.md", "CONTRIBUTING.md", "LICENSE", "Dockerfile.sandbox", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    for arguments in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m Snapshot"):
        run("git", *arguments.split(), cwd=copy, env=environment)
    return copy


def wheel(source, folder):
    # By default, `build` makes the sdist and then the wheel from that.
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, source)
    return next(folder.glob("*.whl"))


def git_url(source, _):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("origin", [wheel, git_url])
def test_an_install_is_whole_and_runs(source, tmp_path, origin):
    site = tmp_path / "site"
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--no-compile")
    run(*pip, "--target", site, origin(source, tmp_path))

    public = [path.name for path in source.glob("src/agent_box/*.py")]
    expected = {f"{room}/{name}" for room in (*ROOMS, "docs") for name in files(source / room)}
    assert files(site / "agent_box") == expected | {*public, "py.typed", "Dockerfile.sandbox", "CONTRIBUTING.md"}
    page = next(site.glob("*.dist-info/METADATA")).read_text()
    named = re.findall(r"\(`(\S+\.md)`\)", page)
    assert named and all((site / "agent_box" / name).exists() for name in named)
    assert not re.search(r"\]\((?!http)", page)
    assert {path.name for path in site.iterdir() if path.suffix != ".dist-info"} == {"agent_box", "bin"}

    # With -S no .pth file is read, so the dependencies are there but the editable checkout is not.
    libraries = os.pathsep.join([str(site), sysconfig.get_path("purelib")])
    outside = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": libraries}}
    script = "from agent_box.sandbox.docker import images; print(images.__file__); print(images.dockerfile().decode())"
    output = run(sys.executable, "-S", "-c", script, **outside)
    assert output == f"{site}/agent_box/sandbox/docker/images.py\n{(source / 'Dockerfile.sandbox').read_text()}\n"
    assert "Usage" in run(sys.executable, "-S", site / "bin/agent-box", "--help", **outside)


def distribution(requirement):
    """The name in a requirement, in the spelling that package indexes compare."""
    return re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", requirement)[0]).lower()


def third_party_imports(path):
    """The top-level modules that a file imports from other projects, inside functions too."""
    names = set()
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            names.add(node.module)
    return {name.partition(".")[0] for name in names} - {*sys.stdlib_module_names, "action", "agent_box", "scripts"}


def test_every_imported_package_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    providers = packages_distributions()
    paths = [path for room in ROOMS for path in (ROOT / room).rglob("*.py")]
    paths += [*ROOT.glob("src/agent_box/*.py"), *ROOT.glob("action/*.py"), *ROOT.glob("scripts/*.py")]
    undeclared = []
    for path in paths:
        requirements = list(project["dependencies"])
        for place, extra in OPTIONAL.items():
            if path.is_relative_to(ROOT / place):
                requirements += project["optional-dependencies"][extra]
        declared = set(map(distribution, requirements))
        for module in sorted(third_party_imports(path)):
            if declared.isdisjoint(map(distribution, providers.get(module, []))):
                undeclared.append(f"{path.relative_to(ROOT)}: {module}")
    assert undeclared == []
