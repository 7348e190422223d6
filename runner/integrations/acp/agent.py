"""The protocol's methods, for any number of sessions."""

import asyncio
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast

from acp import PROTOCOL_VERSION, Agent, RequestError, run_agent, schema
from acp.interfaces import Client

from agent_box import __version__
from agent_box.runner.api.parts import Parts
from agent_box.runner.api.session import Session
from agent_box.runner.archive.listing import summaries
from agent_box.runner.config.settings import Settings
from agent_box.runner.integrations.acp.conversation import Conversation, short_title
from agent_box.runner.integrations.acp.errors import NOT_FOUND, as_protocol_errors
from agent_box.runner.integrations.acp.modes import config_options, mode_state
from agent_box.runner.integrations.acp.prompts import Block
from agent_box.runner.integrations.acp.trust import Confirm, with_trust
from agent_box.runner.integrations.acp.wire import Wire
from agent_box.runner.log.stored import Stored, session_ids
from agent_box.runner.util.aio import uninterrupted
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.home import Home
from agent_box.runner.util.safe_text import on_one_line
from agent_box.runner.util.text import name_list, shorten

PAGE = 100  # sessions in one answer to `session/list`


async def serve(
    settings: Settings, source: BufferedIOBase, write: Callable[[bytes], object], *, parts: Parts | None = None
) -> None:
    """Serves an editor until its input ends or this is cancelled, then closes every session."""
    wire = Wire(source, write)
    agent = EditorAgent(settings, wire, parts)
    try:
        await run_agent(cast(Agent, agent), wire)  # the SDK refuses the methods that the agent lacks
    finally:
        await uninterrupted(agent.close_all())


class EditorAgent:
    """Answers an editor's requests. It never calls on the editor's terminal or file system."""

    _client: Client

    def __init__(self, settings: Settings, wire: Wire, parts: Parts | None) -> None:
        self._settings = settings
        self._wire = wire
        self._parts = parts
        self._has_forms = False
        self._open: dict[str, Conversation] = {}

    def on_connect(self, client: Client) -> None:
        """Takes the connection from the SDK."""
        self._client = client

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        """Says what is served. Keys come from the environment, so there is no way to log in."""
        elicitation = client_capabilities.elicitation if client_capabilities else None
        self._has_forms = elicitation is not None and elicitation.form is not None
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="agent-box", title="agent-box", version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(),
                    resume=schema.SessionResumeCapabilities(),
                    close=schema.SessionCloseCapabilities(),
                ),
            ),
        )

    async def new_session(self, cwd: str, **extras: Any) -> schema.NewSessionResponse:
        """Opens a session in the editor's folder. Its container starts with the first prompt."""
        with as_protocol_errors():
            folder = _folder(cwd)
            settings = replace(self._settings, repo=self._settings.repo or folder)
            if not (settings.changes or settings.branch or settings.check):
                settings = replace(settings, changes="live")

            def create(confirm: Confirm) -> Conversation:
                return Conversation(
                    self._client,
                    folder,
                    lambda hooks: Session.create(settings, replace(hooks, confirm=confirm), parts=self._parts),
                    fresh=True,
                )

            conversation = await with_trust(create, self._client if self._has_forms else None)
            self._open[conversation.session.id] = conversation
            return schema.NewSessionResponse(session_id=conversation.session.id, **self._greet(conversation, extras))

    async def load_session(self, cwd: str, session_id: str, **extras: Any) -> schema.LoadSessionResponse:
        """Goes on with a stored session, after sending its conversation."""
        with as_protocol_errors():
            conversation = self._reopen(session_id, _folder(cwd))
            await conversation.replay()
            return schema.LoadSessionResponse(**self._greet(conversation, extras))

    async def resume_session(self, cwd: str, session_id: str, **extras: Any) -> schema.ResumeSessionResponse:
        """Goes on with a stored session whose conversation the editor has."""
        with as_protocol_errors():
            return schema.ResumeSessionResponse(**self._greet(self._reopen(session_id, _folder(cwd)), extras))

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        """Lists the sessions that have had a turn, the latest first."""
        with as_protocol_errors():
            folder = _folder(cwd) if cwd else None
            if cursor and not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
                raise UsageError("That cursor is none of ours; list again without one.")
            found = await asyncio.to_thread(summaries, Home.find(), folder)
        real = folder and os.path.realpath(folder)
        usable = [each for each in found if each.repo and each.title and each.status not in ("damaged", "newer")]
        start = int(cursor or 0)
        sessions = [
            schema.SessionInfo(
                session_id=each.session,
                cwd=on_one_line(str(folder if each.repo == real else each.repo)),
                title=short_title(each.title),
                updated_at=datetime.fromtimestamp(each.used, UTC).isoformat(timespec="seconds"),
            )
            for each in usable[start : start + PAGE]
        ]
        following = str(start + PAGE) if len(usable) > start + PAGE else None
        return schema.ListSessionsResponse(sessions=sessions, next_cursor=following)

    async def prompt(self, session_id: str, prompt: Sequence[Block], **_: Any) -> schema.PromptResponse:
        """Answers a message or a slash command."""
        with as_protocol_errors():
            return schema.PromptResponse(stop_reason=await self._find(session_id).prompt(prompt))

    async def cancel(self, session_id: str, **_: Any) -> None:
        """Interrupts a session's turn, if it has one."""
        if conversation := self._open.get(session_id):
            conversation.cancel()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        """Changes the mode."""
        await self.set_config_option(session_id, "mode", mode_id)

    async def set_config_option(
        self, session_id: str, config_id: str, value: str | bool, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        """Changes the mode, or what is approved."""
        conversation = self._find(session_id)
        with as_protocol_errors():
            await conversation.set(config_id, value)
        await conversation.outbox.flush()
        return schema.SetSessionConfigOptionResponse(config_options=config_options(conversation.status()))

    async def close_session(self, session_id: str, **_: Any) -> None:
        """Ends a session's turn and its container. It can be loaded again."""
        conversation = self._find(session_id)
        del self._open[session_id]
        with as_protocol_errors():
            await uninterrupted(conversation.close())

    async def close_all(self) -> None:
        """Closes every session, even if one fails to."""
        outcomes = await asyncio.gather(*(each.close() for each in self._open.values()), return_exceptions=True)
        if failure := next(filter(None, outcomes), None):
            raise failure

    def _find(self, session_id: str) -> Conversation:
        if session_id not in self._open:
            raise RequestError(NOT_FOUND, f"Session {shorten(session_id, 40)!r} is not open; load it, or start one.")
        return self._open[session_id]

    def _reopen(self, session_id: str, folder: Path) -> Conversation:
        """Resumes a session under its recorded settings and our flags, unless it is open already."""
        if session_id in self._open:
            return self._open[session_id]
        home = Home.find()
        if session_id not in session_ids(home):
            raise RequestError(NOT_FOUND, f"There is no session {shorten(session_id, 40)!r}; start a new one.")
        repo = Stored.read(home, session_id).repo
        real = os.path.realpath(folder)
        if not (self._settings.repo or repo.is_relative_to(real)):
            raise UsageError(f"Session {session_id} works on {repo}, which is not in {folder}; open that folder.")
        self._open[session_id] = Conversation(
            self._client,
            folder,
            lambda hooks: Session.resume(session_id, self._settings, hooks, parts=self._parts),
            fresh=False,
        )
        return self._open[session_id]

    def _greet(self, conversation: Conversation, extras: dict[str, Any]) -> dict[str, Any]:
        """Returns the fields that every answer to an opening has, and sees to what follows it."""
        conversation.greet()
        for notice in _unserved(extras):
            conversation.outbox.notice(notice)
        self._wire.after_response(conversation.offer_commands)  # an editor drops updates for a session that it lacks
        status = conversation.status()
        return {"modes": mode_state(status), "config_options": config_options(status)}


def _unserved(extras: dict[str, Any]) -> list[str]:
    """Names what the editor has asked a session to have, and it does not get."""
    notices = []
    if servers := extras.get("mcp_servers"):
        notices.append(
            f"The editor's MCP servers are not started: {name_list([each.name for each in servers], 20)}. "
            "Nothing that the agent calls may run outside the sandbox; name a server under `mcp` in the policy."
        )
    if folders := extras.get("additional_directories"):
        notices.append(f"A session has one folder, so the agent does not see {name_list(folders)}.")
    if extras.get("system_prompt"):
        notices.append("The editor's system prompt is not used; give `--instructions FILE` to `agent-box acp`.")
    if extras.get("config_options"):
        notices.append("The editor's starting options are not used; give `--mode` or `--approve` to `agent-box acp`.")
    return notices


def _folder(cwd: str) -> Path:
    if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
        raise UsageError(f"cwd is {shorten(cwd, 200)!r}; give the absolute path of a folder on this machine.")
    return Path(cwd)
