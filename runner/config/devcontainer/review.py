"""Judges whether a repo's devcontainer gives a working sandbox, for the commands that can propose another."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import Layer
from agent_box.runner.config.devcontainer.finding import find_devcontainer
from agent_box.runner.config.devcontainer.layer import Placement, doubt_notices, unbuilt_notices
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.config.toolchain.proposal import Proposal


@dataclass(frozen=True)
class Review:
    """What a devcontainer amounts to, and why it may not do."""

    layer: Layer | None  # None if it can't be used at all
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # sentences that name the file and the cause


def review_devcontainer(
    files: RepoFiles, proposal: Proposal, placement: Placement, layers: Sequence[Layer] = ()
) -> Review | None:
    """Reviews the devcontainer that `layers` choose, if the repo has any. `proposal` says what the project needs."""
    try:
        if (path := find_devcontainer(files, layers)) is None:
            return None
        from agent_box.runner.config.devcontainer.reading import read_devcontainer

        reading = read_devcontainer(path, files, image=placement.image, may_add=placement.may_add)
        notes = (*reading.notes, *unbuilt_notices(path, files, placement))
    except PolicyError as error:
        return Review(None, problems=(f"The devcontainer can't be used. {error}",))
    problems = doubt_notices(reading)
    if proposal.setup and not reading.installs and not any("setup" in layer.sandbox for layer in layers):
        problems.append(
            f"{reading.layer.name} has no step that installs the project's dependencies "
            f"({', '.join(proposal.tools)}) while the network is open, such as a postCreateCommand."
        )
    return Review(reading.layer, notes, tuple(problems))
