"""Stand-ins for an outside agent: on the core, and as an MCP client of the command."""

import json
import select
import subprocess
import tempfile
from contextlib import closing, suppress

from agent_box.runner.model.supplied import OutsideModel
from tests.support.project import COMMAND, PATIENCE


def as_outside_agent(core, work, **options):
    """Awaits `work(agent)` in a session with no model, with live changes unless told."""

    async def enter(session):
        async with session.outside_agent() as agent:
            await work(agent)

    return core.converse(enter, hooks={"model": OutsideModel()}, **{"changes": "live"} | options)


class RawClient:
    """Runs `agent-box mcp`, and speaks to it line by line. Every line from it must be JSON-RPC."""

    def __init__(self, project, *flags):
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._errors, "bufsize": 0}
        command = [COMMAND, "mcp", *map(str, flags)]
        self.process = subprocess.Popen(command, cwd=project.repo, env=project.env, start_new_session=True, **pipes)
        project._cleanup.enter_context(closing(self))
        self._count = 0

    def greet(self, **offers):
        info = {"name": "raw client", "version": "1"}
        result = self.ask("initialize", protocolVersion="2025-06-18", capabilities=offers, clientInfo=info)["result"]
        self.send(method="notifications/initialized")
        return result

    def write(self, line):
        rest = memoryview(line + b"\n")
        while rest:
            rest = rest[self.process.stdin.write(rest) :]

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    def receive(self):
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], self.stderr
        message = json.loads(self.process.stdout.readline() or b"{}")
        assert message.get("jsonrpc") == "2.0", self.stderr
        return message

    def ask(self, method, **params):
        self._count += 1
        self.send(id=self._count, method=method, params=params)
        while (message := self.receive()).get("id") != self._count:
            pass
        return message

    def use(self, tool, **arguments):
        return "\n".join(
            part["text"] for part in self.ask("tools/call", name=tool, arguments=arguments)["result"]["content"]
        )

    def start_command(self, command):
        """Starts a command that prints `begun`, and waits until it has."""
        params = {"name": "bash", "arguments": {"command": command}, "_meta": {"progressToken": "p"}}
        self.send(id="slow", method="tools/call", params=params)
        while self.receive().get("params", {}).get("message") != "begun":
            pass

    @property
    def stderr(self):
        self._errors.seek(0)
        return self._errors.read().decode()

    def leave(self):
        """Closes both pipes, as a client's death does, and returns the exit code."""
        self.process.stdout.close()
        self.process.stdin.close()
        code = self.process.wait(PATIENCE)
        assert "Traceback" not in self.stderr, self.stderr
        return code

    def close(self):
        self.process.kill()
        self.process.wait()
        for file in (self.process.stdin, self.process.stdout, self._errors):
            with suppress(OSError):
                file.close()
