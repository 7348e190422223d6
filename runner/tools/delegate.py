"""The tool that hands a question to a subagent."""

from pydantic import Field, field_validator

from agent_box.runner.tools.definition import Arguments, Context, Outcome, Tool
from agent_box.runner.tools.reading import READING_TOOLS, SUBAGENTS_AT_ONCE


class DelegateArguments(Arguments):
    """The arguments of `delegate`."""

    prompt: str = Field(description="What to find out and what to report, with all the background that it needs.")

    @field_validator("prompt")
    @classmethod
    def _says_something(cls, prompt: str) -> str:
        if not prompt.strip():
            raise ValueError("it is empty")
        return prompt


class Delegate(Tool[DelegateArguments]):
    """Runs a subagent, and gives its last reply as the result."""

    name = "delegate"
    effect = "delegate"
    arguments = DelegateArguments
    needs = READING_TOOLS
    description = (
        "Have a subagent read and search the workspace, and get only its report. Use it for a wide search that would "
        "fill your context, not for a file or two. It sees nothing of this conversation, and can't edit or run "
        f"commands. Up to {SUBAGENTS_AT_ONCE} in one reply run at the same time."
    )

    async def target(self, arguments: DelegateArguments, context: Context) -> str:
        return arguments.prompt

    async def run(self, arguments: DelegateArguments, target: str, context: Context) -> Outcome:
        if context.run_subagent is None:
            return Outcome("There is no model here for a subagent; read and search yourself.", is_error=True)
        return await context.run_subagent(arguments.prompt)
