import random

import pytest

from agent_box.runner.agent.prompt.sections import Section, assemble
from agent_box.runner.agent.prompt.system import callers_sections, system_prompt
from agent_box.runner.agent.prompt.template import fenced
from agent_box.runner.util.errors import UsageError


def test_sections_come_in_order_and_values_stay_text():
    sections = [Section("b", "{{x}} \\{{ y }}", 2), Section("empty", " ", 0), Section("a", "first", 1)]
    assert assemble(sections, {"x": "{{ x }} \\1"}) == "first\n\n{{ x }} \\1 {{ y }}"


def test_one_section_may_claim_the_whole_prompt_but_not_two():
    sections = [Section("a", "part", 1), Section("one.md", "all", 2, whole=True)]
    assert assemble(sections, {}) == "all"
    with pytest.raises(UsageError, match=r"one\.md and two\.md"):
        assemble([*sections, Section("two.md", "", 3, whole=True)], {})


def test_a_callers_file_is_checked_and_read_as_people_save_it(tmp_path):
    path = tmp_path / "rules.md"
    path.write_bytes(b"\xef\xbb\xbfUse\r\n{{ tools }}\r\n")
    assert system_prompt(callers_sections([], [path]), ["read"], "") == "Use\nread"
    path.write_text("one\n{{ tool }}")
    with pytest.raises(UsageError, match=r"rules\.md:2: 'tool' .* did you mean tools"):
        callers_sections([path], [])
    path.write_text("x", encoding="utf-16")
    with pytest.raises(UsageError, match="UTF-8"):
        callers_sections([path], [])


def test_no_text_closes_its_fence():
    rng = random.Random(1)
    for _ in range(200):
        text = "".join(rng.choices(["`", "```", "\n", "a"], k=rng.randrange(12)))
        fence, *inside, closing = fenced(text).split("\n")
        assert fence == closing and fence not in "\n".join(inside)
