"""The manual's table of tools agrees with the tools that the model is offered."""

import re
from pathlib import Path

from agent_box.runner.tools.delegate import Delegate
from agent_box.runner.tools.install import Install
from agent_box.runner.tools.registry import built_in

PAGE = Path(__file__).parents[1] / "docs/reference/tools.md"


def test_the_table_has_exactly_the_built_in_tools_and_their_arguments():
    introduction = PAGE.read_text().partition("\n## ")[0]
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\|", introduction, re.MULTILINE)
    documented = {tool: set(re.findall(r"`(\w+)`", arguments)) for tool, arguments in rows}
    tools = [*built_in(jobs=None), Install, Delegate]  # a session adds the last two where they can work
    assert documented == {tool.name: set(tool.arguments.model_fields) for tool in tools}
