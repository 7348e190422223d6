"""The mode and the way to approve, in both forms that the protocol has for an editor's menus."""

from collections.abc import Sequence

from acp import schema

from agent_box.runner.api.status import SessionStatus
from agent_box.runner.workflows.slash import APPROVE_MEANS, MODE_MEANS

CHOICES = {
    "mode": {mode: f"The agent {does}" for mode, does in MODE_MEANS.items()},
    "approve": {what: means.capitalize() for what, means in APPROVE_MEANS.items()},
}


def mode_state(status: SessionStatus) -> schema.SessionModeState:
    """Returns the modes, for editors that know no config options."""
    modes = [
        schema.SessionMode(id=mode, name=mode.capitalize(), description=CHOICES["mode"][mode]) for mode in status.modes
    ]
    return schema.SessionModeState(current_mode_id=status.mode, available_modes=modes)


def config_options(status: SessionStatus) -> list[schema.SessionConfigOptionSelect | schema.SessionConfigOptionBoolean]:
    """Returns the settings that an editor can change."""
    return [
        _select("mode", status.mode, status.modes, "{}"),
        _select("approve", status.approve, status.ways_to_approve, "approve {}"),
    ]


def _select(name: str, current: str, values: Sequence[str], label: str) -> schema.SessionConfigOptionSelect:
    options = [
        schema.SessionConfigSelectOption(
            value=value, name=label.format(value).capitalize(), description=CHOICES[name][value]
        )
        for value in values
    ]
    category = "mode" if name == "mode" else None
    return schema.SessionConfigOptionSelect(
        id=name, name=name.capitalize(), category=category, current_value=current, options=options
    )
