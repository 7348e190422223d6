"""Reading and writing providers' JSON, in which any field may be missing, null or of another type."""

import json
from typing import Any


def as_dict(value: object) -> dict[str, Any]:
    """Returns the value if it is an object, or else an empty one."""
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    """Returns the value if it is a list, or else an empty one."""
    return value if isinstance(value, list) else []


def as_text(value: object) -> str:
    """Returns the value if it is a string, or else an empty one."""
    return value if isinstance(value, str) else ""


def as_count(value: object) -> int:
    """Returns the value as a whole number if it is a plausible count, or else 0."""
    return int(value) if isinstance(value, int | float) and 0 < value < 2**53 else 0


def as_cost(value: object) -> float | None:
    """Returns the value if it is a plausible cost, or else None."""
    return float(value) if isinstance(value, int | float) and 0 <= value < 2**53 else None


def parse(text: str) -> Any:
    """Parses JSON, or returns None if the text is not JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def well_formed(text: str) -> str:
    """Joins surrogate pairs and replaces lone halves, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def encode(value: object) -> bytes:
    """Writes a value as compact JSON in UTF-8."""
    return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()
