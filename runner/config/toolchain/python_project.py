"""Reads what a Python project's tests need, whichever tool installs it."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from agent_box.runner.config.toolchain.folder import Folder, table

_TEST = ("test", "tests", "testing")
_DEV = ("dev", "develop", "development")
_BASE_FILES = ("requirements.txt", "requirements/base.txt", "requirements/common.txt", "requirements/main.txt")
_FILE_FORMS = (
    "requirements-{}.txt", "requirements_{}.txt", "requirements.{}.txt", "{}-requirements.txt", "{}_requirements.txt",
    "requirements/{}.txt", "{}/requirements.txt",
)  # fmt: skip


@dataclass(frozen=True)
class PythonProject:
    """A Python project's pyproject.toml, and the extras, groups and requirements files that its tests need."""

    folder: Folder
    keys: dict[str, Any]
    extras: list[str]
    groups: list[str]
    files: list[str]
    pytest: bool  # whether it has tests; many projects leave their runner to tox or CI

    @property
    def is_package(self) -> bool:
        """Whether it can be installed itself."""
        folder = self.folder
        if table(self.keys, "tool", "uv").get("package") is False:
            return False
        if "project" in self.keys:
            return "build-system" in self.keys or folder.has("setup.py", "src")
        return folder.has("setup.py") or "build-system" in self.keys or "[options]" in folder.text("setup.cfg")


def read_project(folder: Folder) -> PythonProject:
    """Reads the Python manifests in a folder."""
    keys = folder.toml("pyproject.toml")
    section = folder.text("setup.cfg").partition("[options.extras_require]")[2].partition("\n[")[0]
    extras = [*table(keys, "project", "optional-dependencies"), *table(keys, "tool", "poetry", "extras")]
    extras += [*re.findall(r"(?m)^(\w+) *[=:]", section), *_script_extras(folder.text("setup.py"))]
    groups = [*table(keys, "dependency-groups"), *table(keys, "tool", "poetry", "group")]
    # A dev set often holds much that tests don't need and that may not install, so it is the second choice.
    for names in (_TEST, _DEV):
        files = [path for name in names for form in _FILE_FORMS if folder.has(path := form.format(name))]
        chosen_extras = _among(extras, names)
        chosen_groups = _among(groups, names)
        if files or chosen_extras or chosen_groups:
            break
    tested = folder.has(*_TEST, "pytest.ini") or "pytest" in table(keys, "tool")
    return PythonProject(
        folder=folder,
        keys=keys,
        extras=chosen_extras,
        groups=chosen_groups,
        files=[*filter(folder.has, _BASE_FILES), *files],
        pytest=tested or bool(folder.below("conftest.py", "test_*.py", "*_test.py")),
    )


def _among(found: Iterable[str], names: tuple[str, ...]) -> list[str]:
    lowered = {each.lower() for each in found}
    return [name for name in names if name in lowered]


def _script_extras(script: str) -> Iterator[str]:
    """Yields the keys of whatever a setup.py, which is never run, calls by a name with `extra` in it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            nodes = list(ast.walk(ast.parse(script)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return
    named = [pair for node in nodes for pair in _named_values(node)]
    aliases = {value.id for name, value in named if name == "extras_require" and isinstance(value, ast.Name)}
    for name, value in named:
        if "extra" in name.lower() or name in aliases:
            yield from (key for part in ast.walk(value) for key, _ in _named_values(part))


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.AST]]:
    """Yields the names that a node gives to values, as `a=…`, `{"a": …}` and `a["b"] = …` do."""
    match node:
        case ast.keyword(arg=str(name), value=value) | ast.Assign(targets=[ast.Name(id=name)], value=value):
            yield name, value
        case ast.Assign(targets=[ast.Subscript(value=ast.Name(id=name), slice=ast.Constant() as key)], value=value):
            yield name, ast.Dict([key], [value])
            yield str(key.value), value
        case ast.Dict(keys=keys, values=values):
            pairs = zip(keys, values, strict=True)
            yield from ((str(key.value), value) for key, value in pairs if isinstance(key, ast.Constant))
