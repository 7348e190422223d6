"""The debug log of a real run."""

import re
from pathlib import Path

from tests.support.model_server import bash, say
from tests.support.project import KEY


def test_it_follows_a_call_through_every_part_and_holds_no_secret_or_content(project):
    project.env["DB_TOKEN"] = "token-4711"
    flags = ["--verbose", *project.policy(sandbox={"pass_env": ["DB_TOKEN"]})]
    run = project.run(bash("echo $DB_TOKEN > own-words"), say("own-words"), prompt="own-words", flags=flags).expect(0)
    sources = set(re.findall(r"agent_box\.(\w+\.\w+)", run.stderr))
    assert {"runner.config", "runner.model", "runner.log", "sandbox.docker", "sandbox.channel"} <= sources
    assert not [text for text in (KEY, "token-4711", "own-words") if text in run.stderr]
    assert run.result["changed_files"] == ["own-words"]


def test_at_a_terminal_it_goes_to_a_file(project):
    run = project.terminal(say("Hello."), flags=["--verbose"]).expect(0)
    path = Path(re.search(r"debug log to (\S+)", run.stderr)[1])
    assert "turn_finished" in path.read_text() and "turn_finished" not in run.stderr
