"""A tool's `timeout`, which models that know other tools often give in milliseconds."""

from typing import Annotated

from pydantic import BeforeValidator, Field

MAX_TIMEOUT = 24 * 3600
_SUSPECT = 10_000


def _in_seconds(value: object) -> object:
    if isinstance(value, int | float) and MAX_TIMEOUT < value < 10**12:
        raise ValueError(f"it is in seconds, up to {MAX_TIMEOUT}; if you meant milliseconds, give {value / 1000:g}")
    return value


Timeout = Annotated[float, Field(gt=0, le=MAX_TIMEOUT), BeforeValidator(_in_seconds)]


def notes_on_unit(timeout: float) -> list[str]:
    """Returns a note for the model if a timeout looks like milliseconds."""
    if timeout < _SUSPECT or timeout % 1000:
        return []
    return [f"`timeout` is in seconds, so {timeout:g} is {timeout / 3600:.1f} hours; did you mean {timeout / 1000:g}?"]
