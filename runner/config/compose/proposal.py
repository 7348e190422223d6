"""The services that `init` proposes."""

import os

from agent_box.policies.errors import PolicyError
from agent_box.runner.config.compose.files import NAMES, read_compose
from agent_box.runner.config.compose.services import Translation, default_services, override_notes, translate
from agent_box.runner.config.files import RepoFiles


def propose_services(files: RepoFiles) -> tuple[str | None, Translation]:
    """Returns the repo's Compose file, if it has services to start, and its translation."""
    name = next((each for each in NAMES if os.path.lexists(files.folder / each)), None)
    if not name:
        return None, Translation()
    try:
        compose = read_compose([files.folder / name], files, "The Compose file")
        found = translate(compose, default_services(compose))
    except PolicyError as error:
        return None, Translation(notes=[f"No services are proposed. {error}"])
    found.notes += override_notes(files.folder / name, files)
    return name if found.services else None, found
