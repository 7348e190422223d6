"""Offers a first run the policy that `init` would write."""

import os
from collections.abc import Callable
from pathlib import Path

from agent_box.runner.config.devcontainer.review import review_devcontainer
from agent_box.runner.config.files import RepoFiles
from agent_box.runner.config.organisation import organisations_ceilings
from agent_box.runner.config.project import POLICY_PATH
from agent_box.runner.config.starter import placement_for, proposal_for, write_starter
from agent_box.runner.config.state import read_state, state_file, update_state
from agent_box.runner.config.trust import folders_from_top
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.workspace.source import Source


def offer_setup(
    repo: Path, confirm: Callable[[str], bool], image: str | None = None, engine: str | None = None
) -> None:
    """Proposes set-up for a repo that has no policy and no working devcontainer, and writes it after a yes.

    A no is remembered. `confirm` gets lines that are safe to print, and adds its own question. `image` and `engine`
    are the run's flags.
    """
    if _has_policy(repo):
        return
    home = Home.find()
    declined = state_file(home, "declined", Path(os.path.realpath(repo)), ".txt")
    if read_state(declined):
        return
    source = Source.locate(repo)
    if any(map(_has_policy, folders_from_top(source))):
        return
    proposal = proposal_for(source, image, engine)
    if not proposal.tools or (proposal.image and organisations_ceilings().list_without_image(proposal.image)):
        return
    placement = placement_for(image, engine)
    review = review_devcontainer(RepoFiles(source), proposal, placement)
    if review and not review.problems:
        return
    lines = [
        *((*review.problems, "This proposal would take the devcontainer's place.") if review else ()),
        f"This project uses {', '.join(proposal.tools)}, and has no policy. To run its tests, the sandbox needs:",
        *(f"  {line}" for line in proposal.lines()),
        *proposal.notes,
        f"A yes writes this to {POLICY_PATH}, with a rule against git push, and trusts it. "
        "After a no, `agent-box init` does the same.",
    ]
    if confirm("\n".join(map(on_one_line, lines))):
        write_starter(source, home, proposal.lines())
    else:
        update_state(home, declined, lambda _: f"Set-up is not offered in {str(source.folder)!a}.\n".encode())


def _has_policy(folder: Path) -> bool:
    path = folder / POLICY_PATH
    return os.path.lexists(path) or os.path.lexists(path.with_suffix(".yml"))
