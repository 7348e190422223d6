"""Reads JSON that has comments and trailing commas."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from agent_box.policies.errors import PolicyError
from agent_box.policies.spelling import quoted

MAX_BYTES = 1 << 20
# Strings are matched so that what is in them is passed over. Open ends are matched so that nothing is scanned twice.
_STRING = r'"(?:[^"\\\r\n]|\\.)*+"?'
_COMMENT = rf"{_STRING}|(//[^\r\n]*|/\*[\s\S]*?\*/)|/\*[\s\S]*"
_TRAILING_COMMA = rf"{_STRING}|(,)(?=\s*[}}\]])"


@dataclass(frozen=True)
class _Ambiguous:
    """Stands for the value of a key that has two."""

    key: str


def read_jsonc(data: bytes, name: str, unread: Collection[str] = ()) -> Any:
    """Parses a file, leaving its numbers as text. Raises `PolicyError` if it is malformed.

    No key may have two values, except within the top-level keys that the caller leaves `unread`.
    """
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{name}: the file is larger than {MAX_BYTES >> 20} MiB; shorten it.")
    try:
        text = data.decode(json.detect_encoding(data))
        text = re.sub(_TRAILING_COMMA, _blank, re.sub(_COMMENT, _blank, text))
        if not text.strip():
            raise PolicyError(f"{name}: the file is empty; fill it in or remove it.")
        # Numbers stay as written, since 3.10 is a version.
        parsed = json.loads(
            text, object_pairs_hook=_distinct, parse_int=str, parse_float=str, parse_constant=str, strict=False
        )
        _refuse_ambiguous([parsed[key] for key in parsed if key not in unread] if isinstance(parsed, dict) else parsed)
        return parsed
    except UnicodeDecodeError:
        raise PolicyError(f"{name}: this is not UTF-8 text; save the file as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise PolicyError(f"{name}:{error.lineno}: this is not JSON ({error.msg}); correct it.") from None
    except RecursionError:
        raise PolicyError(f"{name}: its values are nested too deeply; flatten them.") from None
    except KeyError as error:
        raise PolicyError(f"{name}: the key {quoted(error.args[0])} has two values; keep one.") from None


def _blank(found: re.Match[str]) -> str:
    """Replaces a comment or a trailing comma with spaces. Line breaks stay, so that errors name the right line."""
    return re.sub(r"[^\n]", " ", found[0]) if found[1] else found[0]


def _distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result: dict[str, Any] = {}
    for key, value in pairs:
        if result.setdefault(key, value) != value:
            result[key] = _Ambiguous(key)
    return result


def _refuse_ambiguous(value: Any) -> None:
    """Raises `KeyError` for the first key within the value that has two."""
    if isinstance(value, _Ambiguous):
        raise KeyError(value.key)
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            _refuse_ambiguous(each)
