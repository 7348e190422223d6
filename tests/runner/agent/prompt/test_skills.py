import pytest

from agent_box.runner.agent.prompt.front_matter import front_matter
from tests.runner.agent.prompt.helpers import skill, system_prompt


def test_a_value_that_yaml_refuses_does_not_spoil_the_others():
    text = '---\nname: "a"\ndescription: |\n  first\n\n  second\nnote: when: odd\nhint: [a] [b]\n---\n'
    assert front_matter(text) == {"name": "a", "description": "first second", "note": "when: odd", "hint": "[a] [b]"}


@pytest.mark.parametrize(
    ("lines", "description"),
    [
        ("description: Use when: odd", "Use when: odd"),
        ("description:tight", "tight"),
        ('"Description" :\tspaced  ', "spaced"),
        ("description: one\n  two: three\n\n\tfour\nname: a", "one two: three four"),
        ("description:\n  'on the\n  next line'", "on the next line"),
        ("description: wrapped\nwith no indent\nname: a", "wrapped with no indent"),
        ("  name: a\n  description: all\n    indented\n  other: b", "all indented"),
        ("# about: this\ndescription: C# and issue #12 # why\n# more: here", "C# and issue #12"),
        ("description: >-  # folded\n  a # b\n  name: c\n# gone", "a # b name: c"),
        ("description: |2+\n  'kept'", "'kept'"),
        ("description: |", ""),
        ("description: > on its line", "on its line"),
        ("name: a\rdescription: old\r  Mac\r", "old Mac"),
        ("description: >5 files", ">5 files"),
        ("description: 'it''s # here' # 'not' this", "it's # here"),
        (r'description: "a \"b\"\n\\ \u00e9\x21 \ud83d\ude00"', 'a "b" \\ é! 😀'),
        (r'description: "C:\dir \ud83d \UFFFFFFFF"', "C:\\dir \ufffd \\UFFFFFFFF"),
        ('description: "jo\\\n  ined"', "joined"),
        ('description: "Say "hi" now"', 'Say "hi" now'),
        ('description: "Quoted" at first', '"Quoted" at first'),
        ("description: 1.10", "1.10"),
        ("description: top\ntags:\n- a\nmetadata:\n  description: inner", "top"),
        ("metadata:\n  description: inner", None),
    ],
)
def test_ways_to_write_a_description(lines, description):
    assert front_matter(f"---\n{lines}\n---\ndescription: body\n---\n").get("description") == description


@pytest.mark.parametrize("text", ["", "description: a", "---\ndescription: a\n", "Title\n---\ndescription: a\n---"])
def test_front_matter_is_at_the_top_and_closed(text):
    assert front_matter(text) == {}


def test_each_skill_is_listed_or_named(core):
    folder = ".agents/skills"
    good = b"\xef\xbb\xbf---\r\nName: Ship\r\ndescription: Use when: odd\r\n...\r\n"
    files = {
        "README.md": b"Not a skill.",
        "bare/SKILL.md": b"No front matter.",
        "good/skill.md": good,
        "line\nbreak/SKILL.md": good,
        "misnamed/SKILLS.md": good,
        "wide/SKILL.md": good.decode().encode("utf-16"),
    }
    core.commit({f"{folder}/{path}": data for path, data in files.items()})
    (core.repo / folder / "dangling").symlink_to("/elsewhere")
    run = core.run()
    listing = system_prompt(run)
    assert f"\nShip ({folder}/good/skill.md): Use when: odd\n" in listing and listing.count(folder) == 1
    assert all(f"{name}/SKILL.md" in run.notices for name in ("bare", "dangling", "break", "misnamed"))
    assert "wide/SKILL.md was not read, since it is not UTF-8" in run.notices


def test_a_skill_in_both_folders_is_listed_once(core):
    core.commit({".agents/skills/a/SKILL.md": skill("Ours"), ".claude/skills/a/SKILL.md": skill("Twin")})
    core.commit({".claude/skills/b/SKILL.md": skill("Theirs")})
    prompt = system_prompt(core.run())
    assert "Ours" in prompt and "b (.claude/skills/b/SKILL.md): Theirs" in prompt and "Twin" not in prompt
