"""Skills, and instructions from a file."""

import shutil
from pathlib import Path

from tests.support.model_server import call

EXAMPLE = Path(__file__).parents[2] / "examples" / "skills"


def test_skills_are_listed_and_read_on_demand(project):
    shutil.copytree(EXAMPLE, project.repo, dirs_exist_ok=True)
    project.write(
        {
            ".agents/skills/colon/SKILL.md": b"\xef\xbb\xbf---\r\nName: colon\r\ndescription: Use when: odd\r\n---",
            "other/folded/SKILL.md": "---\ndescription: >\n  two\n  lines ```\n---\n",
            ".agents/skills/bare/SKILL.md": "No front matter.",
            ".agents/skills/hidden/SKILL.md": "---\ndescription: secret\n---\n",
        }
    )
    (project.repo / ".agents/skills/linked").symlink_to("../../other/folded")
    read = call("read", path=".agents/skills/changelog/SKILL.md")
    (project.folder / "extra.md").write_text("extra-rule")
    run = project.run(read, flags=["--deny", "read(hidden/)", "--instructions", project.folder / "extra.md"]).expect(0)
    prompt = run.server.requests[0].text
    assert "extra-rule" in prompt
    assert "changelog (.agents/skills/changelog/SKILL.md): How to record" in prompt and "CHANGES.md" not in prompt
    assert "colon/SKILL.md): Use when: odd\n" in prompt and "linked/SKILL.md): two lines ```\n````" in prompt
    assert "secret" not in prompt and "bare/SKILL.md" in run.stderr and "CHANGES.md" in run.server.results[0]
