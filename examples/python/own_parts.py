"""A session with an approver and a tool of your own. The model is scripted, so this needs no key."""

import asyncio
import tempfile
from pathlib import Path

from pydantic import BaseModel

from agent_box import Answer, Hooks, Question, Sandbox, Session, Settings, events, tool
from agent_box.testing import ScriptedModel, call, say


class File(BaseModel):
    path: str


async def count_words(file: File, sandbox: Sandbox) -> str:
    """Count the words in a file."""
    return str(len((await sandbox.read(file.path)).split()))


class OnlyTouch:
    async def approve(self, question: Question) -> Answer:
        return Answer(question.target.startswith("touch "), "only touch is allowed")


async def main(repo: str) -> None:
    model = ScriptedModel(
        call("app__count_words", path="poem.txt"),
        call("bash", command="rm poem.txt"),
        call("bash", command="touch counted"),
        say("Counted."),
    )
    settings = Settings(repo=repo, mode="ask", allow=["mcp(app)"])
    hooks = Hooks(model=model, approver=OnlyTouch(), tools=[tool(count_words)])
    async with Session.create(settings, hooks) as session:
        async for event in session.events("How long is the poem?"):
            if isinstance(event, events.CallFinished):
                print(event.text)
        print(session.result().status, session.result().changed_files)


with tempfile.TemporaryDirectory() as folder:
    Path(folder, "poem.txt").write_text("so much depends upon")
    asyncio.run(main(folder))
