"""Variables in an MCP server's entry: `${NAME}`, `${NAME:-default}` and `$NAME`, with `$$` for a dollar sign."""

import re
from collections.abc import Callable, Iterable

PLACEHOLDER = re.compile(r"\$(?:\$|(?P<bare>[A-Za-z_]\w*)|\{(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\})", re.A)
_BRACED = re.compile(r"\$\{([A-Za-z_]\w*)(?::-[^{}]*)?\}", re.A)
_EDITORS = re.compile(r"\$\$|\$\{env:([A-Za-z_]\w*)\}", re.A)
_PROJECT = re.compile(r"\$\$|\$\{(workspaceFolder|workspaceRoot|CLAUDE_PROJECT_DIR|CLAUDE_PLUGIN_ROOT)(?::-[^{}]*)?\}")


def respelt(text: str) -> str:
    """Returns the text with editors' `${env:NAME}` as `${NAME}`. Raises ValueError for one that only they can fill."""
    if "${input:" in text:
        raise ValueError("nobody is asked for an ${input:…}; use a variable in its place, as in ${TOKEN}.")
    return _EDITORS.sub(lambda found: f"${{{found[1]}}}" if found[1] else found[0], text)


def in_sandbox(text: str) -> str:
    """Returns the text with other tools' names for the project's folder and the home folder as the sandbox has them."""
    text = _PROJECT.sub(lambda found: "/workspace" if found[1] else found[0], respelt(text))
    return text.replace("${userHome}", "${HOME}")


def has_braced(text: str) -> bool:
    """Whether the text has a variable in braces."""
    return bool(_BRACED.search(text))


def only_braced(text: str) -> str:
    """Escapes each dollar sign that does not begin a variable in braces, so that a shell's `$1` or `$$` stays."""
    return re.sub(rf"{_BRACED.pattern}|\$", lambda found: found[0] if found[1] else "$$", text, flags=re.A)


def variables(texts: Iterable[str], *, required: bool = False) -> list[str]:
    """Lists the variables that the texts name, each once. With `required`, only those that have no default."""
    found = (each for text in texts for each in PLACEHOLDER.finditer(text))
    names = (each["name"] or each["bare"] for each in found if not required or each["default"] is None)
    return list(dict.fromkeys(filter(None, names)))


def filled(text: str, value_of: Callable[[str], str | None]) -> str:
    """Fills in the variables. One with no value gives its default, or stays as it is written."""

    def fill(found: re.Match[str]) -> str:
        if found[0] == "$$":
            return "$"
        return value_of(found["name"] or found["bare"]) or (found[0] if found["default"] is None else found["default"])

    return PLACEHOLDER.sub(fill, text)


def with_defaults(text: str) -> str:
    """Returns the text as it is where no variable is set."""
    return filled(text, lambda _: None)
