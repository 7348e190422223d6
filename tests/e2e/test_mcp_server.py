"""`agent-box mcp` on real containers, under the SDK's own client and under one that misbehaves."""

import asyncio
import base64
import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client
from PIL import Image

from agent_box.runner.integrations.mcp_server.wire import MAX_MESSAGE_BYTES
from tests.support.model_server import bash, say
from tests.support.outside import RawClient
from tests.support.project import COMMAND, PATIENCE

EXAMPLES = Path(__file__).parents[2] / "examples"


def with_sdk(project, work, *flags, **options):
    async def main():
        server = StdioServerParameters(
            command=COMMAND, args=["mcp", *map(str, flags)], cwd=project.repo, env=project.env
        )
        with (project.folder / "stderr").open("w") as errors:
            async with asyncio.timeout(PATIENCE), Client(stdio_client(server, errors), **options) as client:
                await work(client)

    del project.env["LLM_API_KEY"]
    asyncio.run(main())
    assert "Traceback" not in (project.folder / "stderr").read_text()


def sessions(project):
    return [each["session"] for each in json.loads(project.cli("sessions", "--output", "json").stdout)]


def wait_until_no_container(project):
    deadline = time.monotonic() + PATIENCE
    while project.containers():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_the_sdks_client_gets_tools_pictures_progress_and_questions(project):
    picture = io.BytesIO()
    Image.new("RGB", (4, 4), "red").save(picture, "PNG")
    project.commit({"AGENTS.md": "Use tabs.", "red.png": picture.getvalue()})
    questions = []
    answers = [("accept", {"answer": "yes"}), ("decline", None), ("accept", {"answer": "session"})]

    async def answer(_, question):
        questions.append(question.message)
        action, content = answers.pop(0)
        return types.ElicitResult(action=action, content=content)

    async def work(client):
        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert tools == {"bash", "job", "read", "write", "edit", "grep", "glob", "install"}
        shown = await client.call_tool("read", {"path": "red.png"})
        assert Image.open(io.BytesIO(base64.b64decode(shown.content[1].data))).size == (4, 4)
        assert "Use tabs." in client.instructions + shown.model_dump_json()

        begun = asyncio.Event()

        async def progress(_done, _total, message):
            if message == "begun":
                begun.set()

        command = {"command": "touch half; echo begun; sleep 600"}
        slow = asyncio.ensure_future(client.call_tool("bash", command, progress_callback=progress))
        await begun.wait()
        slow.cancel()
        refused = await client.call_tool("write", {"path": "no", "content": "1\n"})
        assert refused.is_error and "the user said no" in refused.content[0].text
        for name in ("a", "b"):
            assert not (await client.call_tool("write", {"path": name, "content": "1\n"})).is_error
            assert project.read(name) == "1\n"
        assert "sleep" not in (await client.call_tool("bash", {"command": "ps ax"})).content[0].text

    with_sdk(project, work, "--mode", "ask", "--allow", "bash(ps *)", elicitation_callback=answer)
    assert "sleep 600" in questions[0] and "+1" in questions[1] and len(questions) == 3 and not project.has("no")
    project.replay("last").expect(0, "completed")


def test_a_malformed_message_gets_an_error_and_the_session_goes_on(project):
    client = RawClient(project, "--mode", "auto", "--verbose")
    client.greet()
    lines = {
        b"not json": (None, -32700),
        b"\xff\xfe": (None, -32700),
        b"[" * 100_000: (None, -32700),
        b"[]": (None, -32600),
        b'{"jsonrpc": "2.0", "id": 7}': (7, -32600),
        b'{"jsonrpc": "2.0", "id": {}, "method": "ping"}': (None, -32600),
        b'{"jsonrpc": "2.0", "id": null, "method": "ping"}': (None, -32600),
        b'{"jsonrpc": "2.0", "id": 8, "method": "ping", "params": {"a": "\\ud800"}}': (8, -32700),
        b'{"jsonrpc": "2.0", "id": 9, "method": "nonesuch"}': (9, -32601),
        b'{"jsonrpc": "2.0", "id": 10, "method": "tools/call", "params": {"name": 1}}': (10, -32602),
        b'{"jsonrpc": "2.0", "id": 11, "method": "tools/call", "params": {"name": "delegate"}}': (11, -32602),
        b"x" * (2 * MAX_MESSAGE_BYTES): (None, -32600),
    }
    for line, expected in lines.items():
        client.write(line)
        answer = client.receive()
        assert (answer["id"], answer["error"]["code"]) == expected, line[:100]
    client.write(b"\r")
    assert "`command` is required" in client.use("bash")
    assert client.use("bash", command="echo fine").startswith("fine")
    assert client.leave() == 0


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["pipes", signal.SIGTERM, signal.SIGKILL])
def test_an_end_during_a_call_leaves_a_session_to_resume_and_no_container(project, ending):
    client = RawClient(project, "--mode", "auto")
    client.greet()
    client.start_command("touch half; echo begun; sleep 600")
    if ending != "pipes":
        client.process.send_signal(ending)
        client.process.wait(PATIENCE)
    assert client.leave() == {"pipes": 130, signal.SIGTERM: 143, signal.SIGKILL: -9}[ending]
    wait_until_no_container(project)
    if ending == signal.SIGKILL:
        client = RawClient(project, "--resume", "last")
        client.greet()
        assert "half" in client.use("bash", command="ls") and client.leave() == 0
    else:
        run = project.resume("last", bash("ls"), say("Seen.")).expect(0)
        assert "interrupted" in run.server.results[0] and "half" in run.server.results[1]
    assert project.has("half")


@pytest.mark.slow
def test_a_signal_between_calls_still_delivers(project):
    client = RawClient(project, "--mode", "auto", "--changes", "apply")
    client.greet()
    client.use("bash", command="touch a")
    client.process.send_signal(signal.SIGINT)
    client.process.send_signal(signal.SIGTERM)
    assert client.process.wait(PATIENCE) == 0 and project.has("a")


@pytest.mark.slow
def test_a_malformed_answer_to_a_question_is_a_denial_that_replays(project):
    client = RawClient(project, "--mode", "ask")
    client.greet(elicitation={})
    client.send(id="call", method="tools/call", params={"name": "bash", "arguments": {"command": "touch a"}})
    client.send(id=client.receive()["id"], error=3)
    answers = {each["id"]: each for each in (client.receive(), client.receive())}
    assert answers[None]["error"]["code"] == -32600
    assert "the MCP client gave no usable answer" in answers["call"]["result"]["content"][0]["text"]
    assert client.leave() == 3 and not project.has("a")
    project.cli("replay", "last", "--strict").expect(0)


def test_a_session_with_no_call_is_not_kept(project):
    client = RawClient(project)
    assert "/workspace" in client.greet()["instructions"]
    assert client.leave() == 0 and not sessions(project) and not project.containers() and not project.volumes()


@pytest.mark.slow
def test_a_sandbox_that_cannot_start_is_the_calls_error(project):
    client = RawClient(project, "--setup", "echo broken-step; false")
    client.greet()
    assert client.ask("tools/list")["result"]["tools"]
    assert "broken-step" in client.use("bash", command="ls")
    assert client.leave() == 7 and "broken-step" in client.stderr


@pytest.mark.parametrize("command", [["mcp"], ["launch", "claude"]])
def test_a_missing_extra_names_the_command_that_installs_it(command):
    code = "import sys; sys.modules['mcp'] = None; from agent_box.runner.cli.main import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *command], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert f"{sys.executable} -m pip install" in done.stderr and "[mcp" in done.stderr


@pytest.mark.slow
def test_the_policys_own_servers_and_a_shell_work_before_any_call(project):
    project.commit({"notes_server.py": (EXAMPLES / "mcp/notes_server.py").read_text()})
    servers = {"notes": {"command": ["python3", "notes_server.py"]}}
    client = RawClient(project, "--mode", "auto", *project.policy(mcp=servers))
    client.greet()
    names = [tool["name"] for tool in client.ask("tools/list")["result"]["tools"]]
    assert any(name.startswith("notes__") for name in names)
    project.cli("shell", "last", "--", "touch", "mine").expect(0)
    assert "mine" in client.use("bash", command="ls")
    assert client.leave() == 0 and project.has("mine")


@pytest.mark.slow
def test_the_client_hears_when_a_changed_policy_takes_a_tool_away(project):
    client = RawClient(project, "--mode", "auto")
    client.greet()
    assert "glob" in [tool["name"] for tool in client.ask("tools/list")["result"]["tools"]]
    client.start_command("echo begun; sleep 600")
    project.write({".agent-box/policy.yaml": "deny: [glob]"})
    client.send(method="notifications/cancelled", params={"requestId": "slow"})  # which ends the turn
    client.send(id="next", method="tools/call", params={"name": "glob", "arguments": {"pattern": "*"}})
    heard = []
    while (message := client.receive()).get("id") != "next":
        heard.append(message.get("method"))
    assert "notifications/tools/list_changed" in heard and "denied" in message["result"]["content"][0]["text"]
    assert "glob" not in [tool["name"] for tool in client.ask("tools/list")["result"]["tools"]]
