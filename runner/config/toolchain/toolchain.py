"""What one language needs.

Its commands are fixed text and checked version numbers: a manifest chooses among them, and supplies none.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Toolchain:
    """The image, packages, commands and variables that set one language up."""

    tool: str  # for people, such as `Poetry`
    image: str
    instead: tuple[str, ...]  # Debian's packages that supply it in another image
    setup: list[str]
    env: dict[str, str] = field(default_factory=dict)
    packages: tuple[str, ...] = ()
