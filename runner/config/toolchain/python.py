"""pip, uv, Poetry, Pipenv and conda. Each fills the workspace's `.venv`, which is first on the sandbox's PATH."""

import re
from collections.abc import Callable
from dataclasses import replace
from posixpath import basename, dirname

from agent_box.runner.config.toolchain import conda_forge
from agent_box.runner.config.toolchain.folder import Folder, string, strings, table
from agent_box.runner.config.toolchain.pins import Pin, decline, pinned_number
from agent_box.runner.config.toolchain.python_project import PythonProject, read_project
from agent_box.runner.config.toolchain.toolchain import Forge, Language, Program, Toolchain
from agent_box.runner.config.toolchain.versions import choose, dotted
from agent_box.runner.util.text import name_list
from agent_box.sandbox.engine import WORKSPACE

INTERPRETER = Program("Python", "python|pypy|uv", "python:3.13", ("python3-venv", "ca-certificates"))
_SERIES = [(3, minor) for minor in (13, 12, 11, 10, 9, 8, 14, 15, 7)]
_DEBIANS = (3, 11)  # the Python of the oldest Debian that serves packages
_OLDEST_IMAGE = (3, 8)  # the sandbox itself runs on an image's Python
_CONDA_FILES = ("environment.yml", "environment.yaml")
_CONDA_GLOBS = (*_CONDA_FILES, "environment[-_]*.yml")
_LISTS = ("*requirements*.txt", "requirements/*.txt", "test/requirements.txt", "tests/requirements.txt")
_INCLUDE = r"(?m)^(?:-r|--requirement)[ =]*(\S+)"
_LOCKS = {
    "uv.lock": "uv", "poetry.lock": "Poetry", "Pipfile.lock": "Pipenv", "Pipfile": "Pipenv", "pdm.lock": "PDM",
    "pylock.toml": "", "pixi.lock": "Pixi", "conda-lock.yml": "", "requirements.lock": "Rye",
} | dict.fromkeys(_CONDA_FILES, "conda")  # fmt: skip
_VENV = f"{WORKSPACE}/.venv"
_MAKE_VENV = f"python3 -m venv --clear {_VENV} && echo '*' > {_VENV}/.gitignore"
_PIP = "python -m pip install --no-cache-dir --disable-pip-version-check"
_UV_PIP = "uv pip install --no-cache"
# `uv run` would otherwise fetch the Python in .python-version, and go to the network to sync.
_UV_ENV = {"UV_PROJECT_ENVIRONMENT": _VENV, "UV_PYTHON": "python3", "UV_NO_SYNC": "1"}

_Install = tuple[str, list[str], dict[str, str]]  # the tool, its commands and its variables


def _describe(folder: Folder) -> Toolchain | None:
    project = read_project(folder)
    if not (install := _installer(project)):
        return None
    tool, setup, env = install(project)
    folder.pass_over(tuple(name for name, owner in _LOCKS.items() if owner != tool), tool)
    files = project.files if install in (_pip, _uv_unlocked) else []
    folder.pass_over(_unused_lists(folder, files), f"{tool} with {name_list(files)}" if files else tool)
    needs = [*files, *(name for name, owner in _LOCKS.items() if owner == tool)]
    if project.is_package or project.groups or install in (_uv, _uv_unlocked, _poetry):
        needs += ["pyproject.toml", "setup.py", "setup.cfg"]
    return Toolchain(
        tool=tool,
        programs=(conda_forge.MICROMAMBA if install is _conda else _interpreter(project),),
        setup=setup,
        needs=tuple(needs),
        env=env,
        members=(*strings(project.keys, "tool", "uv", "workspace", "members"), *map(dirname, project.files)),
    )


def _unused_lists(folder: Folder, used: list[str]) -> tuple[str, ...]:
    """Lists the requirements files that set-up neither installs nor reaches by `-r` from one that it installs."""
    included = {basename(path) for name in used for path in re.findall(_INCLUDE, folder.text(name))}
    found = folder.project.listing.names(folder.inside, *_LISTS)
    return tuple(name for name in found if name not in used and basename(name) not in included)


def _installer(project: PythonProject) -> Callable[[PythonProject], _Install] | None:
    folder = project.folder
    if folder.has("uv.lock") and folder.has("pyproject.toml"):
        return _uv
    if folder.has("poetry.lock") or table(project.keys, "tool", "poetry"):
        return _poetry
    if folder.has("Pipfile"):
        return _pipenv
    if name := folder.first(*_CONDA_FILES):
        if isinstance(folder.yaml(name).get("dependencies"), list):
            return _conda
        folder.reject(name, "has no list of `dependencies`")
    if "project" in project.keys and ("uv" in table(project.keys, "tool") or not project.is_package):
        return _uv_unlocked
    return _pip if project.is_package or project.files or project.groups else None


def _interpreter(project: PythonProject) -> Program:
    folder = project.folder
    wanted = _range(project)
    pin, version = pinned_number(folder, "python", "c?python[-@]?")
    if pin and version[0] != 3:
        decline(folder, pin, "init sets up only Python 3")
        version = ()
    elif pin and not choose(wanted.text, [version[:2]]) and version[1:]:
        decline(folder, pin, str(wanted))
        version = ()
    if len(version) < 2:
        if (series := choose(wanted.text, _SERIES)) is None:
            decline(folder, wanted, "no Python that init knows fits that")
        version = series or _SERIES[0]
        is_strict = version != _SERIES[0] or (series and not choose(wanted.text, [_DEBIANS]))
        pin = wanted if is_strict else None
    name = dotted(version[:2])
    image = f"python:{name}" if version >= _OLDEST_IMAGE else None
    return replace(INTERPRETER, image=image, forge=Forge("python", (f"python={name}",), "bin/python{,3}"), pin=pin)


def _range(project: PythonProject) -> Pin:
    """Returns the range of Pythons that the manifests allow, which is empty if they don't say."""
    folder = project.folder
    pipfile = table(folder.toml("Pipfile"), "requires")
    ranges = [
        ("Pipfile", string(pipfile, "python_version") or string(pipfile, "python_full_version")),
        ("pyproject.toml", string(project.keys, "project", "requires-python")),
        ("pyproject.toml", string(project.keys, "tool", "poetry", "dependencies", "python")),
    ]
    for name in ("setup.cfg", "setup.py"):
        ranges += [(name, text) for text in re.findall(r"""python_requires *= *["']?([^"'\n]*)""", folder.text(name))]
    name, text = next(((name, text) for name, text in ranges if text), ("", ""))
    return Pin(folder.path(name), "python", text)


def _pip(project: PythonProject) -> _Install:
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


def _uv(project: PythonProject) -> _Install:
    words = ["uv sync --frozen --no-cache", *_flags("--extra", project.extras), *_flags("--group", project.groups)]
    if "workspace" in table(project.keys, "tool", "uv"):
        words.append("--all-packages")
    setup = [_tool(project, "uv"), _MAKE_VENV, " ".join(words)]
    if project.pytest:
        setup.append(f"{_UV_PIP} pytest")
    return "uv", setup, _UV_ENV | _import_path(project)


def _uv_unlocked(project: PythonProject) -> _Install:
    """Installs with uv, for a project with no lockfile.

    Unlike pip, uv follows `tool.uv.sources` and can install what an application needs without building it.
    """
    words = _editable(project) or ["-r pyproject.toml", *_flags("--extra", project.extras)]
    words += _flags("--group", project.groups)
    if project.pytest:
        words.append("pytest")
    pinned = [f"{_UV_PIP} -r {name}" for name in project.files]
    return (
        "uv",
        [_tool(project, "uv"), _MAKE_VENV, *pinned, " ".join([_UV_PIP, *words])],
        _UV_ENV | _import_path(project),
    )


def _poetry(project: PythonProject) -> _Install:
    own = table(project.keys, "tool", "poetry")
    module = re.sub(r"\W", "_", string(project.keys, "project", "name") or string(own, "name")).lower()[:200]
    places = [f"{folder}{module}{suffix}" for folder in ("", "src/") for suffix in ("", ".py")]
    rooted = own.get("package-mode") is not False and ("packages" in own or project.folder.has(*places))
    words = ["poetry install --no-interaction --no-cache"]
    if not rooted:
        words.append("--no-root")
    words += [*_flags("--extras", project.extras), *_flags("--with", project.groups)]
    setup = [_tool(project, "poetry"), _MAKE_VENV, " ".join(words)]
    if project.pytest:
        setup.append(f"{_PIP} pytest")
    env = {"VIRTUAL_ENV": _VENV, "POETRY_KEYRING_ENABLED": "false"}
    return "Poetry", setup, env if rooted else env | _python_path(project.folder)


def _pipenv(project: PythonProject) -> _Install:
    install = "pipenv sync --dev" if project.folder.has("Pipfile.lock") else "pipenv install --dev --skip-lock"
    setup = [_tool(project, "pipenv"), _MAKE_VENV, install]
    if words := [*_editable(project), *(["pytest"] if project.pytest else [])]:
        setup.append(" ".join([_PIP, *words]))
    return "Pipenv", setup, {"VIRTUAL_ENV": _VENV, "PIPENV_VERBOSITY": "-1"} | _import_path(project)


def _conda(project: PythonProject) -> _Install:
    words = [f"{conda_forge.CREATE} --prefix {_VENV} --file {project.folder.first(*_CONDA_FILES)}"]
    if project.is_package:
        words.append("pip")
    if project.pytest:
        words.append("pytest")
    setup = [" ".join(words), f"echo '*' > {_VENV}/.gitignore && {conda_forge.CLEAN}"]
    setup += [f"{_PIP} {each}" for each in _editable(project)]
    return "conda", setup, {"CONDA_PREFIX": _VENV} | conda_forge.ENV | _import_path(project)


def _tool(project: PythonProject, name: str) -> str:
    """Returns the command that installs a tool in its own environment, where it can't disturb the project's."""
    place = f"~/.local/share/{name}-venv"
    version = pinned_number(project.folder, name)[1]
    wanted = f"'{name}=={dotted(version)}.*'" if version else name
    return (
        f"python3 -m venv {place} && {place}/bin/{_PIP} {wanted}"
        f" && mkdir -p ~/.local/bin && ln -sf {place}/bin/{name} ~/.local/bin/"
    )


def _editable(project: PythonProject) -> list[str]:
    if not project.is_package:
        return []
    return [f"-e '.[{','.join(project.extras)}]'" if project.extras else "-e ."]


def _import_path(project: PythonProject) -> dict[str, str]:
    return {} if project.is_package else _python_path(project.folder)


def _python_path(folder: Folder) -> dict[str, str]:
    """Returns the variable that lets tests import code that is not installed."""
    return {"PYTHONPATH": f"{WORKSPACE}/{folder.inside}".rstrip("/")}


def _flags(flag: str, values: list[str]) -> list[str]:
    return [f"{flag} {value}" for value in values]


_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "requirements.in", *_CONDA_GLOBS, *_LISTS)
PYTHON = Language(_MANIFESTS, ("uv.lock", "poetry.lock", "Pipfile.lock", "requirements.txt"), _describe, once=True)
