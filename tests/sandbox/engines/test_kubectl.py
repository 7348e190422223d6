"""The engine's calls, to a script that stands in for kubectl."""

import asyncio
import json
import os

import pytest

from agent_box.sandbox.engine import Caps, ContainerSpec
from agent_box.sandbox.errors import SandboxError
from agent_box.sandbox.kubernetes import kubectl
from agent_box.sandbox.kubernetes.cluster import Cluster
from agent_box.sandbox.kubernetes.engine import KubernetesEngine

RUNNING = {"state": {"running": {}}, "imageID": "sha256:1"}
OURS = ("relay", "first", "second", "read-only")
WITH_SIDECARS = {
    "metadata": {"name": "pod"},
    "spec": {"containers": [{"name": name} for name in ("added", *OURS)]},
    "status": {
        "initContainerStatuses": [{"name": "native-sidecar", **RUNNING}],
        "containerStatuses": [{"name": "added", "state": {}}, *({"name": name, **RUNNING} for name in OURS)],
    },
}


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """`stand_in(script)` makes that kubectl, and returns the file of its calls. It runs in the test's folder."""
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(kubectl, "_RETRY_SECONDS", 0)

    def make(script):
        (tmp_path / "kubectl").write_text(f'#!/bin/sh\ncd "{tmp_path}"\necho "$1 $2 $3 $4" >> calls\n{script}\n')
        (tmp_path / "kubectl").chmod(0o755)
        return tmp_path / "calls"

    return make


def test_the_policy_comes_before_the_pod_which_starts_despite_sidecars(stand_in, tmp_path):
    (tmp_path / "pods").write_text(json.dumps({"items": [WITH_SIDECARS]}))
    stand_in("""case "$*" in
        create*) cat >> made; echo >> made; echo {} ;;
        exec*) printf +; exec cat ;;
        *Pending*) echo '{"items": []}' ;;
        get*) cat pods ;;
    esac""")

    async def start():
        engine = KubernetesEngine(tmp_path, tmp_path, Cluster(accept_open_network=True, start_timeout=5))
        await engine.start(ContainerSpec("abc", "image:1", ["bash"], Caps()))
        await engine.aclose()
        return await engine.image_id("image:1")

    assert asyncio.run(start()) == "sha256:1"
    assert [json.loads(line)["kind"] for line in (tmp_path / "made").read_text().splitlines()] == [
        "NetworkPolicy",
        "Job",
    ]


def test_a_webhook_that_is_down_is_waited_for(stand_in):
    calls = stand_in("[ $(wc -l < calls) = 3 ] && echo {} || { echo 'Error: failed calling webhook' >&2; exit 1; }")
    assert asyncio.run(kubectl.Kubectl(Cluster()).create({})) == {}
    with pytest.raises(SandboxError, match="failed calling webhook"):
        asyncio.run(kubectl.Kubectl(Cluster(start_timeout=0)).create({}))
    assert len(calls.read_text().splitlines()) == 4


def test_a_policy_that_exists_will_do(stand_in):
    calls = stand_in("echo 'Error from server (AlreadyExists): \"p\" already exists' >&2; exit 1")
    asyncio.run(kubectl.Kubectl(Cluster()).ensure({}))
    assert calls.read_text().startswith("create")


@pytest.mark.parametrize(
    "script",
    [
        pytest.param('case "$*" in *--interactive=false*) touch gone ;; esac', id="a kuberc that asks"),
        pytest.param('case "$*" in *--inter*) echo "unknown flag" >&2; exit 1 ;; esac; touch gone', id="before 1.29"),
    ],
)
def test_a_delete_deletes(stand_in, tmp_path, script):
    stand_in(script)
    asyncio.run(kubectl.Kubectl(Cluster()).delete("jobs", "name"))
    assert (tmp_path / "gone").exists()
