"""The command itself, its groups, and the way to add a subcommand."""

import os
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from agent_box import __version__
from agent_box.runner.cli import flags as f

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    invoke_without_command=True,
    epilog=f.examples(
        "agent-box demo                         # needs no key",
        "agent-box                              # a conversation",
        'agent-box run "fix the failing test"   # one task',
        "agent-box undo last                    # take its changes back",
        "agent-box run --help                   # flags and more examples",
    ),
    context_settings={"help_option_names": ["-h", "--help"]},
)
policy_app = typer.Typer(
    rich_markup_mode=None, no_args_is_help=True, help="Show or check a policy, or explain a decision."
)
app.add_typer(policy_app, name="policy")
config_app = typer.Typer(rich_markup_mode=None, no_args_is_help=True, help="Read or change your own config.")
app.add_typer(config_app, name="config")


def command(
    *examples: str, group: typer.Typer = app, name: str | None = None
) -> Callable[[Callable[..., None]], object]:
    """Returns a decorator that adds a command, with `--verbose` and with examples at the end of its help."""
    epilog = f.examples(*examples) if examples else None
    return lambda function: group.command(name or function.__name__, epilog=epilog)(f.with_verbose(function))


def narrow_to(name: str) -> None:
    """Drops the other commands if `name` is one, since typer would build all their options before it ran any."""
    if named := [each for each in app.registered_commands if each.name == name]:
        app.registered_commands = named
        app.registered_groups = []


def _version(wanted: bool) -> None:
    if wanted:
        print(f"agent-box {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    context: typer.Context,
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
    verbose: f.Verbose = False,
) -> None:
    """Hand a repo to a coding agent without handing over the machine."""
    from agent_box.runner.util.home import Home

    home = Home.find()
    if home.journalled_sessions():  # before every command, so that a working tree is never left half applied
        from agent_box.runner.cli.changes import finish_interrupted_applies

        finish_interrupted_applies(home)
    if context.invoked_subcommand:
        return
    if not (os.isatty(0) and sys.stderr.isatty()):
        typer.echo(context.get_help(), err=True)
        raise typer.Exit(2)
    from agent_box.runner.cli.running import run_prompt

    raise typer.Exit(run_prompt(None, f.RunFlags()))
