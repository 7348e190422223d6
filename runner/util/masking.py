"""Picks the host's variables that a policy passes to the sandbox, and masks their values."""

import re
from collections.abc import Collection, Mapping

from agent_box.runner.util.errors import UsageError

MIN_MASKED = 4  # masking a value such as `1` would garble every result
MIN_KEY = 12  # local servers take keys such as `none`, which are no secret


def passed(
    names: Collection[str],
    environ: Mapping[str, str],
    key_names: Collection[str],
    setting: str,
    other_keys: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """Returns the values of those `names` that are set. A model's key is refused under any name.

    `other_keys` has those that none of `key_names` holds, by source.
    """
    keys = model_keys(environ, key_names) | dict(other_keys or {})
    for name in names:
        if what := as_key(name, environ, key_names, keys):
            raise UsageError(f"{name} {what}, which never enters the sandbox; take it out of {setting}.")
    return {name: environ[name] for name in names if name in environ}


def as_key(name: str, environ: Mapping[str, str], key_names: Collection[str], keys: Mapping[str, str]) -> str | None:
    """Says in what way a variable gives away one of the models' `keys`; None if it doesn't."""
    if name in key_names:
        return "is a model's key"
    holder = next((holder for holder, key in keys.items() if key in environ.get(name, "")), None)
    return holder and f"holds the model's key from {holder}"


def model_keys(environ: Mapping[str, str], key_names: Collection[str]) -> dict[str, str]:
    """Returns the models' keys that are set, by variable."""
    values = {name: environ.get(name, "").strip() for name in sorted(key_names)}
    return {name: key for name, key in values.items() if len(key) >= MIN_KEY}


class Masker:
    """Replaces secret values in text by the names of their variables."""

    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        self._names: dict[str, str] = {}
        self.add(values or {})

    def add(self, values: Mapping[str, str]) -> None:
        """Masks these values too, by variable. A value that was once a secret stays one."""
        # Line by line too, since `read` and `grep` put something before each line of a value.
        self._names |= {
            part: name
            for name, value in values.items()
            for part in (value, *map(str.strip, value.splitlines()))
            if len(part) >= MIN_MASKED
        }
        self._pattern = re.compile("|".join(map(re.escape, sorted(self._names, key=len, reverse=True))))

    def __call__(self, text: str) -> str:
        """Returns the text with every secret value masked."""
        return self._pattern.sub(lambda found: f"[masked:{self._names[found[0]]}]", text) if self._names else text

    def part(self, data: bytes, *, cut_before: bool = False, cut_after: bool = False) -> bytes:
        """Masks part of an output, and drops what may be half of a value where the part was cut."""
        if not self._names:
            return data
        text = self(data.decode(errors="surrogateescape"))
        for value in self._names:
            sizes = range(min(len(value) - 1, len(text)), MIN_MASKED - 1, -1)
            if cut_before:
                overlap = next((size for size in sizes if text.startswith(value[-size:])), 0)
                text = text[overlap:]
            if cut_after:
                overlap = next((size for size in sizes if text.endswith(value[:size])), 0)
                text = text[: len(text) - overlap]
        return text.encode(errors="surrogateescape")
