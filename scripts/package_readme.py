"""A build hook that gives the package the README without its relative links, which lead nowhere on a package's page.

The manual is installed beside the code, so each link becomes the page's path there.
"""

import re
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

_RELATIVE_LINK = re.compile(r"\[([^\]]+)\]\((?!https?:)([^)#]+)[^)]*\)")
_WHERE = "\nThe pages named above are installed with the package, in its `agent_box` folder.\n"


class PackageReadme(MetadataHookInterface):
    """Sets the package's `readme`."""

    def update(self, metadata: dict[str, Any]) -> None:
        text = _RELATIVE_LINK.sub(r"\1 (`\2`)", Path(self.root, "README.md").read_text(encoding="utf-8"))
        metadata["readme"] = {"content-type": "text/markdown", "text": text + _WHERE}
