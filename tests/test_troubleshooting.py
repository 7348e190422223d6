"""Each message that the troubleshooting guide quotes is one that the product can print."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
HEADINGS = re.findall(r"^### (.*)", (ROOT / "docs/guides/troubleshooting.md").read_text(), re.MULTILINE)


@cache
def strings_in_the_source():
    """Returns every string but the docstrings, with `…` for each value that is filled in."""
    strings = []
    for path in (path for package in ("policies", "runner", "sandbox") for path in (ROOT / package).rglob("*.py")):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.JoinedStr):
                strings.append("".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                strings.append(node.value)
    return strings


def is_in_the_source(message):
    """Says whether one string holds all of the message's fixed parts, in order."""
    pattern = re.compile(".*".join(map(re.escape, message.strip("… ").split("…"))))
    return any(map(pattern.search, strings_in_the_source()))


@pytest.mark.parametrize("heading", HEADINGS)
def test_a_quoted_message_is_in_the_source(heading):
    assert re.fullmatch("`[^`]+`", heading)
    assert is_in_the_source(heading.strip("`"))


def test_the_headings_are_found_and_a_reworded_message_is_not():
    assert len(HEADINGS) >= 20
    assert not is_in_the_source("Docker is out of reach at …")
