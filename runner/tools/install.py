"""The tool that adds system packages to a running session."""

import re
from collections.abc import Awaitable, Callable, Sequence

from pydantic import Field, field_validator

from agent_box.runner.tools.definition import Arguments, Context, Outcome, Tool
from agent_box.runner.util.text import name_list, shorten

# To apt, a final hyphen means "remove". A name with a package file's ending would be taken for a path.
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9+._-]{0,100}(?<!-)(?<!\.deb)(?<!\.rpm)(?<!\.apk)")
_RESTARTED = "the sandbox was restarted for that: its files are intact, but jobs, other processes and /tmp are gone"


class InstallArguments(Arguments):
    """The arguments of `install`."""

    packages: list[str] = Field(min_length=1, max_length=50, description="As the image's distribution names them.")

    @field_validator("packages")
    @classmethod
    def _plain_names(cls, names: list[str]) -> list[str]:
        for name in names:
            if not _PLAIN_NAME.fullmatch(name):
                raise ValueError(f"{shorten(name, 60)!r} is not a plain name; give no option, version, path or URL")
        return sorted(set(names))


class Install(Tool[InstallArguments]):
    """Adds packages to the image, and moves the session to a container of the result."""

    name = "install"
    effect = "install"
    arguments = InstallArguments
    needs = ("bash",)
    description = (
        "Add system packages, as apt-get would if you were root. This restarts the sandbox: files and services' data "
        "stay, but jobs and /tmp go. So ask for all that you need at once."
    )

    def __init__(self, add_packages: Callable[[Sequence[str], str], Awaitable[bool]]) -> None:
        """`add_packages` takes the names and the call's id, and says whether any was new."""
        self._add_packages = add_packages

    async def target(self, arguments: InstallArguments, context: Context) -> str:
        return " ".join(arguments.packages)

    async def run(self, arguments: InstallArguments, target: str, context: Context) -> Outcome:
        names = name_list(arguments.packages, 50)
        if not await self._add_packages(arguments.packages, context.call_id):
            return Outcome(f"Already installed: {names}.")
        return Outcome(f"Installed {names}.", (_RESTARTED,))
