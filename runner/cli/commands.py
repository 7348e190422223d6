"""Declares the commands and their flags. Each imports its work only when it runs, so that `--help` is quick."""

import os
import sys
from collections.abc import Callable
from pathlib import Path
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
    return lambda function: group.command(name, epilog=epilog)(f.with_verbose(function))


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


@command(
    "agent-box run --mode edit",
    'agent-box run "fix the failing test" --mode auto --check "pytest -q"',
    'agent-box run "fix the failing test" --mode auto --check "pytest -q" --best-of 3',
    'agent-box run "add type hints" --changes branch --cost-budget 2',
    "agent-box run - --mode read-only --output json < question.txt",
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
    prompt: Annotated[list[str] | None, typer.Argument(help="The next message, or - for standard input.")] = None,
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
    prompt: Annotated[list[str] | None, typer.Argument(help="The next message, or - for standard input.")] = None,
    at: Annotated[
        int | None, typer.Option(metavar="STEP", help="Start from the end of this step, as `show` numbers them.")
    ] = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Start a new session with another's history and files. It keeps its changes."""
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
        int | None, typer.Option(min=1, metavar="STEP", help="Let the model answer from here.")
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
    inputs: Annotated[list[str] | None, typer.Option("--input", metavar="NAME=VALUE", help="Repeatable.")] = None,
    *,
    flags: f.RunFlags,
) -> None:
    """Run a task file: commands that cost no tokens, and the agent where they can't do it."""
    from agent_box.runner.cli.running import run_task

    raise typer.Exit(run_task(file, inputs or (), flags))


@command("agent-box batch entries.jsonl --jobs 8 --mode auto --cost-budget 20")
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


@command()
def sessions(
    repo: Annotated[Path | None, typer.Option(metavar="DIR", help="Only those started in or below DIR.")] = None,
    output: Annotated[f.Format, typer.Option(help="text: a table. json: an array.")] = f.Format.TEXT,
) -> None:
    """List the sessions, the most recently used first."""
    from agent_box.runner.cli.sessions import list_sessions

    list_sessions(repo, output)


@command()
def show(
    session: f.Id,
    full: Annotated[bool, typer.Option("--full", help="Whole calls and results, reasoning, every decision.")] = False,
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
) -> None:
    """Merge a session's kept changes into the working tree."""
    from agent_box.runner.cli.changes import run_apply

    run_apply(session, repo, paths or (), branch)


@command()
def undo(
    session: f.Id,
    to: Annotated[int | None, typer.Option(min=0, metavar="STEP", help="Default: to before the last turn.")] = None,
    repo: f.AnyRepo = None,
) -> None:
    """Take the conversation, the workspace and the working tree back to the end of a step."""
    from agent_box.runner.cli.changes import run_undo

    run_undo(session, to, repo)


@command("agent-box shell last", "agent-box shell last -- pytest -q")
def shell(
    session: f.Id,
    words: Annotated[list[str] | None, typer.Argument(metavar="[-- COMMAND...]", help="Default: bash.")] = None,
    publish: f.Publish = None,
) -> None:
    """Open a shell, or run one command, in a session's sandbox, while it runs or afterwards."""
    from agent_box.runner.cli.visit import run_shell

    raise typer.Exit(run_shell(session, words or (), publish or ()))


@command("agent-box cp last:dist ./dist", "agent-box cp last:/outputs/job1.txt server.log")
def cp(
    source: Annotated[str, typer.Argument(metavar="ID:PATH", help="A relative PATH starts at /workspace.")],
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


@command()
def init(repo: f.Repo = Path(), image: f.Image = None, engine: f.Engine = None) -> None:
    """Write .agent-box/policy.yaml, with set-up for the project, and trust it."""
    from agent_box.runner.cli.policy import run_init

    run_init(repo, image, engine)


@command()
def trust(
    bundle: Annotated[Path | None, typer.Argument(help="A file from `export`, to trust in place of the repo.")] = None,
    repo: f.Repo = Path(),
) -> None:
    """Trust the repo's policy and devcontainer as they now stand, or a bundle's."""
    from agent_box.runner.cli.policy import run_trust, run_trust_bundle

    if bundle is None:
        run_trust(repo)
    else:
        run_trust_bundle(bundle, repo)


@command(group=policy_app)
def check(
    repo: f.Repo = Path(),
    files: f.PolicyFiles = None,
    ref: f.PolicyRef = None,
    mode: f.DecidingMode = None,
    allow: f.Allow = None,
    deny: f.Deny = None,
) -> None:
    """Validate the policy and run its examples."""
    from agent_box.runner.cli.policy import inspect, run_check

    raise typer.Exit(run_check(inspect(repo, files, ref, mode, allow, deny)))


@command(group=policy_app, name="show")
def show_policy(
    repo: f.Repo = Path(),
    files: f.PolicyFiles = None,
    ref: f.PolicyRef = None,
    mode: f.DecidingMode = None,
    allow: f.Allow = None,
    deny: f.Deny = None,
) -> None:
    """Print the merged policy, each value with its source."""
    from agent_box.runner.cli.config import run_show
    from agent_box.runner.cli.policy import inspect

    run_show(inspect(repo, files, ref, mode, allow, deny))


@command(group=policy_app)
def explain(
    call: Annotated[str, typer.Argument(help="Such as 'bash(git push)', 'edit(a.py)', 'net(example.com)' or glob.")],
    repo: f.Repo = Path(),
    files: f.PolicyFiles = None,
    ref: f.PolicyRef = None,
    mode: f.DecidingMode = None,
    allow: f.Allow = None,
    deny: f.Deny = None,
) -> None:
    """Print the decision for a call, and the rule behind it."""
    from agent_box.runner.cli.policy import inspect, run_explain

    run_explain(call, inspect(repo, files, ref, mode, allow, deny))


Key = Annotated[str, typer.Argument(help="Such as model or sandbox.memory.")]


@command(group=config_app, name="get")
def get_config(key: Key) -> None:
    """Print a key's value. Exits 1 if it is not set."""
    from agent_box.runner.cli.config import run_get

    raise typer.Exit(run_get(key))


@command("agent-box config set model anthropic/claude-sonnet-4-5", group=config_app, name="set")
def set_config(key: Key, value: Annotated[str, typer.Argument(help="Text, a number, or a list in brackets.")]) -> None:
    """Set a key. The rest of the file stays as you wrote it."""
    from agent_box.runner.cli.config import run_set

    run_set(key, value)


@command(group=config_app)
def path() -> None:
    """Print where the file is, whether or not it exists."""
    from agent_box.runner.config.user import config_path

    print(config_path())
