import random
import re

import pytest
from markdown_it import MarkdownIt

from action import markdown

GITHUB = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [
    *("@all", "@", "all", "#1", "#", "GH-1", "https://example.com", "www.example.com", "&#64;all", "&commat;all"),
    *("![a](b)", "[a]", "[a]: b", "(b)", "!", "<img src=x>", "<!--", "<a@example.com>", "<", "$", "|", "-|-", "\\"),
    *(
        "`",
        "``",
        "```",
        "~~~",
        "```mermaid",
        "```suggestion",
        "`" * 300,
        "*",
        "**",
        "_",
        "- ",
        "+",
        "1. ",
        "# ",
        "> ",
        "=",
    ),
    *("\n", "\n", "\n\n", "\r", " ", "  ", "    ", "\t", "\u00a0", "\x1b[0m", "\u202e", "\0"),
]


def test_what_helps_a_reader_is_kept():
    text = "It *can* be **0**, in `f(a[0])`:\n\n1. One\n2. Two\n\n   ```text\n   @cache\n   ```\n\n- a\n\n  - b"
    assert markdown.prose(text, 1000) == text
    assert markdown.prose("## Why\nList<T> a_b\nasks @you", 1000) == "**Why**\n\nList\\<T\\> a\\_b asks @&#8203;you"


def test_a_table_keeps_its_rows_and_a_deep_list_its_words():
    table = "| a | @b |\n|---|---|\n| 1 | 2 | 3 |"
    assert markdown.prose(f"See:\n{table}\n\nSo.", 1000) == f"See:\n\n```text\n{table}\n```\n\nSo."
    assert "item 13" in markdown.prose("".join(f"{'  ' * depth}- item {depth}\n" for depth in range(14)), 1000)


@pytest.mark.parametrize("seed", range(3))
def test_no_text_mentions_links_loads_or_reaches_past_its_end(seed):
    chance = random.Random(seed)
    for _ in range(400):
        text = "".join(chance.choices(PIECES, k=chance.randint(1, 16)))
        posted = f"At {markdown.code(text)}\n\n{markdown.prose(text, 2000)}\n\n{markdown.code_block(text)}\n\n<hr>"
        *blocks, end = GITHUB.parse(posted)
        assert (end.type, end.content) == ("html_block", "<hr>"), text
        for token in (each for block in blocks for each in (block, *(block.children or ()))):
            assert not re.match("html|image|link|table", token.type), text
            assert token.type != "fence" or token.info == "text", text
            assert token.type != "text" or not re.search(r"@\w|#\d|GH-\d|://|www\.", token.content), text


@pytest.mark.parametrize("hidden", ["\u202e", "\u200b", "\U000e0041"])
def test_a_suggestion_with_hidden_characters_cannot_be_committed_with_a_click(hidden):
    assert markdown.suggestion(f"a{hidden}b") == "```text\nab\n```"
