"""The commands for stored sessions."""

from pathlib import Path
from typing import Annotated

import typer

from agent_box.runner.cli import flags as f
from agent_box.runner.cli.commands.root import command


@command()
def sessions(
    repo: Annotated[Path | None, typer.Option(metavar="DIR", help="Only those started in or below DIR.")] = None,
    output: Annotated[f.Format, typer.Option(help="`text` is a table, `json` an array.")] = f.Format.TEXT,
) -> None:
    """List the sessions, the most recently used first."""
    from agent_box.runner.cli.sessions import list_sessions

    list_sessions(repo, output)


@command()
def show(
    session: f.Id,
    full: Annotated[
        bool, typer.Option("--full", help="Show whole calls and results, reasoning and every decision.")
    ] = False,
) -> None:
    """Print a session's transcript, with the step numbers that undo and replay take."""
    from agent_box.runner.cli.sessions import show_session

    show_session(session, full=full)


@command()
def rm(
    sessions: Annotated[list[str], typer.Argument(metavar="ID...", help="Ids, unique prefixes, or `last`.")],
) -> None:
    """Remove sessions, with their containers and volumes."""
    from agent_box.runner.cli import removal

    removal.remove(sessions)


@command()
def prune(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Time since last use, such as 12h or 2w.")] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go, with sizes.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Also drop changes that were never applied.")] = False,
) -> None:
    """Remove old sessions, and volumes that are unused for 7 days or belong to no session."""
    from agent_box.runner.cli import removal

    removal.prune(older_than, dry_run=dry_run, yes=yes)


@command()
def diff(
    session: f.Id,
    pending: Annotated[bool, typer.Option("--pending", help="Only what has not been applied.")] = False,
) -> None:
    """Print the agent's changes as a patch that `git apply` takes."""
    from agent_box.runner.cli.changes import run_diff

    run_diff(session, pending=pending)


@command("agent-box apply last", "agent-box apply last src README.md", "agent-box apply last --branch fix")
def apply(
    session: f.Id,
    paths: Annotated[list[str] | None, typer.Argument(metavar="[PATH...]", help="Only these files or folders.")] = None,
    repo: f.AnyRepo = None,
    branch: Annotated[
        str | None, typer.Option(metavar="NAME", help="Put the agent's commits on this branch instead.")
    ] = None,
    message: f.Message = None,
) -> None:
    """Merge a session's kept changes into the working tree."""
    from agent_box.runner.cli.changes import run_apply

    run_apply(session, repo, paths or (), branch, message)


@command()
def undo(
    session: f.Id,
    to: Annotated[
        int | None,
        typer.Option(min=0, metavar="STEP", help="The step to go back to. Default: to before the last turn."),
    ] = None,
    repo: f.AnyRepo = None,
) -> None:
    """Take the conversation, the workspace and the working tree back to the end of a step."""
    from agent_box.runner.cli.changes import run_undo

    run_undo(session, to, repo)


@command("agent-box shell last", "agent-box shell last -- pytest -q")
def shell(
    session: f.Id,
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="The command to run. Default: bash.")
    ] = None,
    publish: f.Publish = None,
) -> None:
    """Open a shell, or run one command, in a session's sandbox, while it runs or afterwards."""
    from agent_box.runner.cli.visit import run_shell

    raise typer.Exit(run_shell(session, words or (), publish or ()))


@command("agent-box cp last:dist ./dist", "agent-box cp last:/outputs/job1.txt server.log")
def cp(
    source: Annotated[str, typer.Argument(metavar="ID:PATH", help="A relative PATH starts at `/workspace`.")],
    destination: Annotated[Path, typer.Argument(metavar="DEST", help="A file or folder that does not exist yet.")],
) -> None:
    """Copy a file or folder out of a session's sandbox, even one that git ignores."""
    from agent_box.runner.cli.visit import run_cp

    raise typer.Exit(run_cp(source, destination))


@command()
def export(
    session: f.Id,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The bundle to write.")],
) -> None:
    """Write a session to one file that replays on another machine."""
    from agent_box.runner.cli.export import run_export

    run_export(session, output)


@command()
def report(
    session: f.Id,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")],
) -> None:
    """Write a session as one HTML page that works offline."""
    from agent_box.runner.cli.report import run_report

    run_report(session, output)
