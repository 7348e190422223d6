"""An editor, made of the ACP SDK's own client, that keeps all that it is told."""

import asyncio
import contextlib
import os
import socket
from collections import defaultdict

from acp import connect_to_agent, schema

from agent_box.runner.api.parts import Parts
from agent_box.runner.integrations.acp.agent import serve
from tests.support.project import PATIENCE


class Editor:
    """`choices` answer the permission requests in turn: an option's id, or an async function that returns an outcome.

    It offers a terminal and a file system but has neither, so that any use of them fails.
    """

    def __init__(self, folder, choices=(), form=None):
        self.folder = str(folder)
        self.choices = list(choices)
        self.form = form  # the response to a form; None if the editor has no forms
        self.questions = []
        self.forms = []
        self.updates = defaultdict(list)  # by session
        self.session = None  # the one that was opened last
        self._news = asyncio.Event()

    def on_connect(self, agent):
        self.agent = agent

    async def session_update(self, session_id, update, **_):
        self.updates[session_id].append(update)
        self._news.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        assert tool_call.tool_call_id in [card["tool_call_id"] for card in self.cards(session_id)]
        self.questions.append((tool_call.model_dump(exclude_none=True), {each.option_id: each for each in options}))
        choice = self.choices.pop(0)
        outcome = await choice() if callable(choice) else schema.AllowedOutcome(option_id=choice, outcome="selected")
        return schema.RequestPermissionResponse(outcome=outcome)

    async def create_elicitation(self, message, mode, **_):
        self.forms.append(message)
        return self.form

    async def initialize(self):
        forms = self.form and schema.ElicitationCapabilities(form=schema.ElicitationFormCapabilities())
        files = schema.FileSystemCapabilities(read_text_file=True, write_text_file=True)
        offered = schema.ClientCapabilities(terminal=True, fs=files, elicitation=forms)
        return await self.agent.initialize(protocol_version=1, client_capabilities=offered)

    async def new(self, **fields):
        opened = await self.agent.new_session(**{"cwd": self.folder, "mcp_servers": [], **fields})
        self.session = opened.session_id
        return opened

    async def load(self, session):
        self.session = session
        return await self.agent.load_session(cwd=self.folder, session_id=session, mcp_servers=[])

    async def say(self, *blocks, session=None):
        """Sends a prompt, in a new session if there is none, and returns the reason for its end."""
        if not self.session:
            await self.new()
        prompt = [schema.TextContentBlock(text=each) if isinstance(each, str) else each for each in blocks]
        return (await self.agent.prompt(session_id=session or self.session, prompt=prompt)).stop_reason

    async def until(self, condition):
        while not condition():
            self._news.clear()
            await self._news.wait()

    def of(self, kind, session=None):
        return [update for update in self.updates[session or self.session] if update.session_update == kind]

    def text(self, kind="agent_message_chunk", session=None):
        return "".join(update.content.text for update in self.of(kind, session))

    def cards(self, session=None):
        """The tool calls, as they stand after all updates."""
        cards = {}
        for update in self.updates[session or self.session]:
            if update.session_update == "tool_call":
                assert update.tool_call_id not in cards
                cards[update.tool_call_id] = {}
            if update.session_update.startswith("tool_call"):
                cards[update.tool_call_id] |= update.model_dump(exclude_none=True)
        return list(cards.values())

    def titles(self):
        return [(card["title"], card["status"]) for card in self.cards()]


def diffs(card):
    return [
        (each["path"], each.get("old_text"), each["new_text"]) for each in card["content"] if each["type"] == "diff"
    ]


def words(card):
    return "\n".join(each["content"]["text"] for each in card["content"] if each["type"] == "content")


def in_editor(core, work, *answers, choices=(), form=None, folder=None, **options):
    """Awaits `work(editor)` against our agent in this process, on the fake engine, and returns the editor."""

    async def main(settings):
        ours, theirs = socket.socketpair()
        editor = Editor(folder or core.repo, choices, form)
        reader, writer = await asyncio.open_connection(sock=theirs, limit=1 << 26)

        def write(data):  # on the editor's own loop, so it must not wait for a reader
            reader.feed_data(data)

        with ours, open(os.dup(ours.fileno()), "rb") as source:
            serving = asyncio.create_task(serve(settings, source, write, parts=Parts(engine=core.engine)))
            connection = connect_to_agent(editor, writer, reader, use_unstable_protocol=True)  # for forms
            try:
                async with asyncio.timeout(PATIENCE):
                    await editor.initialize()
                    await work(editor)
            finally:
                writer.close()
                await serving
                with contextlib.suppress(ConnectionError):
                    await connection.close()
        return editor

    with core.invocation(*answers, **options) as run:
        editor = asyncio.run(main(run.settings))
    editor.server = run.server
    assert not editor.choices, "some questions never came"
    return editor
