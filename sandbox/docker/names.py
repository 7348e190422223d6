"""The names and labels of one state folder's volumes and containers."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from agent_box.sandbox.engine import BASE_LABEL, HOME, HOME_LABEL, OUTPUTS, SESSION_LABEL, WORKSPACE

VOLUMES = {WORKSPACE: "workspace", OUTPUTS: "outputs", HOME: "home"}  # the last part of each one's name


@dataclass(frozen=True)
class Names:
    """Names things so that two state folders on one engine never meet."""

    home: Path

    @property
    def own(self) -> str:
        """The filter for all that carries this state folder's label."""
        return f"{HOME_LABEL}={self.home}"

    def labels(self, session: str) -> dict[str, str]:
        """Returns the labels of a session's containers and volumes."""
        return {SESSION_LABEL: session, HOME_LABEL: str(self.home)}

    def filters(self, session: str) -> dict[str, list[str]]:
        """Returns the filters for a session's containers."""
        return {"label": [f"{key}={value}" for key, value in self.labels(session).items()]}

    def base_labels(self, base: str) -> dict[str, str]:
        """Returns the labels of a base's volumes, and of the container that fills them."""
        return {BASE_LABEL: base, HOME_LABEL: str(self.home)}

    def volume(self, owner: str, part: str) -> str:
        """Returns the name of a session's or a base's volume."""
        return f"agent-box-{owner}-{hashlib.sha256(bytes(self.home)).hexdigest()[:8]}-{part}"
