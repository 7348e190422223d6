import json

import pytest

from tests.support.model_server import bash, call, say

pytestmark = pytest.mark.slow

SERVER = "(while sleep 0.05; do echo tick; done >> server.txt &); until test -s server.txt; do sleep 0.05; done"


def trust(project, keys, files=None):
    project.commit({".devcontainer/web/devcontainer.json": json.dumps(keys), **(files or {})})
    project.cli("trust").expect(0)


def test_its_folder_and_its_server_under_the_rules(project):
    keys = {"workspaceFolder": "/srv/shop", "postCreateCommand": "cp /srv/shop/a.txt ~", "postStartCommand": SERVER}
    policy = "deny: ['edit(locked/**)']\nask: ['read(private.txt)']\n"
    trust(project, keys, {"a.txt": "a\n", "private.txt": "plum", ".agent-box/policy.yaml": policy})
    run = project.run(
        call("write", path="/srv/shop/b.txt", content="b\n"),
        call("write", path="/srv/shop/locked/c", content="c"),
        bash(f"cd /workspaces/{project.repo.name}; cat ~/a.txt b.txt | tee d.txt; mkdir locked; touch locked/e"),
        call("grep", pattern="plum", path="/srv/shop"),
        call("grep", pattern="plum", path="/srv"),
        say("Done."),
    ).expect(0)
    written, denied, rolled_back, *searches = run.server.results
    assert written.startswith("Created b.txt") and "denied" in denied and "rolled back" in rolled_back
    assert not any("plum" in each for each in searches)
    assert run.result["changed_files"] == ["b.txt", "d.txt"] and project.read("d.txt") == "a\nb\n"
    project.replay(run.session).expect(0)


def test_a_target_is_built_and_its_folder_is_read_only_too(project):
    recipe = (
        f"FROM {project.env.pop('AGENT_BOX_IMAGE')} AS dev\nENV STAGE=work\nWORKDIR /app\nFROM dev\nENV STAGE=sale\n"
    )
    keys = {"build": {"dockerfile": "../Dockerfile", "target": "dev"}, "workspaceFolder": "/app"}
    trust(project, keys, {".devcontainer/Dockerfile": recipe, "a.txt": "a\n"})
    run = project.run(bash("echo $STAGE; cat /app/a.txt; touch /app/b"), say("Done."), mode="read-only").expect(0)
    assert "work\na\n" in run.server.results[0] and "Read-only file system" in run.server.results[0]
