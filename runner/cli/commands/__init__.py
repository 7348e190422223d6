"""Declares the commands and their flags. Each imports its work only when it runs, so that `--help` is quick."""

# In the order of the help page.
# isort: off
from agent_box.runner.cli.commands.root import app, narrow_to
from agent_box.runner.cli.commands import work, agents, editors, stored, settings

__all__ = ["agents", "app", "editors", "narrow_to", "settings", "stored", "work"]
