import random
from types import SimpleNamespace

import pytest

from agent_box.runner.ui.report.markdown import gist, reply
from agent_box.runner.ui.report.markup import Quoter
from tests.runner.ui.report.sessions import Log
from tests.runner.ui.report.test_report import Page, page

QUOTE = Quoter(SimpleNamespace(has_secrets=False), 32_000)
ELEMENTS = {"div", "p", "br", "pre", "code", "em", "strong", "s", "a", "span", "blockquote", "hr", "ul", "ol", "li"}
ELEMENTS |= {"h4", "h5", "h6", "table", "thead", "tbody", "tr", "th", "td"}


def test_tables_code_lists_and_links_are_rendered():
    text = "# Done\n\n|n|\n|-:|\n|**1**|\n\n- `<a>`\n\n```py\nx < 1\n```\n[docs](https://example.com/?a&b 'elsewhere')"
    shown = reply(text, QUOTE)
    for part in ("<h4>Done</h4>", '<td class="right"><strong>1', "<li><code>&lt;a&gt;</code>", "<pre>x &lt; 1</pre>"):
        assert part in shown
    address = "https://example.com/?a&b"
    assert ("a", {"title": address, "href": address, "rel": "noreferrer"}) in Page(shown.encode()).tags
    assert gist(text, QUOTE) == "Done n 1 <a> x < 1 docs"


def test_nothing_in_a_reply_can_load_or_run():
    targets = ["javascript:x", "JaVa&#9;Script:x", "data:image/png;base64,AA", "//example.com", "#a", 'https://a"b']
    pieces = [form.format(target) for form in ("[a]({})", "![a]({})", "<{}>", "\n\n[r]: {}\n") for target in targets]
    pieces += ["<script>", "<img src=x>", "[r]", "![r]", "&#x202e;", "<http://a/%1b[>", "\n```x onclick=y\n", "\n"]
    pieces += ["*", "`", "\n> ", "\n1. ", "\n# ", "\n\n|a|\n|:-:|\n|", "</div>"]
    for seed in range(300):
        shown = Page(reply("".join(random.Random(seed).choices(pieces, k=8)), QUOTE).encode())
        assert "\x1b" not in shown.source and "\u202e" not in shown.source
        for name, given in shown.tags:
            assert name in ELEMENTS and given.keys() <= {"class", "href", "title", "rel", "start"}, seed
            assert given.get("href", "http://").startswith(("http://", "https://")), seed


@pytest.mark.parametrize(
    "text",
    [
        '{"a": "*b* \\"c\\""}',
        ">" * 50 + " deep",
        "*a " * 3000 + "b* " * 3000,
        "|a" * 3000 + "\n" + "|-" * 3000 + "\nx" * 3000,
        f"[r]: http://{'a' * 10_000}\n\n{'[r] ' * 100}",
    ],
    ids=["json", "quotes", "emphasis", "table", "links"],
)
def test_what_markdown_would_mangle_or_blow_up_is_shown_as_written(text):
    assert Page(reply(text, QUOTE).encode()).text == text


def test_a_key_that_only_rendering_spells_is_withheld(tmp_path):
    log = Log(tmp_path)
    log.turn("Go.")
    log.reply(r"It is sk\_0123456789abcdef.")
    shown = page(log, {"OPENAI_API_KEY": "sk_0123456789abcdef"})
    assert "0123456789abcdef" not in shown.source and "the value of OPENAI_API_KEY" in shown.rows["step-1"]
