import json

import pytest

from action import issue, run
from agent_box.runner.util.errors import UsageError


@pytest.fixture
def label(step, github):
    step.give(post="pull-request")
    return lambda body: step.on("issues", github.label("writer", body))


@pytest.mark.parametrize(
    "hidden",
    [
        "<!-- unseen\r\n\r\nunseen -->",
        "a <!-- unseen --> b",
        "[//]: # (unseen)",
        "![unseen](https://example.com/unseen.png)",
        '[a](https://example.com/unseen "unseen")',
        '<b title="unseen">a</b>',
        "```text unseen\r\na\r\n```",
        "a\U000e0075 &#xE0075;",
    ],
)
def test_what_the_page_hides_reaches_neither_a_prompt_nor_an_input(step, label, hidden):
    label(body := f"Fix it.\r\n\r\n{hidden}\r\n")
    step.give(inputs=json.dumps({"body": body, "issue": {"body": body}}))
    as_shown = issue.text_filter()
    for text in (as_shown(f"Do this: {body}".strip()), *run.task_inputs(as_shown)):
        assert "Fix it." in text and "unseen" not in text and text.isascii()


def test_code_and_lists_are_kept():
    html = (
        '<ul>\n<li><input type="checkbox" checked=""> Drop <code>&lt;!-- a --&gt;</code> <del>now</del></li>\n</ul>'
        '<div data-snippet-clipboard-copy-content="x"><pre><code>if a:\n    <span>b</span></code></pre></div>'
    )
    assert issue.text_of(html) == "- [x] Drop `<!-- a -->` ~~now~~\n\n```\nif a:\n    b\n```"


def test_an_issue_without_text_still_has_a_title(label):
    label(None)
    assert issue.text_filter()("Title\U000e0075") == "Title"


def test_a_later_text_is_not_put_in(label, github):
    label("Fix it.")
    github.issue["body"] = "Break it."
    with pytest.raises(UsageError, match="was edited"):
        issue.text_filter()
