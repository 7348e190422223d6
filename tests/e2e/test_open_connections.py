"""What a changed policy does to the connections that a job already has, from a real container to loopback."""

import asyncio
import contextlib
import json
import os
import socket
from unittest import mock

import pytest

from agent_box import Hooks, ModelSettings, Session, Settings
from tests.support.model_server import bash, say
from tests.support.project import PATIENCE


class Feed(contextlib.AbstractContextManager):
    """A server whose one answer never ends."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.settimeout(PATIENCE)
        self._client = None
        self.name = f"host.docker.internal:{self._listener.getsockname()[1]}"

    def __exit__(self, *_):
        self._listener.close()
        if self._client:
            self._client.close()

    def accept(self):
        self._client, _ = self._listener.accept()
        with self._client.makefile("rb") as request:
            while request.readline().strip():
                pass
        self._client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")

    def hangs_up_within(self, seconds):
        self._client.settimeout(seconds)
        try:
            return not self._client.recv(1)
        except ConnectionResetError:
            return True
        except TimeoutError:
            return False


def converse(project, talk, denied, allowed, curl="curl"):
    """Calls `talk` with a session in which a job reads from each feed. Returns the notices."""
    jobs = [
        bash(f"{curl} -s http://{feed.name}/; echo $? > /tmp/ended{number}", background=True)
        for number, feed in enumerate((denied, allowed))
    ]
    server = project.serve(*jobs, then=say("Done."))
    model = ModelSettings("openai-compatible/test", server.url)
    settings = Settings(mode="auto", model=model, allow=[f"net({denied.name})", f"net({allowed.name})"])
    events = []

    async def main():
        async with Session.create(settings, Hooks(subscribers=[events.append])) as session:
            await session.turn("Start.")
            for feed in (denied, allowed):
                await asyncio.to_thread(feed.accept)
            await talk(session)

    with mock.patch.dict(os.environ, project.env, clear=True), contextlib.chdir(project.repo):
        asyncio.run(main())
    return [event.text for event in events if event.type == "notice"]


@pytest.mark.parametrize(
    ("verdict", "occasion", "curl"), [("deny", "turn", "curl"), ("ask", "turn", "curl -p"), ("deny", "apply", "curl")]
)
def test_a_new_rule_cuts_its_hosts_connections_and_no_others(project, verdict, occasion, curl):
    async def talk(session):
        project.write({".agent-box/policy.yaml": json.dumps({verdict: [f"net({denied.name})"]})})
        if occasion == "turn":
            await session.turn("Go on.")
        else:
            session.apply()
        assert await asyncio.to_thread(denied.hangs_up_within, 10)
        # To curl, 56 is a reset. After an orderly close, it would take half a download for the whole.
        await session.run_command("until [ -s /tmp/ended0 ]; do sleep .05; done; cat /tmp/ended* > ended")
        await session.switch(mode="ask")
        assert not await asyncio.to_thread(allowed.hangs_up_within, 0.3)

    with Feed() as denied, Feed() as allowed:
        notices = converse(project, talk, denied, allowed, curl)
    assert project.read("ended") == "56\n"
    assert [text for text in notices if "connections" in text] == [
        f"The policy no longer allows {denied.name}, so the sandbox's open connections there were cut."
    ]


def test_read_only_mode_ends_every_connection_with_the_container(project):
    async def talk(session):
        await session.switch(mode="read-only")
        assert [await asyncio.to_thread(feed.hangs_up_within, 10) for feed in (one, other)] == [True, True]

    with Feed() as one, Feed() as other:
        converse(project, talk, one, other)
