"""The command that editors start."""

import typer

from agent_box.runner.cli import flags as f
from agent_box.runner.cli.commands.root import command


@command("agent-box acp", "agent-box acp --mode edit --approve effects --cost-budget 5")
@f.with_run_flags
def acp(*, flags: f.RunFlags) -> None:
    """Be the agent in an editor such as Zed, by the Agent Client Protocol. Changes are live by default."""
    from agent_box.runner.util.extras import require_extra

    require_extra("acp", "`agent-box acp`")
    from agent_box.runner.cli.editors import run_acp

    raise typer.Exit(run_acp(flags))
