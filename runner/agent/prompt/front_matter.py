"""Reads the `key: value` lines between the `---` lines at the top of a Markdown file.

Front matter looks like YAML, but people write what YAML refuses and other agents accept, such as an unquoted colon in
a description. So this reads YAML's ways of writing text, and takes any other value as it stands.
"""

import re
import sys

from agent_box.runner.model.values import well_formed

_FRONT_MATTER = re.compile(r"---[ \t]*\n(.*?)^(?:---|\.\.\.)[ \t]*$", re.DOTALL | re.MULTILINE)
_BLOCK_HEADER = re.compile(r"[|>][1-9+-]{0,2}(?:[ \t]+#.*|[ \t]*)(?:\n|\Z)|[|>][+-]?[ \t]")
_DOUBLE_QUOTED = re.compile(r'"((?:[^\\]|\\.)*?)"(?:\s+#.*)?', re.DOTALL)
_SINGLE_QUOTED = re.compile(r"'(.*?)'(?:\s+#.*)?", re.DOTALL)
_COMMENT = re.compile(r"(?<!\S)#(?!\S).*")  # with a space on both sides, so that `issue #12` stays
_ESCAPE = re.compile(r"\\(?:(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|\n[ \t]*|(.))")
_ESCAPED = {'"': '"', "\\": "\\", "/": "/", **dict.fromkeys("ntr _", " ")}


def front_matter(text: str) -> dict[str, str]:
    """Returns the top-level keys in lower case, each with its value on one line. Empty if there is no front matter."""
    found = _FRONT_MATTER.match(re.sub(r"\r\n?", "\n", text))
    if not found:
        return {}
    return {key: " ".join(_text(value).split()) for key, value in _entries(found[1]).items()}


def without_front_matter(text: str) -> str:
    """Returns what follows the front matter."""
    found = _FRONT_MATTER.match(text)
    return text[found.end() :] if found else text


def _entries(block: str) -> dict[str, str]:
    """Splits the block into its top-level keys, each with all that is written up to the next."""
    entries: dict[str, list[str]] = {}
    value: list[str] = []
    margin = sys.maxsize  # the indentation of the keys
    for line in block.split("\n"):
        content = line.lstrip()
        indent = len(line) - len(content)
        key, colon, rest = content.partition(":")
        if indent > margin:
            value.append(line)
        elif content.startswith("#"):
            continue
        elif colon:
            margin = indent
            value = [rest]
            entries[key.strip().strip("\"'").lower()] = value
        else:
            value.append(line)
    return {key: "\n".join(lines).strip() for key, lines in entries.items()}


def _text(value: str) -> str:
    """Returns what a value says, whether it is a `|` or `>` block, quoted or plain."""
    if header := _BLOCK_HEADER.match(value):
        return value[header.end() :]
    if quoted := _DOUBLE_QUOTED.fullmatch(value):
        return well_formed(_ESCAPE.sub(_unescape, quoted[1]))
    if quoted := _SINGLE_QUOTED.fullmatch(value):
        return quoted[1].replace("''", "'")
    return _COMMENT.sub("", value)


def _unescape(escape: re.Match[str]) -> str:
    """Returns the character that an escape stands for. An unknown one, as in a Windows path, stays as written."""
    number, letter = escape.groups()
    if number:
        code = int(number[1:], 16)
        return chr(code) if code <= sys.maxunicode else escape[0]
    if letter:
        return _ESCAPED.get(letter, escape[0])
    return ""  # a backslash at the end of a line joins it to the next
