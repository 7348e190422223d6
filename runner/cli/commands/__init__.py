"""Declares the commands and their flags. Each imports its work only when it runs, so that `--help` is quick."""

# In the order of the help page.
# isort: off
from agent_box.runner.cli.commands.root import app
from agent_box.runner.cli.commands import work, agents, editors, stored, settings

__all__ = ["agents", "app", "editors", "settings", "stored", "work"]
