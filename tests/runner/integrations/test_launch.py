"""What `launch` passes on and what it refuses, with stand-ins for the agents."""

import json
import os
import random
import signal
import sys
import tomllib

import pytest

from agent_box.runner.integrations.launch.claude import Claude
from agent_box.runner.integrations.launch.codex import Codex, toml
from agent_box.runner.integrations.launch.codex_probe import HARMLESS, tools_in
from agent_box.runner.util.errors import UsageError

CLAUDE_HELP = """--tools --strict-mcp-config --setting-sources --allowedTools --disallowedTools --no-chrome --settings
--mcp-config --append-system-prompt
Commands:
  plugin|plugins  Manage them
"""
CLAUDE = """
import json, os, subprocess, sys
if "--help" in sys.argv:
    sys.exit(print(%r))
[server] = json.loads(sys.argv[sys.argv.index("--mcp-config") + 1])["mcpServers"].values()
for word in ("one", "two"):  # as after a reconnection
    with subprocess.Popen([server["command"], *server["args"]], stdin=-1, stdout=-1, text=True, env={}) as relay:
        hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "c", "version": "1"}}
        call = {"name": "bash", "arguments": {"command": f"echo {word} >> words"}}
        for number, (method, params) in enumerate([("initialize", hello), ("tools/call", call)]):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=relay.stdin, flush=True)
            relay.stdout.readline()
prompt = open(sys.argv[sys.argv.index("--append-system-prompt-file") + 1]).read()
print(json.dumps({"folder": os.getcwd(), "files": os.listdir(), "prompt": prompt}), flush=True)
os.kill(os.getpid(), 9)
"""
CODEX = """
import json, re, sys, urllib.request
if "--help" in sys.argv:
    print("Commands:\\n  review  Look at it")
elif "list" in sys.argv:
    print('[{"name": "agent_box"}]')
elif "models" in sys.argv:
    print('{"models": [{"apply_patch_tool_type": "freeform"}]}')
else:
    body = json.dumps({"input": [], "tools": [{"name": name} for name in %r]}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.open(re.search('http://127[^"]*', " ".join(sys.argv))[0], body)
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    folder = tmp_path / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")

    def write(name, code=""):
        (folder / name).write_text(f"#!{sys.executable}\n{code}")
        (folder / name).chmod(0o755)
        return folder

    write("claude", CLAUDE % CLAUDE_HELP)
    write("codex", CODEX % ["wait"])
    return write


def command(program, folder):
    program.prepare(folder, folder)
    return program.command(folder, folder, ["server", "arg"], "Be brief.")


@pytest.mark.parametrize(
    ("program", "line"),
    [
        *((Claude, line) for line in ("--tools Bash", "--tools=default", "--settings x", "--mcp-config x", "-w")),
        *((Claude, line) for line in ("--add-dir /", "--plugin-dir x", "--resume --tools=Bash", "-pw", "--new-flag")),
        *((Claude, line) for line in ("plugins", "mcp add x", "-p -- mcp list", "--model")),
        *((Codex, line) for line in ("--enable shell_tool", "-c features.shell_tool=true", "-cweb_search=live")),
        *((Codex, line) for line in ("--config=mcp_servers.x.command=y", "-p mine", "-C /", "exec --search")),
        *((Codex, line) for line in ("review", "exec review", "-c model_catalog_json=x", "--remote unix://")),
    ],
)
def test_arguments_that_could_undo_the_confinement_are_refused(install, tmp_path, program, line):
    with pytest.raises(UsageError, match=r"not passed on|not confined|takes no value|needs a value"):
        command(program(line.split()), tmp_path)


def test_no_value_or_prompt_can_pass_for_an_option_or_a_subcommand(install, tmp_path):
    line = command(Claude(["--model", "--tools=Bash", "-p", "--append-system-prompt", "Mine.", "hidden"]), tmp_path)
    assert line[1:5] == ["--model=--tools=Bash", "--print", "--tools", ""] and line[-2:] == ["--", "hidden "]
    assert (tmp_path / "prompt.md").read_text() == "Be brief.\n\nMine."


def test_codex_gets_our_server_alone_and_the_users_paths(install, tmp_path):
    line = command(Codex(["exec", "-o", "out", "resume", "--last", "-c", "model='m'", "--", "--search"]), tmp_path)
    settings = tomllib.loads("\n".join(word.removeprefix("--config=") for word in line if word.startswith("--config=")))
    assert settings["model"] == "m" and settings["developer_instructions"] == "Be brief."
    assert settings["mcp_servers"]["agent_box"] == {"enabled": False}
    assert settings["mcp_servers"]["agent_box_"]["command"] == "server"
    assert json.loads((tmp_path / "models.json").read_text())["models"][0]["apply_patch_tool_type"] is None
    assert line[-4:] == [f"--output-last-message={os.getcwd()}/out", "--last", "--", "--search"]


@pytest.mark.parametrize(
    ("program", "code", "reason"),
    [
        (Claude, CLAUDE % CLAUDE_HELP.replace("--tools ", ""), "it has no --tools"),
        (Claude, "raise SystemExit('Error: broken')", "Error: broken"),
        (Codex, CODEX % ["wait", "new_shell"], "it still offers new_shell"),
        (Codex, CODEX % [], "can't make out"),
        (Codex, "raise SystemExit('error: no such subcommand')", "no such subcommand"),
        (Codex, "print('[1]')", "a form that we don't know"),
    ],
)
def test_a_version_that_cannot_be_confined_is_refused(install, tmp_path, program, code, reason):
    install(program.name, code)
    with pytest.raises(UsageError, match=f"can't be confined.*{reason}"):
        program([]).prepare(tmp_path, tmp_path)


def test_a_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UsageError, match="no `codex` on PATH"):
        Codex([])


def test_the_probe_sees_tools_within_the_javascript_one():
    runner = {"name": "exec", "description": "Runs it.\n### `apply_patch`\n### `sleep`"}
    request = {"input": [{"tools": [{"name": "functions", "tools": [runner]}, {"type": "web_search"}]}, {}]}
    assert tools_in(json.dumps(request).encode()) - HARMLESS == {"apply_patch", "web_search"}
    assert tools_in(b"\x28\xb5") - HARMLESS


def test_any_text_stays_text_in_toml():
    chance = random.Random(1)
    for _ in range(300):
        text = "".join(chance.choices("a.\"'\\\n\r\t\0\x1b\x7f{}=# é\u2028😀", k=8))
        value = {text: {"list": [text], "on": True, "count": 1}}
        assert tomllib.loads(f"key = {toml(value)}") == {"key": value}


def test_a_repo_that_holds_the_agents_settings_is_refused(install, core):
    core.env |= {"PATH": os.environ["PATH"], "CLAUDE_CONFIG_DIR": str(core.repo / ".claude")}
    assert "The repo holds Claude Code's settings" in core.cli("launch", "claude").expect(2).stderr
    assert not list(core.home.glob("sessions/*"))


@pytest.mark.parametrize(("place", "words"), [("repo/tmp", "The repo holds the folder"), ("t" * 100, "set TMPDIR")])
def test_a_folder_for_temporary_files_that_will_not_do_is_named(install, project, place, words):
    folder = project.repo.parent / place.replace("repo", project.repo.name)
    folder.mkdir()
    project.env |= {"PATH": os.environ["PATH"], "TMPDIR": str(folder)}
    assert words in project.cli("launch", "claude").expect(2).stderr


def test_instructions_that_no_command_line_can_hold_are_refused(install, tmp_path):
    codex = Codex([])
    codex.prepare(tmp_path, tmp_path)
    with pytest.raises(UsageError, match="at most 127 KiB of instructions"):
        codex.command(tmp_path, tmp_path, ["server"], "規" * 44_000)


@pytest.mark.slow
def test_the_session_outlasts_the_agent_and_still_delivers(install, project):
    project.commit({"AGENTS.md": "Use tabs."})
    project.env["PATH"] = os.environ["PATH"]
    run = project.cli("launch", "claude", "--mode", "auto", "--changes", "apply").expect(128 + signal.SIGKILL)
    assert project.read("words") == "one\ntwo\n" and "Changed 1 file: words" in run.stderr and not project.containers()
    assert run.result["folder"].startswith(f"{project.home}/launch/") and run.result["files"] == []
    assert "Use tabs." in run.result["prompt"]
