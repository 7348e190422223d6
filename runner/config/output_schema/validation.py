"""Checks schemas and values with jsonschema. No reference is ever fetched, from the network or from a file.

As a script, it reads a schema, a value and a limit in seconds, and prints the value's mistakes. So it imports nothing
of ours.
"""

import contextlib
import graphlib
import json
import signal
import sys
from collections.abc import Iterator
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, ValidationError
from jsonschema.exceptions import best_match
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import specification_with

MAX_MISTAKES = 20
_VALUE_CHARACTERS = 80
_MESSAGE_CHARACTERS = 400
_ANNOTATIONS = {"$schema", "$id", "$comment", "title", "description"}
_IN_PLACE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")  # these apply to the very same value


def check_schema(schema: dict[str, Any]) -> None:
    """Raises ValueError for a schema that can't work, with a phrase that gives the cause and the fix."""
    dialect = _dialect(schema)
    _check_keywords(dialect, schema)
    if (unknown := schema.keys() - _ANNOTATIONS) and unknown.isdisjoint(dialect.VALIDATORS):
        raise ValueError(
            f"has no keyword that checks anything, only {_clip(repr(sorted(unknown)), _VALUE_CHARACTERS)}; "
            'describe the value, as in {"type": "object", "required": ["name"]}'
        )
    _check_references(dialect, schema)


def mistakes(schema: dict[str, Any], value: Any) -> list[str]:
    """Returns a line for each of the first ways in which a value does not fit. It can take any amount of time."""
    errors = _dialect(schema)(schema, registry=Registry()).iter_errors(value)
    lines = [_describe(best_match([error])) for error in islice(errors, MAX_MISTAKES + 1)]
    return lines if len(lines) <= MAX_MISTAKES else [*lines[:MAX_MISTAKES], "There are more."]


def _dialect(schema: dict[str, Any]) -> type[Validator]:
    if "$schema" not in schema:
        return Draft202012Validator
    unknown: Any = None
    dialect = None
    with contextlib.suppress(ValueError):  # not even a URI
        dialect = validator_for({"$schema": str(schema["$schema"])}, default=unknown)
    if dialect is None:
        raise ValueError(
            f"has the unknown $schema {_clip(repr(schema['$schema']), _VALUE_CHARACTERS)}; leave it out, or use "
            "https://json-schema.org/draft/2020-12/schema or http://json-schema.org/draft-07/schema#"
        )
    return dialect


def _check_keywords(dialect: type[Validator], schema: Any) -> None:
    meta = dialect(dialect.META_SCHEMA, registry=Registry(), format_checker=FormatChecker(["regex"]))
    try:
        error = best_match(meta.iter_errors(schema))
    except (RecursionError, OverflowError):
        raise ValueError("is nested too deeply, or has a pattern that is too large; simplify it") from None
    if error:
        raise ValueError(f"is not a valid JSON Schema ({_describe(error)}); correct it")


def _check_references(dialect: type[Validator], schema: dict[str, Any]) -> None:
    """Follows every reference now, since validation would meet a bad one only with a reply that leads to it."""
    specification = specification_with(dialect.META_SCHEMA["$schema"])
    root = specification.create_resource(schema)
    try:
        registry: Registry[Any] = Registry().with_resource(root.id() or "", root).crawl()
    except ValueError:
        raise ValueError("has a malformed $id; write a URI, or leave it out") from None
    waiting = [(schema, registry.resolver(root.id() or ""))]
    targets: list[tuple[Any, Any]] = []
    applies: dict[int, list[int]] = {}  # by identity: the schemas that each one applies to the same value
    while waiting or targets:
        is_target = not waiting  # these come last, so that only one outside the known keywords is checked again
        part, resolver = (waiting or targets).pop()
        if id(part) in applies:
            continue
        if is_target:
            _check_keywords(dialect, part)
        applies[id(part)] = [id(each) for each in _in_place(part)]
        for reference in _references(part):
            try:
                target = resolver.lookup(str(reference))
            except (Unresolvable, ValueError, TypeError):
                raise ValueError(
                    f"refers to {_clip(repr(reference), _MESSAGE_CHARACTERS)}, which is not in it; "
                    "nothing is fetched, so put that schema under $defs and refer to #/$defs/NAME"
                ) from None
            applies[id(part)].append(id(target.contents))
            targets.append((target.contents, target.resolver))
        below = specification.create_resource(part).subresources()
        waiting += [(each.contents, resolver.in_subresource(each)) for each in below if isinstance(each.contents, dict)]
    try:
        graphlib.TopologicalSorter(applies).prepare()
    except graphlib.CycleError:
        raise ValueError("has references that go round without end; recurse only under properties or items") from None


def _references(schema: Any) -> list[object]:
    return [schema[key] for key in ("$ref", "$dynamicRef") if key in schema] if isinstance(schema, dict) else []


def _in_place(schema: Any) -> Iterator[Any]:
    for key in _IN_PLACE if isinstance(schema, dict) else ():
        value = schema.get(key, [])
        yield from value if isinstance(value, list) else [value]


def _describe(error: ValidationError) -> str:
    """Words an error on one line. The library's message starts with the whole value, which may be huge."""
    value = repr(error.instance)
    message = error.message.replace(value, _clip(value, _VALUE_CHARACTERS), 1)
    place = error.json_path if error.json_path.isprintable() else repr(error.json_path)
    return f"{_clip(place, _MESSAGE_CHARACTERS)}: {_clip(message, _MESSAGE_CHARACTERS)}"


def _clip(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _main() -> None:
    schema, value, seconds = json.load(sys.stdin)
    # The signal ends the process, even inside a match or after the runner was killed. A busy machine adds no CPU time.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    json.dump(mistakes(schema, value), sys.stdout)


if __name__ == "__main__":
    _main()
