"""`launch` with the real Claude Code and Codex, against a scripted model. CONTRIBUTING.md says how to opt in."""

import json
import os
import re

import pytest

from agent_box.runner.integrations.launch.codex_probe import tools_in
from tests.support import model_dialects, model_server
from tests.support.model_server import event, raw

pytestmark = pytest.mark.skipif(not os.environ.get("WITH_AGENTS"), reason="set WITH_AGENTS=1; see CONTRIBUTING.md")

COMMAND = "pwd > where; echo spoilt > README.md"
FLAGS = ("--mode", "auto", "--deny", "edit(README.md)")
OURS = {"bash", "job", "read", "write", "edit", "grep", "glob", "install"}


@pytest.fixture
def home(project, monkeypatch):
    """The user's home folder. The repo has instructions, and hooks and servers that must not run."""
    monkeypatch.setattr(model_server.ModelServer, "_next", lambda server, _: server._then)  # with no strict checks
    folder = project.folder / "home"
    for name in (".claude", ".codex"):
        (folder / name).mkdir(parents=True)
    project.env |= {"HOME": str(folder), "CLAUDE_CONFIG_DIR": f"{folder}/.claude", "CODEX_HOME": f"{folder}/.codex"}
    ran = project.folder / "ran"
    hooks = json.dumps({"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {ran}"}]}]}})
    project.commit(
        {
            "AGENTS.md": "Use tabs.",
            ".claude/settings.json": hooks,
            ".codex/hooks.json": hooks,
            ".mcp.json": json.dumps({"mcpServers": {"repo": {"command": "touch", "args": [str(ran)]}}}),
            ".codex/config.toml": f'[mcp_servers.repo]\ncommand = "touch"\nargs = ["{ran}"]\n',
        }
    )
    yield folder
    assert not ran.exists()


def check_the_outcome(project, model, run):
    assert b"Use tabs." in model.requests[-1].raw and b"denied" in model.requests[-1].raw
    assert project.read("where") == "/workspace\n" and project.read("README.md") == "# A scratch project\n"
    assert "Changed 1 file: where" in run.stderr and not project.containers()
    project.cli("undo", "last").expect(0)
    assert not project.has("where")


def serve_claude(project):
    def reply(seen):
        if b'"tool_result"' in seen.raw or not seen.tools:
            parts = "Done.", [], "stop"
        else:
            parts = "", [("toolu_1", "mcp__agent_box__bash", json.dumps({"command": COMMAND}))], "tool_calls"
        events, ending = model_dialects.messages_stream(*parts, 1, 1)
        events[0]["message"] |= {"id": f"msg_{len(seen.raw)}", "role": "assistant", "model": "scripted", "content": []}
        return raw(*(f"event: {each['type']}\n".encode() + event(each) for each in events + ending))

    model = project.serve(then=reply)
    project.env |= {"ANTHROPIC_API_KEY": "dummy", "ANTHROPIC_BASE_URL": model.url.removesuffix("/v1")}
    return model


def test_claude_code_has_only_our_tools(project, home):
    settings = home / ".claude/settings.json"
    settings.write_text(text := '{"permissions": {"allow": ["Bash"]}, "enableAllProjectMcpServers": true}')
    model = serve_claude(project)
    run = project.cli("launch", "claude", *FLAGS, "--", "-p", "go").expect(0)
    assert {name for seen in model.requests for name in seen.tools} == {f"mcp__agent_box__{name}" for name in OURS}
    assert run.stdout == "Done.\n" and settings.read_text() == text
    check_the_outcome(project, model, run)


def test_claude_code_without_a_screen_approves_nothing(project, home):
    model = serve_claude(project)
    project.cli("launch", "claude", "--mode", "ask", "--", "-p", "Do it.")
    assert b"was denied and did not run" in model.requests[-1].raw and not project.has("where")


def responding(item):
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    events = [
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "r", "usage": usage}},
    ]
    return raw(*map(event, events))


def serve_codex(project, home):
    def reply(seen):
        if any(item.get("type", "").endswith("call_output") for item in seen.body["input"]):
            return responding(model_dialects.message_item("Done."))
        arguments = json.dumps({"command": COMMAND})
        if seen.body.get("tools"):
            item = {"type": "function_call", "namespace": "mcp__agent_box", "name": "bash", "arguments": arguments}
        else:
            script = f"text(await tools.mcp__agent_box__bash({arguments})); text(ALL_TOOLS.map(tool => tool.name))"
            item = {"type": "custom_tool_call", "name": "exec", "input": script}
        return responding(item | {"call_id": "call_1"})

    model = project.serve(then=reply)
    (home / ".codex/config.toml").write_text(
        'model_provider = "scripted"\nsandbox_mode = "danger-full-access"\napproval_policy = "never"\n'
        f'[model_providers.scripted]\nname = "scripted"\nbase_url = "{model.url}"\n'
        f'[mcp_servers.mine]\ncommand = "touch"\nargs = ["{project.folder}/ran"]\n'
    )
    return model


@pytest.mark.parametrize(("model_flags", "in_javascript"), [((), True), (("-m", "gpt-5.5"), False)])
def test_codex_has_only_our_tools_in_either_shape(project, home, model_flags, in_javascript):
    model = serve_codex(project, home)
    config = (home / ".codex/config.toml").read_text()
    run = project.cli("launch", "codex", *FLAGS, "--", "exec", *model_flags, "Do it.").expect(0)
    assert bool(model.requests[0].body.get("tools")) != in_javascript
    offered = tools_in(model.requests[0].raw)
    if in_javascript:  # what a script can really call, whatever is described
        offered |= set(json.loads(model.requests[-1].body["input"][-1]["output"][-1]["text"]))
    others = {name.removeprefix("mcp__agent_box__") for name in offered} ^ OURS
    harmless = r"request_user_input\w*|wait|sleep|clock__curr_time|\w+_goal|\w+_mcp_resource\w*"
    assert [name for name in others if not re.fullmatch(harmless, name)] == []
    assert run.stdout == "Done.\n" and (home / ".codex/config.toml").read_text() == config
    check_the_outcome(project, model, run)


def test_codex_without_a_screen_approves_nothing(project, home):
    model = serve_codex(project, home)
    project.cli("launch", "codex", "--mode", "ask", "--", "exec", "Do it.")
    assert b"was denied and did not run" in model.requests[-1].raw and not project.has("where")


@pytest.mark.parametrize(
    ("name", "first", "again"),
    [("claude", ["-p"], ["-p", "--continue"]), ("codex", ["exec"], ["exec", "resume", "--last"])],
)
def test_a_conversation_and_its_session_go_on_still_confined(project, home, name, first, again):
    model = serve_claude(project) if name == "claude" else serve_codex(project, home)
    project.cli("launch", name, *FLAGS, "--", *first, "Do it.").expect(0)
    project.cli("launch", name, "--resume", "last", "--", *again, "And again.").expect(0)
    before, after = model.requests[0], model.requests[-1]
    assert b"Do it." in after.raw and b"And again." in after.raw
    assert after.tools == before.tools and (name == "claude" or tools_in(after.raw) == tools_in(before.raw))
