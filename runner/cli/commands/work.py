"""The commands that put an agent to work, or check that one can."""

from pathlib import Path
from typing import Annotated

import typer

from agent_box.runner.cli import flags as f
from agent_box.runner.cli.commands.root import command


@command(
    "agent-box run --mode edit",
    'agent-box run "fix the failing test" --mode auto --check "pytest -q"',
    'agent-box run "fix the failing test" --mode auto --check "pytest -q" --best-of 3',
    'agent-box run "add type hints" --changes branch --cost-budget 2',
    "agent-box run - --mode read-only --output json < question.txt",
)
@f.with_run_flags
def run(
    prompt: Annotated[list[str] | None, typer.Argument(help="The task, or `-` to read it from standard input.")] = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Give the agent a task, or with no prompt, talk to it. Its tools run in a container."""
    from agent_box.runner.cli.running import run_prompt

    raise typer.Exit(run_prompt(" ".join(prompt) if prompt else None, flags))


@command("agent-box resume last", 'agent-box resume last "now add a test" --mode auto')
@f.with_run_flags
def resume(
    session: Annotated[
        str | None,
        typer.Argument(
            metavar="[ID]",
            help="A session's id, a prefix of one, or `last`. At a terminal, leave it out to pick one.",
            autocompletion=f.complete_session,
        ),
    ] = None,
    prompt: Annotated[list[str] | None, typer.Argument(help="The next message, or `-` for standard input.")] = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Go on with a session, under its recorded settings unless a flag overrides them."""
    from agent_box.runner.cli.running import choose_session, run_prompt

    if session := session or choose_session(flags):
        raise typer.Exit(run_prompt(" ".join(prompt) if prompt else None, flags, session))


@command('agent-box fork last "try it without the cache"', 'agent-box fork last --at 4 "use a regular expression"')
@f.with_run_flags
def fork(
    session: f.Id,
    prompt: Annotated[list[str] | None, typer.Argument(help="The next message, or `-` for standard input.")] = None,
    at: Annotated[
        int | None, typer.Option(metavar="STEP", help="Start from the end of this step, as `show` numbers them.")
    ] = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Start a new session with another's history and files. Its changes are kept, not applied."""
    from agent_box.runner.cli.running import run_fork

    raise typer.Exit(run_fork(session, at, " ".join(prompt) if prompt else None, flags))


@command("agent-box replay last --strict", "agent-box replay last --policy new.yaml --live-from 4")
@f.with_run_flags
def replay(
    recording: Annotated[
        str,
        typer.Argument(
            metavar="ID|BUNDLE", help="A session, or a file from `export`.", autocompletion=f.complete_session
        ),
    ],
    strict: Annotated[bool, typer.Option("--strict", help="Diverge on any difference in output too.")] = False,
    live_from: Annotated[
        int | None, typer.Option(min=1, metavar="STEP", help="Let the model answer from this step on.")
    ] = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Run a session's recorded replies against real tools, and name the first difference."""
    from agent_box.runner.cli.running import run_replay

    raise typer.Exit(run_replay(recording, flags, strict, live_from))


@command('agent-box task fix.yaml --input issue="login fails" --mode auto')
@f.with_run_flags
def task(
    file: Annotated[Path, typer.Argument(help="A task file.")],
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", metavar="NAME=VALUE", help="A value for one of its inputs. Repeatable."),
    ] = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Run a task file: commands that cost no tokens, and the agent where they can't do it."""
    from agent_box.runner.cli.running import run_task

    raise typer.Exit(run_task(file, inputs or (), flags))


@command("agent-box batch entries.jsonl --jobs 8 --mode auto --cost-budget 20")
@f.with_run_flags
def batch(
    file: Annotated[Path, typer.Argument(help='Lines such as `{"id": "a", "repo": "path", "prompt": "..."}`.')],
    jobs: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many sessions run at a time.")] = 4,
    restart: Annotated[bool, typer.Option("--restart", help="Forget what earlier runs of it did.")] = False,
    *,
    flags: f.RunFlags,
) -> None:
    """Run many sessions, within one budget. Run again, it goes on where it stopped."""
    from agent_box.runner.cli.batch import run_batch

    raise typer.Exit(run_batch(file, jobs, restart, flags))


@command()
def demo(image: f.Image = None, output: f.Output = f.Format.TEXT) -> None:
    """Watch a scripted model fix a small repo. Needs no key."""
    from agent_box.runner.cli.demo import run_demo

    raise typer.Exit(run_demo(image, output))


@command()
def doctor(
    image: f.Image = None,
    engine: f.Engine = None,
    model: f.ModelName = None,
    base_url: f.BaseUrl = None,
    live: Annotated[bool, typer.Option("--live", help="Also have the model make one small tool call.")] = False,
) -> None:
    """Check git, the engine, the sandbox and the model's settings."""
    from agent_box.runner.cli.doctor import run_doctor

    raise typer.Exit(run_doctor(image, model, base_url, engine.value if engine else None, live=live))
