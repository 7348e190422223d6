"""Warns of the rules that do not do what they seem to in a repo."""

import os
from pathlib import PurePosixPath

from agent_box.policies.lint.warnings import idle_rules
from agent_box.policies.policy import Policy
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.workspace.source import Source


def rule_warnings(policy: Policy, source: Source) -> list[str]:
    """Returns a notice, safe to print, for each such rule."""
    return [on_one_line(f"warning: {each}") for each in idle_rules(policy, PurePosixPath(source.folder), _real_path)]


def _real_path(path: PurePosixPath) -> PurePosixPath | None:
    return PurePosixPath(os.path.realpath(path)) if os.path.exists(path) else None
