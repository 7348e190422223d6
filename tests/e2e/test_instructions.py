"""Skills, and instructions in sub-folders."""

import itertools
import shutil
from pathlib import Path

from tests.e2e.test_long_runs import OVERFLOW
from tests.support.model_server import bash, call, say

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
    run = project.run(read, flags=["--deny", "read(hidden/)"]).expect(0)
    prompt = run.server.requests[0].text
    assert "changelog (.agents/skills/changelog/SKILL.md): How to record" in prompt and "CHANGES.md" not in prompt
    assert "colon/SKILL.md): Use when: odd\n" in prompt and "linked/SKILL.md): two lines ```\n````" in prompt
    assert "secret" not in prompt and "bare/SKILL.md" in run.stderr and "CHANGES.md" in run.server.results[0]


def test_a_folders_instructions_come_once_when_the_agent_first_works_there(project):
    shutil.copytree(EXAMPLE, project.repo, dirs_exist_ok=True)
    project.write({"web/deep/CLAUDE.md": "web-rule", "db/AGENTS.md": "db-rule"})
    read = call("read", path="api/greet.py")
    script = bash("ls"), read, bash("cd ./web/deep && ls ../../api"), bash("touch d$(echo b)/x")
    run = project.run(*script, OVERFLOW, say("A summary."), read).expect(0)
    requests = run.server.requests
    counts = [[seen.text.count(rule) for rule in ("never rename", "web-rule", "db-rule")] for seen in requests[:5]]
    assert counts == [[0, 0, 0], [0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]]
    for earlier, later in itertools.pairwise(requests[:5]):
        assert later.messages[: len(earlier.messages)] == earlier.messages
    assert "never rename" in requests[-1].messages[-1]["content"]
    project.replay(run.session, "--strict").expect(0)
