"""Fills in a Compose file's variables as if none were set: the host's are never read."""

import re

_TOKEN = re.compile(r"\$\$|\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)(?::?([-?+])|(?=\}))|\}|\$\{", re.ASCII)


def fill(text: str, unread: set[str]) -> str:
    """Returns text with each variable's default. Those that have none are added to `unread`.

    Raises ValueError for one that is required, or malformed.
    """
    result = ""
    opened: list[tuple[str, str | None, str]] = []  # each open brace's name, its operator, and the text before it
    end = 0
    for token in _TOKEN.finditer(text):
        result += text[end : token.start()]
        end = token.end()
        if token[0] == "$$":
            result += "$"
        elif token[1]:
            unread.add(token[1])
        elif token[2]:
            opened.append((token[2], token[3], result))
            result = ""
        elif token[0] == "${":
            raise ValueError("`${` starts no variable's name; write `$$` for a dollar sign.")
        elif not opened:
            result += "}"
        else:
            name, operator, before = opened.pop()
            if operator == "?":
                raise ValueError(
                    f"it requires {name}, and the host's variables are never read; write ${{{name}:-VALUE}}."
                )
            if not operator:
                unread.add(name)
            result = before + (result if operator == "-" else "")
    if opened:
        raise ValueError(f"`${{{opened[-1][0]}` is never closed; add `}}`.")
    return result + text[end:]
