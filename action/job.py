"""What the Action's steps get from the job, and how they speak to it and to each other."""

import json
import os
from pathlib import Path
from typing import Any

from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import shorten


def given(name: str) -> str:
    """Returns one of the Action's inputs; empty if it was not given."""
    return os.environ.get("ACTION_" + name.upper().replace("-", "_"), "").strip()


def event() -> Any:
    """Returns the payload of the event that started the workflow."""
    return json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())


def own_file(name: str) -> Path:
    """Returns a path in the Action's own folder, which lies outside the checkout."""
    return Path(given("folder"), name)


def artifact_file(name: str) -> Path:
    """Returns the path of a file in the artifact."""
    own_file("artifact").mkdir(exist_ok=True)
    return own_file("artifact") / name


def enter_checkout() -> None:
    """Moves to the checkout. A step starts outside it, so that no file there can stand in for a module."""
    os.chdir(Path(os.environ["GITHUB_WORKSPACE"], given("repo")))


def command_environment() -> dict[str, str]:
    """Returns the variables for `agent-box`: with the Action's config, and without GitHub's token."""
    env = {name: value for name, value in os.environ.items() if name != "ACTION_GITHUB_TOKEN"}
    config = own_file("config.yaml")
    return env | {"AGENT_BOX_CONFIG": str(config)} if config.exists() else env


def load_outcome() -> dict[str, Any]:
    """Returns what the earlier steps have recorded."""
    path = own_file("outcome.json")
    return json.loads(path.read_bytes()) if path.exists() else {}


def save_outcome(fields: dict[str, Any]) -> None:
    """Replaces the record in one step, so that a kill leaves it whole."""
    draft = own_file("outcome.part")
    draft.write_text(json.dumps(fields))
    draft.replace(own_file("outcome.json"))


def annotate(level: str, message: str) -> None:
    """Prints a workflow command that shows a notice, a warning or an error on the run's page."""
    line = on_one_line(shorten(message, 1000)).replace("%", "%25").replace("##[", "## [")
    print(f"::{level} title=agent-box::{line}", flush=True)
