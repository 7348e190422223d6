"""A repo's devcontainer as a layer, which lies beneath the repo's policy and is trusted on its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from agent_box.policies.aliases import overlap
from agent_box.policies.decision import Decision
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer, flatten
from agent_box.runner.config.devcontainer.finding import find_devcontainer
from agent_box.runner.config.files import RefFiles, RepoFiles
from agent_box.runner.config.trust import (
    changed_files,
    changes_since_trust,
    is_trusted,
    record_trust,
    trust_command,
    trusted_pins,
)
from agent_box.runner.util.home import Home
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.source import Source

if TYPE_CHECKING:
    from agent_box.runner.config.devcontainer.reading import Reading

_SUBJECT = "devcontainer-2"
# Whoever gave this trust was told that features, postStartCommand and the like are ignored, so it does not cover them.
_BASIC_SUBJECT = "devcontainer"


@dataclass(frozen=True)
class Placement:
    """What a run's settings mean for its devcontainer."""

    image: str | None = None  # from --image, in place of its own
    engine: str | None = None
    no_builds: Decision | None = None  # the organisation's word against image builds

    @property
    def may_add(self) -> bool:
        """Whether the engine can add packages to an image."""
        return not self.no_builds and self.engine != "kubernetes"


@dataclass(frozen=True)
class Devcontainer:
    """The layer that a devcontainer gives, if it is used, and notices for the user."""

    layer: Layer | None = None
    notices: tuple[str, ...] = ()


def trust_devcontainer(home: Home, source: Source, layer: Layer) -> list[str]:
    """Records that the user trusts all of a devcontainer. Returns how it differs from the one trusted before."""
    changes = changes_since_trust(home, source, _SUBJECT, [layer])
    record_trust(home, source, _SUBJECT, layer.pins, [layer])
    record_trust(home, source, _BASIC_SUBJECT, {})
    return changes


def trusted_devcontainer(
    source: Source, files: RepoFiles, home: Home, layers: Sequence[Layer], placement: Placement
) -> Devcontainer:
    """Reads the devcontainer that the other `layers` choose, as far as the user trusts it.

    The file is there for other tools too, so one that can't be used never stops a run.
    """
    try:
        path = find_devcontainer(files, layers)
        found = _if_trusted(path, source, files, home, placement) if path else Devcontainer()
    except PolicyError as error:
        return Devcontainer(None, (f"The devcontainer was skipped. {error}",))
    return _beside(found, flatten(layers).sandbox.get("workspace_aliases", ()))


def doubt_notices(reading: "Reading") -> list[str]:
    """Returns a sentence for each reason why a devcontainer may not give a working sandbox."""
    return [f"{reading.layer.name} may not give a working sandbox: {doubt}." for doubt in reading.doubts]


def unbuilt_notices(path: Path, files: RepoFiles, placement: Placement) -> list[str]:
    """Returns a sentence on the packages that a devcontainer goes without, if the organisation rules builds out."""
    if not placement.no_builds:
        return []
    from agent_box.runner.config.devcontainer.reading import read_devcontainer

    unbound = read_devcontainer(path, files, image=placement.image, may_add=True)
    if not (packages := unbound.layer.sandbox.get("packages")):
        return []
    return [f"{files.name(path)} goes without {name_list(packages)}, since {placement.no_builds.reason}."]


def _beside(found: Devcontainer, aliases: Sequence[str]) -> Devcontainer:
    """Leaves out the devcontainer's aliases that lie above or inside a policy's, since both can't be mounted."""
    own = found.layer.sandbox.get("workspace_aliases", ()) if found.layer else ()
    lost = [path for path in own if path not in aliases and any(overlap(path, each) for each in aliases)]
    if not (found.layer and lost):
        return found
    sandbox = found.layer.sandbox | {"workspace_aliases": [path for path in own if path not in lost]}
    notice = f"{found.layer.name}: the repo is not at {name_list(lost)}, which overlaps sandbox.workspace_aliases."
    return Devcontainer(replace(found.layer, sandbox=sandbox), (*found.notices, notice))


def _if_trusted(path: Path, source: Source, files: RepoFiles, home: Home, placement: Placement) -> Devcontainer:
    from agent_box.runner.config.devcontainer.reading import read_basics, read_devcontainer

    name = files.name(path)
    fix = f"read it, then run `{trust_command(source)}`."
    basics = trusted_pins(home, source, _BASIC_SUBJECT)
    if basics and not isinstance(files, RefFiles):
        basic = read_basics(path, files)
        if basic.layer.pins in basics:
            more = f"{name} was trusted when less of it was read. To use the rest, such as features and folders, {fix}"
            return Devcontainer(basic.layer, (*basic.notes, *([more] if basic.has_more else [])))
    whole = read_devcontainer(path, files, image=placement.image, may_add=placement.may_add)
    if isinstance(files, RefFiles) or is_trusted(home, source, _SUBJECT, whole.layer.pins, whole.layer.meanings):
        notices = [*whole.notes, *doubt_notices(whole), *unbuilt_notices(path, files, placement)]
        return Devcontainer(whole.layer, tuple(notices))
    since = (changed_files(home, source, subject, [whole.layer]) for subject in (_SUBJECT, _BASIC_SUBJECT))
    if not (changed := name_list(next(filter(None, since), []))):
        return Devcontainer(None, (f"{name} is not trusted, so it was skipped; to use it, {fix}",))
    return Devcontainer(None, (f"{name} was skipped, since {changed} changed after it was trusted; to use it, {fix}",))
