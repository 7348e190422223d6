"""Finds what a repo's policy allows that its user has not trusted, and words it."""

from collections.abc import Sequence
from dataclasses import dataclass

from agent_box.policies.layers import Layer
from agent_box.policies.widening import Widening, widened_keys, widenings
from agent_box.runner.config.trust import changed_files, changes_since_trust, is_trusted, meanings_of, pins_of
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.source import Source


@dataclass(frozen=True)
class Untrusted:
    """What a repo's own policy widens, while the user has not trusted it."""

    layers: tuple[Layer, ...]
    widenings: tuple[Widening, ...]
    changed: tuple[str, ...]  # the files, since it was last trusted
    changes: tuple[str, ...]  # likewise, as phrases on each rule and setting

    def summary(self) -> str:
        """Says in one line which keys are widened, and why they are not trusted."""
        keys = widened_keys(self.widenings)
        state = f"is no longer trusted, since {name_list(self.changed)} changed" if self.changed else "is not trusted"
        names = " with ".join(layer.name for layer in self.layers)
        return on_one_line(f"{names} widens what the agent may do ({keys}) and {state}")

    def details(self) -> str:
        """Returns the summary with each widening and each change on a line of its own, safe to print."""
        lines = [f"{self.summary()}:", *(f"  {each}" for each in self.widenings), *changes_lines(self.changes)]
        return "\n".join(map(on_one_line, [*lines, lasts_until(self.layers)]))


def find_untrusted(project: list[Layer], below: list[Layer], source: Source, home: Home) -> Untrusted | None:
    """Returns what the project's layers widen, or None if they widen nothing or are trusted."""
    widened = project_widenings(project, below)
    if not widened or is_trusted(home, source, "policy", pins_of(project), meanings_of(project)):
        return None
    return Untrusted(
        layers=tuple(project),
        widenings=tuple(widened),
        changed=tuple(changed_files(home, source, "policy", project)),
        changes=tuple(changes_since_trust(home, source, "policy", project)),
    )


def project_widenings(project: Sequence[Layer], below: Sequence[Layer]) -> list[Widening]:
    """Lists what a repo's layers widen, each measured against all that lies beneath it."""
    return [each for n, layer in enumerate(project) for each in widenings(layer, [*below, *project[:n]])]


def changes_lines(changes: Sequence[str]) -> list[str]:
    """Returns the lines that show the changes since the last trust, if there are any."""
    return ["Since it was last trusted:", *(f"  {each}" for each in changes)] if changes else []


def lasts_until(layers: Sequence[Layer]) -> str:
    """Returns the sentence that names the files which trust in the layers is pinned to."""
    return f"Trust lasts until one of these changes: {', '.join(pins_of(layers))}"
