"""The slash commands in an editor."""

from collections.abc import Sequence

from acp import schema

from agent_box.runner.api.session import Session
from agent_box.runner.integrations.acp.calls import Calls
from agent_box.runner.integrations.acp.markdown import literal
from agent_box.runner.integrations.acp.outbox import Outbox
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.workflows.slash import Commands
from agent_box.runner.workspace.tree import Change


class EditorCommands(Commands):
    """The shared commands, answered in the conversation. Going from session to session is the editor's business."""

    def __init__(self, session: Session, outbox: Outbox, calls: Calls) -> None:
        super().__init__(session)
        self._outbox = outbox
        self._calls = calls

    def available(self) -> list[schema.AvailableCommand]:
        """Returns the commands for the editor's menu, the project's own included."""
        commands = []
        for name, (summary, _) in self.offered().items():
            hint = self.table[name].argument if name in self.table else "[ARGUMENTS]"
            takes = schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=hint)) if hint else None
            commands.append(schema.AvailableCommand(name=name[1:], description=on_one_line(summary), input=takes))
        return commands

    def _say(self, text: str) -> None:
        self._outbox.block(literal(text))

    def _list(self, rows: dict[str, str], width: int) -> None:
        items = (f"- **{literal(name)}**: {literal(on_one_line(text))}" for name, text in rows.items())
        self._outbox.block("\n".join(items))

    def _show_changes(self, changes: Sequence[Change]) -> None:
        self._calls.show_changes("All that the agent has changed", changes)
