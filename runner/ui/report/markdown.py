"""Renders a reply's Markdown. Its HTML stays text, no image is loaded, and links lead only to the web or to mail."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.renderer import RendererHTML
from markdown_it.token import Token

from agent_box.runner.config.output_schema.parsing import holds_data
from agent_box.runner.ui.report.markup import Html, Quoter, join, tag

_MAX_NESTING = 20  # past it, the parser drops text
_MAX_CELLS = 20_000  # the parser fills short rows up, so a few kilobytes could make millions
_MAX_ADDRESS_CHARACTERS = 200_000  # each use of a reference repeats its address
_FOLLOWED = re.compile(r"https?://|mailto:", re.IGNORECASE)


class _Renderer(RendererHTML):
    """The library's renderer, but for what could load, run or break the page's policy."""

    def text(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        return join([tokens[idx].content])  # an entity or a percent escape may have spelt a control character

    def fence(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        return tag("pre", tokens[idx].content.removesuffix("\n"))

    def code_block(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        return self.fence(tokens, idx)

    def image(self, tokens: Sequence[Token], idx: int, *_: Any) -> str:
        image = tokens[idx]
        return tag("span.dim", "[image: ", f"{image.content}, " if image.content else "", str(image.attrs["src"]), "]")


_PARSER = MarkdownIt("js-default", {"breaks": True, "maxNesting": _MAX_NESTING}, renderer_cls=_Renderer)


def reply(text: str, quote: Quoter) -> Html:
    """Renders a reply. One that is JSON is shown as code, and one that is too long or too intricate as it is."""
    shown = quote.output(text)
    if holds_data(shown):
        return tag("div.markdown", tag("pre", shown))
    tokens = _parse(shown) if len(text) <= quote.allowance else None  # a cut could fall inside a code block
    if tokens is None:
        return tag("div.prose", shown)
    # Rendering can spell a secret that the source does not, as when the model has escaped a key's underscores.
    if withheld := quote.withheld(" ".join([_words(tokens), *_attributes(tokens)])):
        return tag("div.prose", withheld)
    for token in _walk(tokens):
        _adapt(token)
    return tag("div.markdown", Html(_PARSER.renderer.render(tokens, _PARSER.options, {})))


def gist(text: str, quote: Quoter) -> str:
    """Returns the start of a reply on one line, without its markup."""
    shown = quote.output(text)
    tokens = None if holds_data(shown) else _parse(shown)
    return quote.line(" ".join((shown if tokens is None else _words(tokens)).split()))


def _parse(text: str) -> list[Token] | None:
    lines = text.split("\n")
    if max(line.count("|") for line in lines) * len(lines) > _MAX_CELLS:
        return None
    tokens = _PARSER.parse(text)
    is_too_deep = any(token.level >= _MAX_NESTING - 1 for token in _walk(tokens))
    return None if is_too_deep or sum(map(len, _attributes(tokens))) > _MAX_ADDRESS_CHARACTERS else tokens


def _walk(tokens: Sequence[Token]) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from token.children or ()


def _attributes(tokens: Sequence[Token]) -> Iterator[str]:
    return (str(value) for token in _walk(tokens) for value in token.attrs.values())


def _words(tokens: Sequence[Token]) -> str:
    """Returns the text that a reader would see."""
    return "".join(
        ("" if token.type == "inline" else token.content) + (" " if token.block or token.tag == "br" else "")
        for token in _walk(tokens)
    )


def _adapt(token: Token) -> None:
    """Fits a token to the page."""
    if token.type == "link_open":
        address = str(token.attrs["href"])
        # A title of the model's could name another place. A path in the repo leads nowhere from here.
        token.attrs = {"title": address}
        if _FOLLOWED.match(address):
            token.attrs |= {"href": address, "rel": "noreferrer"}
    elif token.type in ("heading_open", "heading_close"):
        token.tag = f"h{min(int(token.tag[1]) + 3, 6)}"  # below the page's own
    elif style := token.attrs.pop("style", None):  # a column's alignment; the page's policy allows no inline style
        token.attrs["class"] = str(style).removeprefix("text-align:")
