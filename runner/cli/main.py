"""The commands and their flags. Each imports its work only when it runs, so that `--help` is quick."""

import gc
import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from agent_box import __version__
from agent_box.policies.errors import PolicyError
from agent_box.runner.cli import flags as f
from agent_box.runner.cli.changes import register as register_change_commands
from agent_box.runner.cli.export import register as register_export_command
from agent_box.runner.cli.policy import register as register_policy_commands
from agent_box.runner.cli.report import register as register_report_command
from agent_box.runner.cli.sessions import register as register_session_commands
from agent_box.runner.util.errors import Conflict, UsageError, explain_os_error
from agent_box.sandbox.errors import SandboxError

app = typer.Typer(
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    no_args_is_help=True,
    epilog=f.examples(
        "agent-box demo                         # needs no key",
        "agent-box run                          # a conversation",
        'agent-box run "fix the failing test"   # one task',
        "agent-box undo last                    # take its changes back",
        "agent-box run --help                   # flags and more examples",
    ),
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"agent-box {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Hand a repo to a coding agent without handing over the machine."""
    from agent_box.runner.cli.changes import finish_interrupted_applies

    finish_interrupted_applies()


@app.command(
    epilog=f.examples(
        "agent-box run --mode edit",
        'agent-box run "fix the failing test" --mode auto --check "pytest -q"',
        'agent-box run "add type hints" --changes branch --cost-budget 2',
        "agent-box run - --mode read-only --output json < question.txt",
    )
)
@f.with_run_flags
def run(
    prompt: Annotated[list[str] | None, typer.Argument(help="The task, or - to read it from standard input.")] = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Give the agent a task, or with no prompt, talk to it. Its tools run in a container."""
    from agent_box.runner.cli.running import run_prompt

    raise typer.Exit(run_prompt(" ".join(prompt) if prompt else None, flags))


@app.command(epilog=f.examples("agent-box resume last", 'agent-box resume last "now add a test" --mode auto'))
@f.with_run_flags
def resume(
    session: f.Id,
    prompt: Annotated[list[str] | None, typer.Argument(help="The next message, or - for standard input.")] = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Go on with a session, under its recorded settings unless a flag overrides them."""
    from agent_box.runner.cli.running import run_prompt

    raise typer.Exit(run_prompt(" ".join(prompt) if prompt else None, flags, session))


@app.command(
    epilog=f.examples("agent-box replay last --strict", "agent-box replay last --policy new.yaml --live-from 4")
)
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
        int | None, typer.Option(min=1, metavar="STEP", help="Let the model answer from here.")
    ] = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Run a session's recorded replies against real tools, and name the first difference."""
    from agent_box.runner.cli.running import run_replay

    raise typer.Exit(run_replay(recording, flags, strict, live_from))


@app.command(epilog=f.examples('agent-box task fix.yaml --input issue="login fails" --mode auto'))
@f.with_run_flags
def task(
    file: Annotated[Path, typer.Argument(help="A task file.")],
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="NAME=VALUE", help="Repeatable.")] = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Run a task file: commands that cost no tokens, and the agent where they can't do it."""
    from agent_box.runner.cli.running import run_task

    raise typer.Exit(run_task(file, inputs or (), flags))


@app.command(epilog=f.examples("agent-box batch entries.jsonl --jobs 8 --mode auto --cost-budget 20"))
@f.with_run_flags
def batch(
    file: Annotated[Path, typer.Argument(help='JSON Lines: {"id": "a", "repo": "path", "prompt": "..."}')],
    jobs: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Sessions at a time.")] = 4,
    restart: Annotated[bool, typer.Option("--restart", help="Forget what earlier runs of it did.")] = False,
    *,
    flags: f.RunFlags,
) -> None:
    """Run many sessions, within one budget. Run again, it goes on where it stopped."""
    from agent_box.runner.cli.batch import run_batch

    raise typer.Exit(run_batch(file, jobs, restart, flags))


@app.command()
def demo(image: f.Image = None, output: f.Output = f.Format.TEXT) -> None:
    """Watch a scripted model fix a small repo. Needs no key."""
    from agent_box.runner.cli.demo import run_demo

    raise typer.Exit(run_demo(image, output))


@app.command()
def doctor(
    image: f.Image = None, engine: f.Engine = None, model: f.ModelName = None, base_url: f.BaseUrl = None
) -> None:
    """Check git, the engine, the sandbox and the model's settings."""
    from agent_box.runner.cli.doctor import run_doctor

    raise typer.Exit(run_doctor(image, model, base_url, engine.value if engine else None))


register_session_commands(app)
register_change_commands(app)
register_export_command(app)
register_report_command(app)
register_policy_commands(app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    gc.set_threshold(50_000)  # imports and trees are many small objects that stay
    sys.setswitchinterval(0.001)  # or each of the engine's calls, in their threads, waits behind our imports
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]  # its own command line, which imports rich
    try:
        app(prog_name="agent-box")
    except (UsageError, PolicyError) as error:
        _fail(str(error), 2)
    except Conflict as error:
        _fail(str(error), 8)
    except SandboxError as error:
        _fail(str(error), 7)
    except OSError as error:
        _fail(explain_os_error(error), 2)
    finally:
        gc.freeze()  # spares the last collection at exit


def _fail(message: str, code: int) -> None:
    from agent_box.runner.util.safe_text import emit

    emit(f"agent-box: {message}", sys.stderr)
    sys.exit(code)
