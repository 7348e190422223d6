"""Reads a task file, and finds its mistakes before anything runs."""

import difflib
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from agent_box.policies.documents import Document, read_document, validate
from agent_box.policies.errors import PolicyError
from agent_box.policies.schema import Keys, Value, Variable, described
from agent_box.runner.agent.prompt.template import names
from agent_box.runner.config.files import HostFiles, RefFiles, Unreadable
from agent_box.runner.config.output_schema.schema import checked
from agent_box.runner.util.text import shorten
from agent_box.runner.workflows.tasks import paths
from agent_box.runner.workflows.tasks.inputs import Input, Kind, as_text, coerce, variable
from agent_box.runner.workspace.source import Source

FIELDS = ("output", "exit_code", "failed", "error", "json", "skipped")
Text = Annotated[Value, Field(min_length=1)]


class InputKeys(Keys):
    """An entry under `inputs`, as it is written."""

    type: Kind = described("The kind of value; by default `string`.", "string")
    default: Any = described("The value when none is given. An input without one is required.")
    description: str = described("A comment.", "")


class Step(Keys):
    """One step: a command or a prompt, with its condition and limits."""

    id: str | None = described("The name by which later steps use this one's values.")
    condition: Text | None = described(
        "Run the step only if this value is true, as in `tests.failed` or `not tests.failed`.", alias="if"
    )
    run: Text | None = described("A bash command. A step has either this or `agent`.")
    agent: Text | None = described("A prompt. The conversation goes on from one agent step to the next.")
    check: Text | None = described("For `agent`: a command that must pass.")
    output_schema: dict[str, Any] | None = described(
        "For `agent`: a JSON Schema that the last reply must fit.", alias="schema"
    )
    attempts: Annotated[int, Field(ge=1, le=1000)] | None = described(
        "For `agent`: turns in all, while `check` or `schema` fails; by default --attempts, or 3."
    )
    env: dict[Variable, Value] = described("Variables for `run` or `check`. Their values may use `{{ }}`.", {})
    timeout: Annotated[float, Field(gt=0, le=86_400)] | None = described(
        "For `run`: the most seconds; by default 3,600."
    )
    continue_on_error: bool = described("Go on after a failure, which later steps can read.", False)


class TaskKeys(Keys):
    """A task file, as it is written."""

    version: Annotated[int, Field(ge=1, le=1)] = described("The format's version, which is 1.", 1)
    name: str = described("A title, for readers of the file.", "")
    description: str = described("A comment.", "")
    message: Text | None = described("The commit message for `--changes branch`. It may use `{{ }}`.")
    inputs: dict[str, InputKeys | None] = described("The values that --input gives, by name.", {})
    steps: list[Step] = described("The steps, in order. There must be at least one.", [])


@dataclass(frozen=True)
class Task:
    """A task file that has been checked."""

    inputs: dict[str, Input]
    steps: list[Step]
    places: list[str]  # `file:line` of each step
    json_steps: set[str]  # the ids of the steps whose `json` a later one uses
    message: str | None  # a template for the commit message


def load_task(path: Path, repo: Path, ref: str | None) -> Task:
    """Reads a task file. With a `ref`, one in the repo is read from there, so a pull request can't rewrite it."""
    files = HostFiles()
    full = path
    if ref is not None:
        source = Source.locate(repo)
        # Judged by where it is named, since a link in the working tree is the pull request's too.
        if inside := _inside(path, source.git_top or source.folder):
            files = RefFiles(source, ref)
            full = inside
    try:
        return read_task(files.read(full).data, str(path))
    except Unreadable as error:
        raise PolicyError(f"The task file {path} {error}; check its path.") from None


def read_task(data: bytes, name: str) -> Task:
    """Parses and checks a task file's content. Raises `PolicyError`, naming the line."""
    document = read_document(data, name)
    keys = validate(document, TaskKeys)
    if not keys.steps:
        raise document.error(("steps",), "there are none; add a list of steps, each with `run` or `agent`.")
    inputs = {name: _input(document, name, spec or InputKeys(), keys.inputs) for name, spec in keys.inputs.items()}
    checker = _Checker(document, inputs, [step.id for step in keys.steps])
    for number, step in enumerate(keys.steps):
        checker.check(number, step)
    checker.check_message(keys.message or "")
    return Task(
        inputs,
        keys.steps,
        [document.where("steps", number) for number in range(len(keys.steps))],
        json_steps=checker.json_steps,
        message=keys.message,
    )


def _inside(path: Path, top: Path) -> Path | None:
    absolute = Path(os.path.abspath(path))
    root = next((each for each in reversed(absolute.parents) if Path(os.path.realpath(each)) == top), None)
    return top / absolute.relative_to(root) if root else None


def _input(document: Document, name: str, keys: InputKeys, others: Collection[str]) -> Input:
    place = ("inputs", name)
    _check_name(document, place, name)
    if sum(variable(other) == variable(name) for other in others) > 1:
        raise document.error(place, f"two inputs would both be ${variable(name)}; rename one.")
    if keys.default is None:
        blank = (*place, "default") in document.lines and keys.type in ("string", "json")
        empty = "" if keys.type == "string" else None
        return Input(keys.type, document.where(*place), required=not blank, default=empty)
    written = document.texts.get((*place, "default"), as_text(keys.default))  # `1.10` stays as it was written
    try:
        default = keys.default if keys.type == "json" else coerce(written, keys.type)
    except ValueError as error:
        raise document.error((*place, "default"), f"it {error}.") from None
    return Input(keys.type, document.where(*place), required=False, default=default)


def _check_name(document: Document, place: tuple[str | int, ...], name: str) -> None:
    if not re.fullmatch(paths.NAME, name) or name == "not":
        raise document.error(place, f"{shorten(name, 60)!r} can't be a name; use letters, digits, _ and -.")


class _Checker:
    """Checks each step against the inputs and the steps before it."""

    def __init__(self, document: Document, inputs: dict[str, Input], ids: list[str | None]) -> None:
        self._document = document
        self._inputs = inputs
        self._ids = ids
        self.json_steps: set[str] = set()

    def check(self, number: int, step: Step) -> None:
        """Raises `PolicyError` for a step's first mistake."""
        place = ("steps", number)
        self._check_kind(place, step)
        if step.output_schema is not None:
            try:
                checked(step.output_schema)
            except ValueError as error:
                raise self._document.error((*place, "schema"), f"it {error}.") from None
        if step.id is not None:
            _check_name(self._document, (*place, "id"), step.id)
            if step.id in self._inputs or step.id in self._ids[:number]:
                raise self._document.error((*place, "id"), f"{step.id} already names an input or a step; rename one.")
        if step.condition:
            self._check_path(number, (*place, "if"), step.condition, condition=True)
        templates: dict[tuple[str, ...], str] = {("env", name): text for name, text in step.env.items()}
        templates[("agent",)] = step.agent or ""
        for key, template in templates.items():
            for text, _ in names(template):
                self._check_path(number, (*place, *key), text)
        for name, command in (("run", step.run), ("check", step.check)):
            for text, _ in names(command or ""):
                root = re.split(r"[.\[]", text)[0]
                if root in self._inputs or root in self._ids:
                    fix = f'use "${variable(root)}"' if root in self._inputs else "pass it through the step's `env`"
                    raise self._document.error((*place, name), f"values are never pasted into a command; {fix}.")

    def check_message(self, template: str) -> None:
        """Raises `PolicyError` for a mistake in the commit message, which may use every step's values."""
        for text, _ in names(template):
            self._check_path(len(self._ids), ("message",), text)

    def _check_kind(self, place: tuple[str, int], step: Step) -> None:
        if bool(step.run) == bool(step.agent):
            raise self._document.error(place, "a step has either `run` or `agent`; give exactly one.")
        other_kind = "agent" if step.run else "run"
        misplaced = ("check", "schema", "attempts") if step.run else ("timeout",)
        written = step.model_dump(by_alias=True)
        for key in misplaced:
            if written[key] is not None:
                raise self._document.error((*place, key), f"it goes with `{other_kind}` steps only.")
        if step.attempts and not step.check and step.output_schema is None:
            needs = "it needs a `check` or a `schema`, which decides on another attempt."
            raise self._document.error((*place, "attempts"), needs)

    def _check_path(self, number: int, place: tuple[str | int, ...], text: str, *, condition: bool = False) -> None:
        try:
            path = paths.parse_condition(text)[1] if condition else paths.parse(text)
            problem = self._problem(path, number)
        except ValueError as error:
            negation = ", with at most a `not` before it" if condition else ""
            problem = f"{shorten(text, 60)!r} is not allowed; {error}{negation}."
        if problem:
            raise self._document.error(place, problem)
        if path[1:2] == ("json",):
            self.json_steps.add(str(path[0]))

    def _problem(self, path: paths.Path, number: int) -> str | None:
        root, *rest = path
        earlier = [name for name in self._ids[:number] if name]
        if root in self._inputs:
            plain = rest and self._inputs[str(root)].kind != "json"
            return f"the input {root} has no parts; give it the type json." if plain else None
        if root in earlier:
            if not rest or rest[0] not in FIELDS:
                return f"{paths.spell(path[:2])} is no value; {_nearest(str(rest[0]) if rest else '', FIELDS)}"
            if len(rest) > 1 and rest[0] != "json":
                return f"{paths.spell(path[:2])} has no parts; use {root}.json."
            return None
        if root in self._ids:
            return f"the step {root} has not run by then; use only earlier steps."
        return f"{root} is no input or earlier step; {_nearest(str(root), [*self._inputs, *earlier])}"


def _nearest(name: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(name, known, 1)
    return f"did you mean {near[0]}?" if near else f"there are: {', '.join(known) or 'none'}."
