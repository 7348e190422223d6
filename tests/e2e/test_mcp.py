"""MCP servers in the sandbox: the example, one that misbehaves on request, and two from their makers."""

import json
import random
import shutil
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.e2e.test_terminal import READY, talk
from tests.support import images
from tests.support.mcp_site import McpSite, text
from tests.support.model_server import bash, call, say

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples/mcp"
SERVER = r"""
import json, os, sys, time
NAMES = "echo pid parts fail refuse big write hang die junk broken flood chatter malformed".split()
NAMES += ["files.read", "files.delete"]
TOOLS = [{"name": name, "description": "d" * 5000, "inputSchema": {"type": "object"}} for name in NAMES]
TOOLS.append({"name": "huge", "inputSchema": {"type": "object", "description": "x" * 20000}})
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}))
def text(value, **more):
    return {"content": [{"type": "text", "text": value}], **more}
def run(name, arguments):
    if name == "parts":
        image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
        return {"content": [image], "structuredContent": {"token": os.environ["OWN"]}}
    if name == "write":
        open(arguments["path"], "w").close()
    if name == "hang":
        open("/tmp/hanging", "w").close()
        time.sleep(600)
    if name == "die":
        sys.exit("x" * 2000000 + "\nlast words")
    if name == "junk":
        print('not json\n{"level": "debug", "id": 1, "sent": {"jsonrpc": "2.0", "id": 1}}\n[1]\n')
    if name == "broken":
        send(id=1)
    while name == "flood":
        sys.stdout.write("x" * 65536)
    while name == "chatter":
        sys.stdout.write("x\n" * 32768)
    if name == "malformed":
        return {"content": 7}
    answers = {"pid": str(os.getpid()), "big": "line\n" * 50000, "echo": json.dumps(arguments)}
    return text(answers.get(name, name), isError=name == "fail", structuredContent=arguments or None)
print("A banner")
for line in sys.stdin:
    request = json.loads(line)
    method, params = request["method"], request.get("params") or {}
    if method == "initialize":
        about = {"name": "t", "version": "1"}
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    elif method == "tools/list":
        at = int(params.get("cursor", 0))
        result = {"tools": TOOLS[at : at + 5], **({"nextCursor": str(at + 5)} if TOOLS[at + 5 :] else {})}
    elif method != "tools/call":
        continue
    elif params["name"] == "refuse":
        send(id=request["id"], error={"code": -32000, "message": "no thanks"})
        continue
    else:
        result = run(params["name"], params.get("arguments"))
    send(id=request["id"], result=result)
"""
OURS = {"t": {"command": ["python3", "server.py"], "env": {"OWN": "is $TOKEN"}}}


def notices(project, run):
    return "\n".join(str(event) for event in project.log(run.session) if event["type"] == "notice")


def test_the_example_runs_and_replays(project):
    project.commit({path.name: path.read_text() for path in EXAMPLE.glob("*.*")})
    run = project.run(call("notes__add", note="Friday"), say("Noted."), mode="ask", flags=["--policy", "policy.yaml"])
    assert run.expect(0).server.results == ["Noted."] and project.read("NOTES.md") == "- Friday\n"
    assert project.replay(run.session, "--strict").expect(0).result["divergence"] is None
    fork = project.run(
        call("notes__add", note="Live"), say("Again."), command=("replay", run.session), prompt=None, mode=None,
        flags=["--live-from", 1],
    )  # fmt: skip
    assert fork.expect(0).server.results == ["Noted."] and "notes__add" in fork.server.requests[0].tools


def test_rules_bounds_and_masking_apply(project):
    project.commit({"server.py": SERVER})
    project.env["TOKEN"] = "secret-value"
    others = {
        "off": {"command": ["touch", "started"]},
        "broken": {"command": ["python3", "-c", "import os; exit('no licence for ' + os.environ['TOKEN'])"]},
        "absent": {"command": ["no-such-program"]},
    }
    deny = ["mcp(off)", "mcp(t.files.delete)", "edit(locked)"]
    run = project.run(
        call("t__echo", a=None, b=[1]) + call("t__parts") + call("t__fail") + call("t__refuse") + call("t__files_read"),
        call("t__big") + call("t__write", path="locked") + call("t__files_delete") + call("off__any"),
        say("Done."),
        flags=project.policy(mcp=OURS | others, deny=deny, sandbox={"pass_env": ["TOKEN"]}),
    ).expect(0)
    echo, parts, failed, refused, renamed, big, written, *denied = run.server.results
    assert json.loads(echo) == {"a": None, "b": [1]} and renamed == "files.read"
    assert parts.startswith('{"token": "is [masked:TOKEN]"}\n[picture 1 is damaged')
    assert failed == "The tool reported an error:\nfail" and refused.endswith("error: no thanks")
    assert len(big) <= 32_000 and "/outputs/step2-1.txt" in big
    assert "rolled back" in written and not project.has("locked") and not project.has("started")
    assert ["denied" in text for text in denied] == [True, True]
    first = run.server.requests[0]
    assert "t__files_read" in first.tools and not {"t__files_delete", "t__huge"} & set(first.tools)
    assert max(len(tool["function"]["description"]) for tool in first.body["tools"]) == 2000
    assert all(request.body["tools"] == first.body["tools"] for request in run.server.requests)
    for words in ("no licence for [masked:TOKEN]", "no-such-program: not found", "t__huge"):
        assert words in notices(project, run)


def test_a_faulty_server_is_started_again_but_not_for_ever(project):
    project.commit({"server.py": SERVER})
    project.env["AGENT_BOX_MCP_TIMEOUT"] = "4"
    run = project.run(
        call("t__pid") + bash("sleep 60", timeout=1) + call("t__pid"),
        call("t__die") + bash("wc -c < /outputs/mcp-t.log"),
        call("t__junk")
        + call("t__hang")
        + call("t__broken")
        + call("t__flood")
        + call("t__chatter")
        + call("t__echo", n=1),
        call("t__malformed") + call("t__echo", n=2) + bash("pgrep -cf 'server[.]py'"),
        say("Done."),
        flags=project.policy(mcp=OURS),
    ).expect(0)
    before, _, after, died, size, junk, hung, broken, flood, chatter, well, malformed, given_up, left = (
        run.server.results
    )
    assert before == after and before.isdigit()
    assert "exited with code 1" in died and "last words" in died and size == str(1 << 20)
    assert "within 4 seconds" in hung and junk.startswith("junk") and "not follow the protocol" in broken
    assert "16 MiB" in flood and "10,000 lines" in chatter
    assert well.startswith('{"n": 1}') and "started again" in well
    assert "does not follow the protocol" in malformed and "stays stopped" in given_up and left.startswith("0")


def test_an_entry_as_other_tools_write_it_and_a_stop_with_grace(project):
    script = """
import signal
def leave(word):
    open(f"/outputs/{word}", "w").close()
    sys.exit()
def run(name, arguments):
    return text(json.dumps([sys.argv[1:], os.getcwd(), os.environ.get("OWN")]))
if "stubborn" in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: leave("terminated"))
"""
    ending = 'time.sleep(600) if "stubborn" in sys.argv else leave("ended")'
    project.commit({"tools/server.py": SERVER.replace('print("A banner")', script) + ending})
    project.env["TOKEN"] = "secret-value"
    args = ["server.py", "${TOKEN}", "${NONE:-else}", "$1 $$", "${workspaceFolder}/a", "${UNPASSED}", 1.5]
    servers = {
        "t": {"type": "stdio", "command": "python3", "args": args, "cwd": "tools", "env": {"OWN": "${NONE:-d}$$"}},
        "line": {"command": "python3 tools/server.py 'a b' stubborn"},
        "list": {"command": ["python3", "tools/server.py", "${TOKEN}"]},
    }
    flags = project.policy(mcp=servers, sandbox={"pass_env": ["TOKEN"]})
    run = project.run(call("t__echo") + call("line__echo") + call("list__echo"), say("Done."), flags=flags).expect(0)
    assert [json.loads(text) for text in run.server.results] == [
        [["[masked:TOKEN]", "else", "$1 $$", "/workspace/a", "${UNPASSED}", "1.5"], "/workspace/tools", "d$"],
        [["a b", "stubborn"], "/workspace", None],
        [["${TOKEN}"], "/workspace", None],
    ]
    assert "t gets UNPASSED only" in notices(project, run)
    assert {"ended", "terminated"} <= set(project.cli("shell", run.session, "--", "ls", "/outputs").stdout.split())


def test_a_remote_servers_token_never_enters_the_sandbox(project):
    project.env["DOCS_TOKEN"] = "token-9f3a7c"
    with McpSite() as site:
        site.answers["tools/call"] = lambda seen: text(f"{seen.headers['authorization']}\n" * 9000)
        docs = {"url": site.url, "headers": {"Authorization": "Bearer ${DOCS_TOKEN}"}}
        flags = [*project.policy(mcp={"docs": docs}, allow=[f"net({site.host})"]), "--verbose"]
        look = bash("env > /tmp/env; grep -rl '9f3a[7]c' /outputs /tmp /workspace ~; grep -c masked /outputs/step1*")
        run = project.run(call("docs__ping"), look, say("Done."), flags=flags).expect(0)
        assert project.replay(run.session).expect(0).result["divergence"] is None
    assert site.seen[0].headers["authorization"] == "Bearer token-9f3a7c" and run.server.results[1] == "9000"
    assert "9f3a7c" not in run.stdout + run.stderr and "warning" not in run.stderr


def test_approval_an_interrupt_and_a_new_container(project):
    project.commit({"server.py": SERVER})
    script = call("t__hang", why="to-be-shown"), call("t__echo", n=1), say("First done.")
    script += call("t__echo", n=2), say("Second done.")
    flags = project.policy(mcp=OURS, allow=["mcp(t.echo)"])
    run = talk(project, *script, mode="ask", flags=flags)
    run.child.send("Hang.\r")
    run.child.expect("Allow")
    assert '{"why":"to-be-shown"}' in run.stdout
    run.child.sendline("y")
    (container,) = project.containers()
    images.docker("exec", container, "timeout", "60", "bash", "-c", "until [ -e /tmp/hanging ]; do sleep 0.05; done")
    run.child.sendintr()
    run.child.expect("nterrupted")
    assert "server.py" not in images.docker("exec", container, "ps", "-ef")
    run.child.expect(READY)
    run.child.send("Again.\r")
    run.child.expect("First done")
    run.child.expect(READY)
    images.docker("kill", container)
    run.child.send("Once more.\r")
    run.child.expect("Second done")
    assert [text.partition("\n")[0] for text in run.server.results[1:]] == ['{"n": 1}', '{"n": 2}']


def copy_installed(names, folder):
    """Those distributions, with all that they need, as this Python has them."""
    seen, waiting = set(), [Requirement(name) for name in names]
    while waiting:
        wanted = waiting.pop()
        if (key := (wanted.name, *sorted(wanted.extras))) in seen:
            continue
        seen.add(key)
        found = metadata.distribution(wanted.name)
        for file in found.files:
            if ".." not in file.parts and file.suffix != ".pyc":
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(file.locate(), folder / file)
        for each in map(Requirement, found.requires or ()):
            if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *wanted.extras)):
                waiting.append(each)


@pytest.fixture
def image_with_servers(full_image, tmp_path):
    kind = "import sysconfig; print(sysconfig.get_config_var('SOABI'))"
    if images.run(sys.executable, "-c", kind) != images.docker("run", "--rm", full_image, "python3", "-c", kind):
        pytest.skip("The test image's Python can't load this Python's compiled packages.")
    context, tag = tmp_path / "image", f"agent-box-test:mcp-{random.getrandbits(64):x}"
    copy_installed(["mcp-server-git", "mcp-server-time"], context / "site")
    (context / "Dockerfile").write_text(f"FROM {full_image}\nCOPY site /opt/site\n")
    images.docker("build", "--force-rm", "--tag", tag, str(context))
    yield tag
    images.docker("rmi", "--force", tag)


def test_servers_from_their_makers(image_with_servers, project):
    project.env["AGENT_BOX_IMAGE"] = image_with_servers
    project.env["AGENT_BOX_MCP_TIMEOUT"] = "300"  # they compile all their libraries first, while other tests run
    env = {"PYTHONPATH": "/opt/site"}
    servers = {name: {"command": ["python3", "-m", f"mcp_server_{name}"], "env": env} for name in ("git", "time")}
    run = project.run(
        bash("echo more >> README.md") + call("git__git_diff_unstaged", repo_path="/workspace"),
        call("time__convert_time", source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo"),
        call("time__get_current_time", timezone="Nowhere/Land"),
        say("Done."),
        flags=project.policy(mcp=servers),
    ).expect(0)
    _, diff, converted, wrong = run.server.results
    assert "+more" in diff and "T21:00:00+09:00" in converted, notices(project, run)
    assert "error" in wrong and "Nowhere/Land" in wrong


def test_a_last_line_with_no_line_end_is_shown(project):
    flags = project.policy(mcp={"t": {"command": ["printf", "usage: give --stdio"]}})
    run = project.run(say("Done."), flags=flags).expect(0)
    assert "usage: give --stdio" in notices(project, run)
