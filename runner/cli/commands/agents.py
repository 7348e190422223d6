"""The commands that put the sandbox under another agent."""

from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from agent_box.runner.cli import flags as f
from agent_box.runner.cli.commands.root import command

# Those of `run` that have nothing to do with a model or a prompt.
_with_flags = partial(
    f.with_run_flags,
    names=(
        *("repo", "mode", "approve", "policy", "policy_ref", "allow", "deny", "fail_on_denial"),
        *("image", "engine", "setup", "rebuild", "publish", "base", "branch", "message"),
        *("max_steps", "time_budget", "instructions"),
    ),
)
_Changes = Annotated[
    f.Changes | None, typer.Option(help="Where changes go. Default: `live`, to the working tree after each call.")
]
_Resume = Annotated[
    str | None,
    typer.Option(metavar="ID", help="Go on with this session's sandbox and log.", autocompletion=f.complete_session),
]


class Agent(StrEnum):
    """The agents that `launch` can confine."""

    CLAUDE = "claude"
    CODEX = "codex"


@command("agent-box mcp --repo ~/code/app --mode auto", "agent-box mcp --changes keep --deny 'edit(docs/**)'")
@_with_flags
def mcp(changes: _Changes = None, resume: _Resume = None, *, flags: f.RunFlags) -> None:
    """Serve a session's tools to an MCP client, on standard input and output. Needs no model."""
    _require_sdk("mcp")
    from agent_box.runner.cli.serving import run_mcp

    raise typer.Exit(run_mcp(flags._replace(changes=changes), resume))


@command(
    "agent-box launch claude",
    'agent-box launch claude --mode auto -- -p "fix the failing test"',
    'agent-box launch codex --mode auto -- exec "fix the failing test"',
)
@_with_flags
def launch(
    agent: Annotated[Agent, typer.Argument(help="The program, as you have installed it.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="-- ARGS", help="Arguments for that program.")
    ] = None,
    changes: _Changes = None,
    resume: _Resume = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Start your own Claude Code or Codex, with the sandbox's tools in place of its own."""
    _require_sdk("launch")
    from agent_box.runner.cli.serving import run_launch

    raise typer.Exit(run_launch(agent.value, arguments or [], flags._replace(changes=changes), resume))


def _require_sdk(name: str) -> None:
    from agent_box.runner.util.extras import require_extra

    require_extra("mcp", f"`agent-box {name}`")
