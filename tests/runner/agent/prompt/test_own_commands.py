import pytest

from agent_box import UsageError
from agent_box.runner.agent.prompt.own_commands import find_commands
from agent_box.runner.workspace.source import Source


def commands(core, files):
    core.write(files)
    return find_commands(Source.locate(core.repo), lambda path: path.startswith("secrets/"))


def test_arguments_are_filled_in_once_or_added(core):
    found = commands(
        core,
        {
            ".claude/commands/Fix.md": b"\xef\xbb\xbf---\r\ndescription: Fixes\r\n---\r\nFix $1 ($ARGUMENTS)$3.\r\n",
            ".claude/commands/web/lint.md": "# Lint\n",
            ".agents/skills/release/SKILL.md": "---\ndescription: Cuts one\n---\nRun cut $1.\n",
        },
    )
    assert (found["fix"].summary, found["fix"].message('"a b" $1')) == ("Fixes", 'Fix a b ("a b" $1).')
    assert found["web:lint"].message("it's slow") == found["lint"].message("it's slow") == "# Lint\n\nit's slow"
    assert found["release"].message("2.0").endswith("release/SKILL.md:\n\nRun cut $1.\n\n2.0")


@pytest.mark.parametrize("target", ["../../secrets/key", "../../.env", "../../../outside"])
def test_a_link_brings_nothing_that_the_sandbox_would_not_get(core, target):
    core.write({"secrets/key": "plum", ".env": "plum", "../outside": "plum", ".agents/commands/other.md": "x"})
    (core.repo / ".agents/commands/leak.md").symlink_to(target)
    with pytest.raises(UsageError, match=r"leak\.md"):
        commands(core, {})["leak"].message("")
