"""Finds and reads the organisation's policy files."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from agent_box.policies.ceilings import Ceilings
from agent_box.policies.decision import Mode
from agent_box.policies.errors import PolicyError
from agent_box.policies.layers import audit_logs, ceilings_of, max_mode_of
from agent_box.runner.config.files import File, HostFiles, Unreadable, read_if_present
from agent_box.runner.config.inputs import Inputs

if TYPE_CHECKING:
    from agent_box.runner.config.chain import Chain

SYSTEM_POLICY = Path("/etc/agent-box/policy.yaml")


class _NotedHostFiles(HostFiles):
    """Notes each file that is asked for, so that a session sees when the organisation changes one."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs

    def read(self, path: Path) -> File:
        self._inputs.note_file(path.absolute())
        return super().read(path)


def organisation_chains(inputs: Inputs | None = None) -> list["Chain"]:
    """Reads the system's policy and then the one that AGENT_BOX_SYSTEM_POLICY names, where they exist."""
    files = _NotedHostFiles(inputs or Inputs())
    found = [read_if_present(SYSTEM_POLICY, files)]
    if named := os.environ.get("AGENT_BOX_SYSTEM_POLICY"):
        try:
            found.append(files.read(Path(os.path.expanduser(named))))
        except Unreadable as error:
            raise PolicyError(f"AGENT_BOX_SYSTEM_POLICY names {named}, which {error}; correct the path.") from None
    if not any(found):
        return []
    from agent_box.runner.config.chain import read_chain

    return [read_chain(file, "organisation", files) for file in found if file]


def organisations_ceilings() -> Ceilings:
    """Returns today's ceilings, for work that loads no whole policy."""
    return ceilings_of([chain.layer for chain in organisation_chains()])


def organisations_max_mode() -> Mode:
    """Returns today's freest mode, for commands that have no --mode."""
    return max_mode_of([chain.layer for chain in organisation_chains()])


def organisations_audit_logs() -> list[str]:
    """Returns the audit logs that today's organisation names, whatever a session recorded."""
    return audit_logs([chain.layer for chain in organisation_chains()])
