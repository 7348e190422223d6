"""What the model is told of the repo's instructions, and when."""

import itertools
import shutil
from pathlib import Path

from tests.support.model_server import OVERFLOW, bash, call, say

EXAMPLE = Path(__file__).parents[4] / "examples" / "skills"


def test_the_prompt_holds_instructions_and_the_facts_come_once(core):
    core.commit({"CLAUDE.md": "not-this", "docs/agents.md": b"\xef\xbb\xbfUse {{ tabs }}\r\n"})
    (core.repo / "AGENTS.md").symlink_to("docs/agents.md")
    (core.folder / "extra.md").write_text("Only use {{ tools }}.")
    run = core.run(bash("true"), instructions=[core.folder / "extra.md"], deny=["glob"]).expect("completed")
    system, facts, task, *rest = run.server.requests[-1].messages
    assert "Use {{ tabs }}\n" in system["content"] and "not-this" not in system["content"]
    assert "Only use bash, " in system["content"] and "glob" not in system["content"]
    assert facts["role"] == "user" and "branch: main" in facts["content"] and "Mode: auto" in facts["content"]
    assert task["content"] == "Do the task." and [message["role"] for message in rest] == ["assistant", "tool"]
    hidden = core.run(deny=["read(docs/)", "read(CLAUDE.md)"]).expect("completed")
    assert "tabs" not in hidden.server.requests[0].text


def test_a_folders_instructions_come_once_when_the_agent_first_works_there(core):
    shutil.copytree(EXAMPLE, core.repo, dirs_exist_ok=True)
    core.write({"web/deep/CLAUDE.md": "web-rule", "db/AGENTS.md": "db-rule"})
    read = call("read", path="api/greet.py")
    unnamed = bash("touch d${UNSET}b/x")  # only its effect shows the folder
    script = bash("ls"), read, bash("cd ./web/deep && ls ../../api"), unnamed
    run = core.run(*script, OVERFLOW, say("A summary."), read).expect("completed")
    requests = run.server.requests
    counts = [[seen.text.count(rule) for rule in ("never rename", "web-rule", "db-rule")] for seen in requests[:5]]
    assert counts == [[0, 0, 0], [0, 0, 0], [1, 0, 0], [1, 1, 0], [1, 1, 1]]
    for earlier, later in itertools.pairwise(requests[:5]):
        assert later.messages[: len(earlier.messages)] == earlier.messages
    assert "never rename" in requests[-1].messages[-1]["content"]
    core.replay(run.session, strict=True).expect("completed")
