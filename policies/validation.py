"""Checks a document against a pydantic model, and words each mistake for the person who wrote it."""

from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from agent_box.policies.errors import Mistakes
from agent_box.policies.parsed import Document, Place
from agent_box.policies.spelling import nearest, quoted, suggestion

Model = TypeVar("Model", bound=BaseModel)


def validate(document: Document, model: type[Model], hints: Mapping[str, str] | None = None) -> Model:
    """Returns the document as an instance of `model`, or raises `PolicyError` for all its mistakes, in their order.

    `hints` gives, for top-level keys that belong in another kind of file, the sentence that says so. The document
    learns the lines of keys that were written in another letter case.
    """
    fitter = _Fitter(document, hints or {})
    data = fitter.fit({} if document.data is None else document.data, model, (), ())
    causes = fitter.causes
    try:
        instance = model.model_validate(data)
        if not causes:
            return instance
    except ValidationError as error:
        for each in error.errors():
            place = tuple(part for part in each["loc"] if part != "[key]")
            if not (each["type"] == "missing" and place[:-1] in fitter.misspelt):
                causes.setdefault(place, _cause(each))
    places = sorted(causes, key=lambda place: document.lines.get(place, 1 << 30))
    raise Mistakes(document.error(place, causes[place]) for place in places)


class _Fitter:
    """Reads each value as the type that is wanted there, so that `1.10` stays as written where text is wanted."""

    def __init__(self, document: Document, hints: Mapping[str, str]) -> None:
        self._document = document
        self._hints = hints
        self.causes: dict[Place, str] = {}  # of the mistakes found so far
        self.misspelt: set[Place] = set()  # the sections with an unknown key, which may be the one that they lack

    def fit(self, value: Any, annotation: Any, place: Place, known: Place) -> Any:
        """Converts one value, and all inside it, for its annotation.

        `place` has the keys as they were written, and `known` as the model spells them.
        """
        if place != known:
            self._document.lines[known] = self._document.lines[place]
        wanted = _bare(annotation)
        origin = get_origin(wanted)
        arguments = get_args(wanted)
        text = self._document.texts.get(place)
        if _is_model(wanted) and isinstance(value, dict):
            return self._fields(value, wanted, place, known)
        if origin is dict and isinstance(value, dict):
            return {key: self.fit(item, arguments[1], (*place, key), (*known, key)) for key, item in value.items()}
        if origin is list and isinstance(value, list):
            return [self.fit(item, arguments[0], (*place, n), (*known, n)) for n, item in enumerate(value)]
        if text is None:
            return value
        if origin is Literal and all(isinstance(each, str) for each in arguments):
            if (word := _among(text, arguments)) is None:
                self.causes[known] = f"{quoted(text)} is not valid; {suggestion(text, arguments)}"
            return word or text
        if wanted is str or (isinstance(value, bool) and wanted in (int, float)):
            return text
        return value

    def _fields(self, given: dict[str, Any], model: type[BaseModel], place: Place, known: Place) -> dict[str, Any]:
        wanted = {field.alias or name: field.annotation for name, field in model.model_fields.items()}
        written: dict[str, str] = {}
        fitted = {}
        for key, value in given.items():
            name = _among(key, tuple(wanted))
            if name is None:
                hint = getattr(model, "hints", {}).get(key.lower())  # for a key that another program has there
                self.causes[*place, key] = hint or self._unknown(key, wanted, place)
                self.misspelt.add(known)
            elif written.setdefault(name, key) != key:
                self.causes[*place, key] = f"this repeats `{written[name]}`; join the two into one."
            elif value is not None:
                fitted[name] = self.fit(value, wanted[name], (*place, key), (*known, name))
        return fitted

    def _unknown(self, key: str, wanted: dict[str, Any], place: Place) -> str:
        if not place and key.lower() in self._hints:
            return self._hints[key.lower()]
        for name, annotation in wanted.items():
            if _is_model(inner := _bare(annotation)) and key in inner.model_fields:
                return f"unknown key here; indent it under `{name}`."
        if not key.isascii() and (near := nearest(key, wanted)):
            return f"unknown key, with a character that is not plain ASCII; type `{near}` again."
        return f"unknown key; {suggestion(key, wanted)}"


def _among(word: str, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name.lower() == word.strip().lower()), None)


def _is_model(wanted: Any) -> bool:
    return get_origin(wanted) is None and isinstance(wanted, type) and issubclass(wanted, BaseModel)


def _bare(annotation: Any) -> Any:
    """Strips `Annotated` and `| None` from an annotation."""
    if get_origin(annotation) is Annotated:
        return _bare(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        others = [each for each in get_args(annotation) if each is not NoneType]
        return _bare(others[0]) if len(others) == 1 else annotation
    return annotation


def _cause(error: ErrorDetails) -> str:
    kind = error["type"]
    value = error["input"]
    found = {dict: "keys with values", list: "a list", NoneType: "nothing"}.get(type(value)) or quoted(str(value))
    if kind == "value_error":
        return str(error["ctx"]["error"])
    if kind == "missing":
        return "this key is missing; add it."
    if kind in ("too_short", "string_too_short"):
        return "this is empty; fill it in or remove it."
    if kind == "list_type":
        return f"expected a list but found {found}; put it in [brackets], or start each item's line with `- `."
    if kind in ("model_type", "dict_type"):
        # A whole file that is one text may be some other file, which is not ours to quote.
        found = "plain text" if isinstance(value, str) and not error["loc"] else found
        return f"expected keys with values but found {found}; write `key: value`, with a space after the colon."
    if kind == "string_type":
        return f"expected text but found {found}; give one value, in quotes if it holds `: ` or brackets."
    if kind.startswith(("int_", "float_")):
        number = "a whole number" if kind.startswith("int_") else "a number"
        return f"expected {number} but found {found}; write digits alone, with no unit or comma."
    return f"{error['msg'].replace('Input should', 'this must', 1)}, but found {found}."
