""".NET. Debian has no package of it, so the SDK comes from conda-forge."""

import posixpath
import re
import shlex

from agent_box.runner.config.toolchain.conda_forge import PREFIXES
from agent_box.runner.config.toolchain.folder import Folder, string
from agent_box.runner.config.toolchain.pins import Pin, pinned_number
from agent_box.runner.config.toolchain.toolchain import Forge, Language, Program, Toolchain

_SOLUTIONS = ("*.sln", "*.slnx")
_PROJECTS = ("*.csproj", "*.fsproj", "*.vbproj")
_OLDEST = 8
_ENV = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_NOLOGO": "1",
    "DOTNET_ROLL_FORWARD": "Major",  # an SDK brings only its own runtime, and tests may target an older one
    "NuGetAudit": "false",  # or each build would ask the registry about vulnerabilities
}
_ROOT = {"DOTNET_ROOT": f"{PREFIXES}/dotnet/lib/dotnet"}


def _describe(folder: Folder) -> Toolchain:
    listing = folder.project.listing
    solutions = listing.names(folder.inside, *_SOLUTIONS)
    targets = solutions or listing.names(folder.inside, *_PROJECTS)
    pin, spec = _sdk(folder)
    forge = Forge("dotnet", (f"dotnet={spec}",), "lib/dotnet/dotnet", _ROOT)
    places = [posixpath.dirname(path) for path in folder.below(*_PROJECTS)]
    return Toolchain(
        tool=".NET",
        programs=(Program(".NET", "dotnet", forge=forge, pin=pin),),
        setup=[f"dotnet restore {shlex.quote(f'./{name}')}" for name in targets],
        manifest=next(iter(targets), ""),
        env=_ENV,
        outputs=tuple(posixpath.join(place, name) for place in places for name in ("bin", "obj")),
        members=("*",) if solutions else (),
    )


def _sdk(folder: Folder) -> tuple[Pin | None, str]:
    """Chooses the SDK by the pin, else by the newest framework that any project in the workspace targets."""
    top = Folder(folder.project, "")
    majors = [_OLDEST]
    for path in top.below(*_PROJECTS, "Directory.Build.props"):
        tags = top.xml(path)
        frameworks = f"{string(tags, 'targetframework')};{string(tags, 'targetframeworks')}".lower()
        majors += map(int, re.findall(r"\bnet([0-9]{1,2})\.[0-9]", frameworks))
        if "targetframeworkversion" in tags or re.search(r"\bnet4[0-9]|-(windows|android|ios|mac)", frameworks):
            top.note(path, "targets a framework that does not run on Linux, so those tests can't run in the sandbox.")
    pin, version = pinned_number(folder, "dotnet")
    if not pin:
        return None, str(max(majors))
    if not pin.file.endswith("global.json"):
        return pin, str(version[0])
    roll = string(top.json(pin.file, comments=True), "sdk", "rollForward").lower()
    if roll.endswith("major"):
        return None, str(max(version[0], *majors))
    if len(version) < 3 or roll.endswith(("feature", "minor")):
        return pin, str(version[0])
    # Otherwise dotnet takes only a later patch in the same hundred, or with `disable`, none.
    return pin, f"{version[0]}.{version[1]}.{version[2] if roll == 'disable' else f'{version[2] // 100}*'}"


DOTNET = Language((*_SOLUTIONS, *_PROJECTS), ("packages.lock.json",), _describe, tests_apart=True)
