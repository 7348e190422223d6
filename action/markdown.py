"""Makes a model's text fit to post: readable, but with no mention, reference, link, image or HTML."""

import re
import textwrap

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from agent_box.runner.agent.prompt.template import fenced
from agent_box.runner.util.safe_text import stripped
from agent_box.runner.util.text import shorten

_BREAK = "\u200b"  # a space with no width
# The places where a break keeps GitHub from seeing a mention, a reference, an address or an order to skip CI.
_ACTIVE = re.compile(
    r"(?<=@)|(?<=#)(?=\d)|(?<=gh-)(?=\d)|(?<=:)(?=//)|(?<=www)(?=\.)|(?<=/issues/)|(?<=/pull/)"
    r"|(?<=\[)(?=(?:skip|no|ci|actions) (?:ci|skip|actions)\])|(?<=skip-)(?=checks)",
    re.IGNORECASE,
)
_LONG_RUN = re.compile("`{21,}")  # GitHub's parser miscounts very long fences
# Characters with no width, in which words can be spelt. The joiners stay, as some scripts and emoji need them.
_INVISIBLE = re.compile("[\u00ad\u180e\u200b\u2060-\u2064\u206a-\u206f\ufeff\U000e0000-\U000e0fff]")
# What is not enabled here is read as text, and so comes out escaped.
_RULES = ("list", "fence", "code", "table", "heading", "backticks", "emphasis", "escape", "newline")
_MAX_NESTING = 20  # past it, the parser drops text
_PARSER = MarkdownIt("zero", {"maxNesting": _MAX_NESTING}).enable(_RULES)


def defused(text: str) -> str:
    """Returns plain text, as for a title or a commit message, that notifies nobody and closes no issue."""
    return _ACTIVE.sub(_BREAK, stripped(text))


def visible(text: str) -> str:
    """Removes the characters that a reader of the text would not see."""
    return _INVISIBLE.sub("", stripped(text))


def prose(text: str, most: int) -> str:
    """Rewrites up to `most` characters of Markdown, keeping only its paragraphs, lists, emphasis and code.

    A table is shown as code, and so is a text that is nested too deeply.
    """
    text = _tamed(shorten(text, most))
    tokens = _PARSER.parse(text)
    if any(token.level >= _MAX_NESTING - 1 for token in tokens):
        return code_block(text)
    return _blocks(SyntaxTreeNode(tokens), text.split("\n"))


def code(text: str) -> str:
    """Puts text in a code span."""
    text = " ".join(_tamed(text).split("\n")).strip() or "?"
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def code_block(text: str) -> str:
    """Puts text in a fence. The label is ours, since GitHub runs some, such as `mermaid`."""
    return fenced(_tamed(text), "text")


def suggestion(text: str) -> str:
    """Offers text as the replacement of a comment's lines. Text with hidden characters is only shown, without them."""
    text = text.replace("\r\n", "\n")
    if _tamed(text) != text:
        return code_block(text)
    return fenced(text, "suggestion") if text else "```suggestion\n```"  # with no line in it, it deletes them


def _tamed(text: str) -> str:
    return _LONG_RUN.sub("`" * 20, visible(text))


def _blocks(parent: SyntaxTreeNode, source: list[str]) -> str:
    return "\n\n".join(filter(None, (_block(node, source) for node in parent.children)))


def _block(node: SyntaxTreeNode, source: list[str]) -> str:
    if node.type == "table" and node.map:
        return code_block(textwrap.dedent("\n".join(source[slice(*node.map)])))
    if node.type in ("fence", "code_block"):
        return code_block(node.content)
    if node.type in ("bullet_list", "ordered_list"):
        items = []
        for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
            marker = f"{number % 1000}. " if node.type == "ordered_list" else "- "
            items.append(marker + textwrap.indent(_blocks(item, source), " " * len(marker)).lstrip())
        return "\n".join(items)
    text = _inline(node).strip()
    if node.type == "heading":
        return f"**{text}**" if text else ""
    return re.sub(r"^(\d+(?=[.)])|(?=[-+#]))", r"\1\\", text)  # text that would start another kind of block


def _inline(node: SyntaxTreeNode) -> str:
    if node.type == "text":
        return re.sub(r"[\\`*_\[\]<>&|~$]", r"\\\g<0>", defused(node.content)).replace(_BREAK, "&#8203;")
    if node.type == "code_inline":
        return code(node.content)
    if node.type in ("softbreak", "hardbreak"):
        return " "
    mark = {"em": "*", "strong": "**"}.get(node.type, "")
    return mark + "".join(map(_inline, node.children)) + mark
