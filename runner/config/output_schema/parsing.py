"""Parses the JSON of schemas and replies, strictly and within limits."""

import contextlib
import json
import math
import re
from collections.abc import Callable
from typing import Any

from agent_box.runner.util.text import shorten

MAX_DEPTH = 64
_OPENING_FENCE = re.compile(r"(`{3,}|~{3,})[^`~]*")
_TOO_DEEP = f"is nested more than {MAX_DEPTH} deep"


def parse(text: str | bytes) -> Any:
    """Parses JSON that every other parser would read the same way. Raises ValueError, with a phrase such as `is …`."""
    try:
        value = json.loads(text, object_pairs_hook=_object, parse_float=_float, parse_int=_int, parse_constant=_float)
        _check_depth(value)
        json.dumps(value, ensure_ascii=False).encode()
    except json.JSONDecodeError as error:
        raise ValueError(f"is not JSON at line {error.lineno}, column {error.colno}: {error.msg}") from None
    except UnicodeError:
        raise ValueError("holds bytes or escapes that are no Unicode text") from None
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    return value


def holds_data(text: str) -> bool:
    """Whether text is a JSON object or array, and so no prose."""
    with contextlib.suppress(ValueError):
        return isinstance(parse(text), dict | list)
    return False


def unfenced(reply: str) -> str:
    """Takes a reply out of its code block, in which a model that is asked for JSON often puts it."""
    first, _, rest = reply.strip().partition("\n")
    body, _, last = rest.rpartition("\n")
    opening = _OPENING_FENCE.fullmatch(first)
    return body if opening and last.strip() == opening[1] else reply


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Returns a JSON value with each of its strings changed, keys included."""
    if isinstance(value, dict):
        return {change(key): map_strings(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f"has the key {shorten(key, 60)!r} twice in one object")
        fields[key] = value
    return fields


def _float(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"holds {shorten(text, 20)}, which is no finite number")
    return number


def _int(text: str) -> int:
    _float(text)
    return int(text)


def _check_depth(value: Any) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [each for each in level if isinstance(each, dict | list)]
        if not containers:
            return
        level = [item for each in containers for item in (each.values() if isinstance(each, dict) else each)]
    raise ValueError(_TOO_DEEP)
