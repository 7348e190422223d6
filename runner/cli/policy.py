"""The commands `init`, `trust` and `policy`. Each imports its work only when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from agent_box.runner.cli import flags as f

Files = Annotated[
    list[Path] | None,
    typer.Option("--policy", metavar="FILE", help="A policy or preset to use in place of the repo's. Repeatable."),
]
Ref = Annotated[str | None, typer.Option("--policy-ref", metavar="REF", help="Read the repo's policy from a git ref.")]
Mode = Annotated[f.Mode | None, typer.Option(help="Decide as in this mode.")]
Allow = Annotated[list[str] | None, typer.Option(metavar="RULE", help="One more allow rule. Repeatable.")]
Deny = Annotated[list[str] | None, typer.Option(metavar="RULE", help="One more deny rule. Repeatable.")]


def register(app: typer.Typer) -> None:
    app.command()(init)
    app.command()(trust)
    group = typer.Typer(rich_markup_mode=None, no_args_is_help=True, help="Check a policy, or explain a decision.")
    group.command()(check)
    group.command()(explain)
    app.add_typer(group, name="policy")


def init(repo: f.Repo = Path(), image: f.Image = None) -> None:
    """Write .agent-box/policy.yaml, with set-up for the project, and trust it."""
    from agent_box.runner.cli.policy_work import run_init

    run_init(repo, image)


def trust(
    bundle: Annotated[Path | None, typer.Argument(help="A file from `export`, to trust in place of the repo.")] = None,
    repo: f.Repo = Path(),
) -> None:
    """Trust the repo's policy and devcontainer as they now stand, or a bundle's."""
    from agent_box.runner.cli.policy_work import run_trust, run_trust_bundle

    if bundle is None:
        run_trust(repo)
    else:
        run_trust_bundle(bundle, repo)


def check(
    repo: f.Repo = Path(),
    files: Files = None,
    ref: Ref = None,
    mode: Mode = None,
    allow: Allow = None,
    deny: Deny = None,
) -> None:
    """Validate the policy and run its examples."""
    from agent_box.runner.cli.policy_work import inspect, run_check

    raise typer.Exit(run_check(inspect(repo, files, ref, mode, allow, deny)))


def explain(
    call: Annotated[str, typer.Argument(help="Such as 'bash(git push)', 'edit(a.py)', 'net(example.com)' or glob.")],
    repo: f.Repo = Path(),
    files: Files = None,
    ref: Ref = None,
    mode: Mode = None,
    allow: Allow = None,
    deny: Deny = None,
) -> None:
    """Print the decision for a call, and the rule behind it."""
    from agent_box.runner.cli.policy_work import inspect, run_explain

    run_explain(call, inspect(repo, files, ref, mode, allow, deny))
