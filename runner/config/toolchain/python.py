"""pip, uv and Poetry. Each fills the workspace's `.venv`, which is first on the sandbox's PATH."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from agent_box.runner.config.toolchain.folder import Folder, string, table
from agent_box.runner.config.toolchain.toolchain import Toolchain
from agent_box.runner.config.toolchain.versions import choose
from agent_box.sandbox.engine import WORKSPACE

_SERIES = [(3, minor) for minor in (13, 12, 11, 10, 9, 8, 14, 15, 7)]
_TEST = ("test", "tests", "testing")
_DEV = ("dev", "develop", "development")
_BASE_FILES = ("requirements.txt", "requirements/base.txt", "requirements/common.txt", "requirements/main.txt")
_FILE_FORMS = (
    "requirements-{}.txt", "requirements_{}.txt", "requirements.{}.txt", "{}-requirements.txt", "{}_requirements.txt",
    "requirements/{}.txt", "{}/requirements.txt",
)  # fmt: skip
_VENV = f"{WORKSPACE}/.venv"
_MAKE_VENV = f"python3 -m venv --clear {_VENV} && echo '*' > {_VENV}/.gitignore"
_PIP = "python -m pip install --no-cache-dir --disable-pip-version-check"
_UV_PIP = "uv pip install --no-cache"
# `uv run` would otherwise fetch the Python in .python-version, and go to the network to sync.
_UV_ENV = {"UV_PROJECT_ENVIRONMENT": _VENV, "UV_PYTHON": "python3", "UV_NO_SYNC": "1"}

_Install = tuple[str, list[str], dict[str, str]]  # the tool, its commands and its variables


@dataclass(frozen=True)
class _Project:
    """A Python project's pyproject.toml, and the extras, groups and requirements files that its tests need."""

    folder: Folder
    keys: dict[str, Any]
    extras: list[str]
    groups: list[str]
    files: list[str]
    pytest: bool  # whether it has tests; many projects leave their runner to tox or CI


def detect(folder: Folder) -> Toolchain | None:
    """Returns the toolchain for a Python project, or None if the folder has nothing to install."""
    project = _read(folder)
    keys = project.keys
    if folder.has("uv.lock") and folder.has("pyproject.toml"):
        tool, setup, env = _uv(project)
    elif folder.has("poetry.lock") or table(keys, "tool", "poetry"):
        tool, setup, env = _poetry(project)
    elif "project" in keys and ("uv" in table(keys, "tool") or not _is_package(project)):
        tool, setup, env = _uv_unlocked(project)
    elif _is_package(project) or project.files or project.groups:
        tool, setup, env = _pip(project)
    else:
        return None
    return Toolchain(
        tool=tool,
        image=f"python:{_version(project)}",
        instead=("python3-venv",),
        setup=setup,
        env=env,
        packages=("less",),  # suites that test paging expect it
    )


def _read(folder: Folder) -> _Project:
    keys = folder.toml("pyproject.toml")
    extras = [*table(keys, "project", "optional-dependencies"), *table(keys, "tool", "poetry", "extras")]
    extras += _setuptools_extras(folder)
    groups = [*table(keys, "dependency-groups"), *table(keys, "tool", "poetry", "group")]
    # A dev set often holds much that tests don't need and that may not install, so it is the second choice.
    for names in (_TEST, _DEV):
        files = [path for name in names for form in _FILE_FORMS if folder.has(path := form.format(name))]
        chosen_extras = _among(extras, names)
        chosen_groups = _among(groups, names)
        if files or chosen_extras or chosen_groups:
            break
    tested = folder.has(*_TEST, "conftest.py", "pytest.ini") or "pytest" in table(keys, "tool")
    tested = tested or any(map(folder.matches, ("test_*.py", "*_test.py", "*/tests/*.py")))
    return _Project(
        folder=folder,
        keys=keys,
        extras=chosen_extras,
        groups=chosen_groups,
        files=[*filter(folder.has, _BASE_FILES), *files],
        pytest=tested,
    )


def _among(found: Iterable[str], names: tuple[str, ...]) -> list[str]:
    lowered = {each.lower() for each in found}
    return [name for name in names if name in lowered]


def _setuptools_extras(folder: Folder) -> list[str]:
    """Lists what may be extras in setup.py, which is never run, and setup.cfg. A wrong guess only makes pip warn."""
    script = folder.text("setup.py")
    section = folder.text("setup.cfg").partition("[options.extras_require]")[2].partition("\n[")[0]
    in_script = re.findall(r"""\b(\w{1,20})["']?\]? ?[:=]""", script) if "extras_require" in script else []
    return in_script + re.findall(r"(?m)^(\w+) *[=:]", section)


def _is_package(project: _Project) -> bool:
    folder = project.folder
    keys = project.keys
    if table(keys, "tool", "uv").get("package") is False:
        return False
    if "project" in keys:
        return "build-system" in keys or folder.has("setup.py", "src")
    return folder.has("setup.py") or "build-system" in keys or "[options]" in folder.text("setup.cfg")


def _version(project: _Project) -> str:
    folder = project.folder
    keys = project.keys
    if pinned := folder.first_word(".python-version"):
        if found := re.match(r"(?:c?python[-@]?)?(3\.[0-9]{1,2})(?![0-9])", pinned):
            return found[1]
        folder.note(".python-version", "names no release of CPython 3, so it was not used.")
    legacy = re.search(r"""python_requires *= *["']?([^"'\n]*)""", folder.text("setup.cfg") + folder.text("setup.py"))
    wanted = string(keys, "project", "requires-python") or string(keys, "tool", "poetry", "dependencies", "python")
    if (series := choose(wanted or (legacy[1] if legacy else ""), _SERIES)) is None:
        folder.notes.append("No known Python fits the project's range; check sandbox.image.")
    return ".".join(map(str, series or _SERIES[0]))


def _pip(project: _Project) -> _Install:
    # Requirements go first and alone: pip keeps their pins, and refuses an editable install beside hashes.
    setup = [_MAKE_VENV, *(f"{_PIP} -r {name}" for name in project.files)]
    if project.groups:
        setup.append(f"{_PIP} 'pip>=25.1'")  # the first with --group
    words = [*_editable(project), *_flags("--group", project.groups)]
    if project.pytest:
        words.append("pytest")
    if words:
        setup.append(" ".join([_PIP, *words]))
    return "pip", setup, _import_path(project)


def _uv(project: _Project) -> _Install:
    words = ["uv sync --frozen --no-cache", *_flags("--extra", project.extras), *_flags("--group", project.groups)]
    if "workspace" in table(project.keys, "tool", "uv"):
        words.append("--all-packages")
    setup = [_tool("uv"), _MAKE_VENV, " ".join(words)]
    if project.pytest:
        setup.append(f"{_UV_PIP} pytest")
    return "uv", setup, _UV_ENV | _import_path(project)


def _uv_unlocked(project: _Project) -> _Install:
    """Installs with uv, for a project with no lockfile.

    Unlike pip, uv follows `tool.uv.sources` and can install what an application needs without building it.
    """
    words = _editable(project) or ["-r pyproject.toml", *_flags("--extra", project.extras)]
    words += _flags("--group", project.groups)
    if project.pytest:
        words.append("pytest")
    pinned = [f"{_UV_PIP} -r {name}" for name in project.files]
    return "uv", [_tool("uv"), _MAKE_VENV, *pinned, " ".join([_UV_PIP, *words])], _UV_ENV | _import_path(project)


def _poetry(project: _Project) -> _Install:
    own = table(project.keys, "tool", "poetry")
    module = re.sub(r"\W", "_", string(project.keys, "project", "name") or string(own, "name")).lower()[:200]
    places = [f"{folder}{module}{suffix}" for folder in ("", "src/") for suffix in ("", ".py")]
    rooted = own.get("package-mode") is not False and ("packages" in own or project.folder.has(*places))
    words = ["poetry install --no-interaction --no-cache"]
    if not rooted:
        words.append("--no-root")
    words += [*_flags("--extras", project.extras), *_flags("--with", project.groups)]
    setup = [_tool("poetry"), _MAKE_VENV, " ".join(words)]
    if project.pytest:
        setup.append(f"{_PIP} pytest")
    env = {"VIRTUAL_ENV": _VENV, "POETRY_KEYRING_ENABLED": "false"}
    return "Poetry", setup, env if rooted else env | _python_path(project.folder)


def _tool(name: str) -> str:
    """Returns the command that installs a tool in its own environment, where it can't disturb the project's."""
    place = f"~/.local/share/{name}-venv"
    return (
        f"python3 -m venv {place} && {place}/bin/{_PIP} {name}"
        f" && mkdir -p ~/.local/bin && ln -sf {place}/bin/{name} ~/.local/bin/"
    )


def _editable(project: _Project) -> list[str]:
    if not _is_package(project):
        return []
    return [f"-e '.[{','.join(project.extras)}]'" if project.extras else "-e ."]


def _import_path(project: _Project) -> dict[str, str]:
    return {} if _is_package(project) else _python_path(project.folder)


def _python_path(folder: Folder) -> dict[str, str]:
    """Returns the variable that lets tests import code that is not installed."""
    return {"PYTHONPATH": f"{WORKSPACE}/{folder.inside}".rstrip("/")}


def _flags(flag: str, values: list[str]) -> list[str]:
    return [f"{flag} {value}" for value in values]
