"""The organisation's `hosts`, against real connections and a real engine."""

import asyncio
import json

import pytest

from agent_box.sandbox.docker.engine import DockerEngine
from agent_box.sandbox.engine import ImageSpec
from agent_box.sandbox.errors import SandboxError
from tests.support.model_server import bash
from tests.support.web import Site


def set_ceilings(project, **keys):
    (project.folder / "org.yaml").write_text(json.dumps(keys))
    project.env["AGENT_BOX_SYSTEM_POLICY"] = str(project.folder / "org.yaml")


def test_set_up_commands_and_servers_reach_only_listed_hosts(project):
    with Site() as listed, Site() as other:
        set_ceilings(project, hosts=[listed.name])
        server = f"127.0.0.1:{other.server_port}"
        flags = project.policy(
            allow=[f"net({listed.name})", f"net({other.name})", f"net({server})"],
            sandbox={"setup": [f"curl {listed.name}/setup {other.name}; true"], "setup_hosts": [other.name]},
            mcp={"docs": {"url": f"http://{server}/mcp"}},
        )
        run = project.run(bash(f"curl {listed.name}/agent {other.name}"), flags=flags).expect(0)
    assert (listed.paths, other.paths) == (["/setup", "/agent"], [])
    refused = {each["target"] for each in run.result["denials"] if "organisation's hosts" in each["reason"]}
    assert refused == {other.name, server}


@pytest.mark.parametrize("default", [True, False])
def test_an_engine_builds_nothing_that_turns_out_to_be_needed(image, tmp_path, default):
    async def prepare():
        engine = DockerEngine(tmp_path, default_base="never-built")
        spec = ImageSpec(None if default else image, ("never-added",), no_builds="the ceiling holds")
        try:
            await engine.image(spec, pytest.fail)
        finally:
            await engine.aclose()

    with pytest.raises(SandboxError, match="the ceiling holds; pass --image"):
        asyncio.run(prepare())


@pytest.mark.slow
def test_commands_without_a_mode_flag_come_down_to_max_mode(project):
    session = project.run(bash("echo made > /outputs/a"), flags=["--approve", "effects"]).expect(0).session
    kept = project.run(bash("touch b"), flags=["--changes", "keep"]).expect(0).session
    audit = project.folder / "audit.jsonl"
    set_ceilings(project, max_mode="edit", allow=["bash(python3 -m unittest)"], audit_log=str(audit))
    copied = project.cli("cp", f"{session}:/outputs/a", project.folder / "a").expect(0)
    assert "now in edit mode, and approves commands" in copied.stderr
    assert (project.folder / "a").read_text() == "made\n"
    assert "now in edit mode" in project.cli("apply", kept, "--branch", "work").expect(0).stderr
    assert project.git("ls-tree", "--name-only", "work").split() == ["README.md", "b"]
    assert "refused" not in [json.loads(line)["type"] for line in audit.read_text().splitlines()]
    assert "both tests pass" in project.cli("demo").expect(0).stdout


def test_a_blocked_demo_offers_nothing_of_the_session_that_it_removes(project):
    set_ceilings(project, max_mode="edit")
    said = project.cli("demo").expect(3).stderr
    assert "needs approval" in said and "Kept" not in said and "agent-box diff" not in said


def test_a_batch_says_once_what_a_ceiling_leaves_out(project):
    set_ceilings(project, lock_allow=True)
    entries = project.folder / "batch.jsonl"
    entries.write_text('{"id": "a", "prompt": "One."}\n{"id": "b", "prompt": "Two."}\n')
    run = project.run(command=("batch", entries), prompt=None, flags=["--allow", "bash(*)"]).expect(0)
    assert run.stderr.count("these allow rules don't count") == 1


@pytest.mark.slow
def test_the_audit_log_gets_a_cached_set_ups_hosts_only_with_rebuild(project):
    log = project.folder / "audit.jsonl"
    with Site() as mirror:
        flags = project.policy(sandbox={"setup": [f"curl -fsS {mirror.name}"], "setup_hosts": [mirror.name]})
        project.run(flags=flags).expect(0)
        set_ceilings(project, audit_log=str(log))
        project.run(flags=flags).expect(0)
        assert mirror.name not in log.read_text()
        project.run(flags=[*flags, "--rebuild"]).expect(0)
    entries = map(json.loads, log.read_text().splitlines())
    assert [each["target"] for each in entries if each["type"] == "host" and each["allowed"]] == [mirror.name]
