"""The commands for policies, trust and the user's config."""

from pathlib import Path
from typing import Annotated

import typer

from agent_box.runner.cli import flags as f
from agent_box.runner.cli.commands.root import command, config_app, policy_app


@command()
def init(repo: f.Repo = Path(), image: f.Image = None, engine: f.Engine = None) -> None:
    """Write `.agent-box/policy.yaml`, with set-up for the project, and trust it."""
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
    from agent_box.runner.cli.policy import inspect
    from agent_box.runner.cli.policy_show import run_show

    run_show(inspect(repo, files, ref, mode, allow, deny))


@command(group=policy_app)
def explain(
    call: Annotated[
        str, typer.Argument(help="Such as 'bash(git push)', 'edit(a.py)' or 'net(example.com)', or a tool.")
    ],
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


Key = Annotated[str, typer.Argument(help="Such as `model` or `sandbox.memory`.")]


@command(group=config_app, name="get")
def get_config(key: Key) -> None:
    """Print a key of your config. Exits 1 if it is not set."""
    from agent_box.runner.cli.config import run_get

    raise typer.Exit(run_get(key))


@command("agent-box config set model anthropic/claude-sonnet-4-5", group=config_app, name="set")
def set_config(key: Key, value: Annotated[str, typer.Argument(help="Text, a number, or a list in brackets.")]) -> None:
    """Set a key of your config. The rest of the file stays as you wrote it."""
    from agent_box.runner.cli.config import run_set

    run_set(key, value)


@command(group=config_app)
def path() -> None:
    """Print where your config is, whether or not it exists."""
    from agent_box.runner.config.user import config_path

    print(config_path())
