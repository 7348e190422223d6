"""What is asked of a cluster and what is made of its answers, with no cluster."""

import asyncio
import re
import subprocess
import sys
from dataclasses import replace

import pytest

from agent_box.policies.documents import read_document, validate
from agent_box.policies.errors import PolicyError
from agent_box.runner.config.schemas import KubernetesKeys, UserFile
from agent_box.sandbox.engine import Build, Caps, ContainerSpec, ImageSpec, SidecarSpec
from agent_box.sandbox.errors import MissingPrograms, SandboxError
from agent_box.sandbox.kubernetes import isolation, jobs, manifests, status
from agent_box.sandbox.kubernetes.cluster import Cluster
from agent_box.sandbox.kubernetes.engine import KubernetesEngine
from agent_box.sandbox.kubernetes.kubectl import Refusal

OWNER = manifests.Owner("machine", "/Users/Zoë B/" + "long/" * 40)
SPEC = ContainerSpec("abc", "image:1", ["python3"], Caps(1 << 30, 1.5, runtime="gvisor"))
TEMPLATE = """
kubernetes:
  ephemeral_storage: 2g
  pod_template:
    metadata:
      labels: {team: tools, agent-box.sandbox: "no"}
    spec:
      nodeSelector: {pool: agents}
      tolerations: [{key: spot, operator: Exists, tolerationSeconds: 5}]
"""


def read(text):
    return validate(read_document(text.encode(), "config"), UserFile).config()


def pod(**state):
    return {"metadata": {}, "status": {"initContainerStatuses": [{"name": "first", "state": state}]}}


@pytest.mark.parametrize("make", [manifests.session_job, manifests.witness_job])
def test_every_pod_is_restricted_and_ends_by_itself(make):
    job = make("name", OWNER, SPEC, Cluster())
    assert job["spec"]["backoffLimit"] == 0
    assert job["spec"]["activeDeadlineSeconds"] > 0 and job["spec"]["ttlSecondsAfterFinished"] > 0
    assert all(re.fullmatch(r"[a-z0-9-]{1,63}", value) for value in job["metadata"]["labels"].values())
    spec = job["spec"]["template"]["spec"]
    assert spec["automountServiceAccountToken"] is False and spec["runtimeClassName"] == "gvisor"
    assert spec["securityContext"]["runAsNonRoot"] and spec["securityContext"]["seccompProfile"]
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        assert container["securityContext"] == {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
        assert container["resources"]["limits"] and "stdin" not in container
        assert "$" not in "".join(container["command"]).replace("$$", "")  # the kubelet would expand it


def test_the_caps_are_requested_once_and_a_sandbox_sees_only_its_own_door():
    relay, *boxes = manifests.session_job("name", OWNER, SPEC, Cluster())["spec"]["template"]["spec"]["containers"]
    assert [box["resources"]["limits"] for box in boxes] == [{"cpu": "1500m", "memory": "1073741824"}] * 3
    assert [box["resources"]["requests"]["cpu"] for box in boxes] == ["375m", "0m", "0m"]
    assert [box["volumeMounts"][0]["readOnly"] for box in boxes] == [False, False, True]
    for box in boxes:
        assert [each["name"] for each in box["volumeMounts"] if "door" in each["name"]] == [f"door-{box['name']}"]
    assert "data" not in [each["name"] for each in relay["volumeMounts"]]


def test_an_alias_is_mounted_as_the_workspace_is():
    spec = ContainerSpec("abc", "image:1", ["python3"], Caps(), aliases=("/srv/shop",))
    _, *boxes = manifests.session_job("name", OWNER, spec, Cluster())["spec"]["template"]["spec"]["containers"]
    for box in boxes:
        mounts = {each.pop("mountPath"): each for each in box["volumeMounts"]}
        assert mounts["/srv/shop"] == mounts["/workspace"]


def test_the_policy_denies_a_sandbox_both_ways_and_spares_the_witness():
    policy = manifests.isolating_policy()["spec"]
    assert policy.keys() == {"podSelector", "policyTypes"} and policy["policyTypes"] == ["Ingress", "Egress"]
    for make, selected in ((manifests.session_job, True), (manifests.witness_job, False)):
        labels = make("name", OWNER, SPEC, Cluster())["spec"]["template"]["metadata"]["labels"]
        assert (policy["podSelector"]["matchLabels"].items() <= labels.items()) == selected


def test_a_template_places_every_pod_and_cannot_unlock_it():
    cluster = Cluster(**read(TEMPLATE).kubernetes)
    for make in (manifests.witness_job, manifests.session_job):
        template = make("name", OWNER, SPEC, cluster)["spec"]["template"]
        assert template["spec"]["nodeSelector"] == {"pool": "agents"}
        assert template["spec"]["tolerations"] == [{"key": "spot", "operator": "Exists", "tolerationSeconds": 5}]
        assert template["metadata"]["labels"]["team"] == "tools"
    assert template["metadata"]["labels"]["agent-box.sandbox"] == "true"
    assert template["spec"]["containers"][1]["resources"]["limits"]["ephemeral-storage"] == str(2 << 30)
    for key in ("hostNetwork: true", "containers: []", "securityContext: {}"):
        with pytest.raises(PolicyError, match=key.partition(":")[0]):
            read(f"kubernetes: {{pod_template: {{spec: {{{key}}}}}}}")


def term(operator, key="a", **more):
    return {"podSelector": {"matchExpressions": [{"key": key, "operator": operator, **more}]}}


@pytest.mark.parametrize(
    ("spec", "opens"),
    [
        ({}, True),
        ({"egress": []}, False),
        ({"policyTypes": ["Ingress"]}, False),
        ({"policyTypes": ["Ingress"], "ingress": [{}]}, True),
        ({"podSelector": {"matchLabels": {"a": "1"}}}, True),
        ({"podSelector": {"matchLabels": {"a": "2"}}}, False),
        (term("In", values=["1"]), True),
        (term("NotIn", values=["1"]), False),
        (term("NotIn", "b", values=["1"]), True),
        (term("Exists", "b"), False),
        (term("DoesNotExist", "b"), True),
    ],
)
def test_another_policy_that_allows_the_pod_something_is_found(spec, opens):
    policy = {"metadata": {"name": "p"}, "spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{}]} | spec}
    assert isolation.openings([policy], {"a": "1"}) == (["p"] if opens else [])


def test_only_what_waiting_cannot_cure_fails_a_start():
    assert status.failure(pod(waiting={"reason": "PodInitializing"}), "i") is None
    assert status.failure(pod(terminated={"exitCode": 0}), "i") is None
    assert status.failure(pod(waiting={"reason": "ErrImagePull", "message": "pull QPS exceeded"}), "i") is None
    unpulled = status.failure(pod(waiting={"reason": "ErrImagePull", "message": "not\nfound."}), "i")
    assert "(ErrImagePull: not found)" in str(unpulled)
    bare = pod(terminated={"exitCode": 128, "message": 'exec: "bash": executable file not found in $PATH'})
    assert isinstance(status.failure(bare, "i"), MissingPrograms)
    full = [{"type": "Warning", "reason": "FailedCreate", "message": "exceeded quota: pods"}]
    assert status.refusal(full) is None and "exceeded quota" in str(status.lateness(None, full, 5))


def test_a_registry_or_webhook_that_is_down_is_waited_for_and_named_at_the_end():
    stuck = pod(waiting={"reason": "ImagePullBackOff", "message": "Back-off pulling image"})
    pulls = [{"type": "Warning", "message": each} for each in ("Failed to pull image: 503", "Error: ImagePullBackOff")]
    assert status.failure(stuck, "i") is None and "503" in str(status.lateness(stuck, pulls, 5))
    assert status.failure(pod(waiting={"reason": "ErrImagePull", "message": "i/o timeout"}), "i") is None
    assert status.refusal([{"reason": "FailedCreate", "message": 'Internal error: failed calling webhook "w"'}]) is None
    assert status.refusal([{"reason": "FailedCreate", "message": 'admission webhook "w" denied the request'}])


def test_a_death_is_explained():
    assert status.death(pod(running={}), "first") is None
    assert status.death(None, "first") == "its pod was deleted"
    assert status.death(pod(terminated={"reason": "OOMKilled"}), "first") == "it ran out of memory"
    evicted = {"metadata": {}, "status": {"phase": "Failed", "reason": "Evicted", "message": "Low on disk."}}
    assert status.death(evicted, "first") == "its pod ended (Evicted: Low on disk)"


def test_the_sweep_takes_only_pods_that_have_long_been_pending():
    def made(name, phase, minute):
        metadata = {"labels": {"agent-box.job": name}, "creationTimestamp": f"1970-01-01T00:0{minute}:00Z"}
        return {"metadata": metadata, "status": {"phase": phase}}

    pods = [made("old", "Pending", 1), made("new", "Pending", 9), made("busy", "Running", 1)]
    assert jobs.abandoned(pods, before=300) == ["old"]


def test_a_missing_permission_points_to_the_manifest():
    assert "rbac.yaml" in str(Refusal('Warning: old\nError: jobs.batch is forbidden: User "u" cannot create it\n'))
    assert "kubernetes.context" in str(Refusal('error: context "x" does not exist'))


@pytest.mark.parametrize(
    ("spec", "complete", "cause"),
    [
        (ImageSpec(), False, "No image is named"),
        (ImageSpec("i", ("less",)), False, "sandbox.packages"),
        (ImageSpec(build=Build("ci/Dockerfile", b"")), False, "can't build ci/Dockerfile"),
        (ImageSpec("i"), True, "lacks a program"),
    ],
)
def test_what_needs_a_build_is_refused(tmp_path, spec, complete, cause):
    with pytest.raises(SandboxError, match=f"{cause}.*push an image"):
        asyncio.run(KubernetesEngine(tmp_path, tmp_path, Cluster()).image(spec, print, complete=complete))


def test_a_missing_kubectl_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="kubectl can't be run"):
        asyncio.run(KubernetesEngine(tmp_path, tmp_path, Cluster()).start(SPEC))


def test_the_config_gives_a_cluster():
    assert set(KubernetesKeys.model_fields) == set(vars(Cluster()))
    assert Cluster(**read("kubernetes:\r\n  storage_size: 1g\r\n  context:\r\n").kubernetes) == Cluster(
        storage_size=1 << 30
    )
    assert read("engine:\nkubernetes:\n").engine == "docker"
    with pytest.raises(PolicyError, match=r"config:2.*namespace"):
        read("kubernetes:\n  namespace: My Team")


def test_docker_loads_nothing_of_kubernetes(tmp_path):
    code = (
        "import sys, agent_box.runner.api.session, agent_box.runner.cli.doctor, agent_box.runner.config.schemas\n"
        "from agent_box.runner.environment.engines import *\n"
        "open_engine(None, Home(Path.cwd()), UserConfig()), AllEngines(Home(Path.cwd()))\n"
        "print([name for name in sys.modules if 'kubernetes' in name])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True) == "[]\n"


def test_a_sidecar_gets_only_its_own_data_and_stays_restricted():
    sidecar = SidecarSpec(name="My_DB", image="db:1", command=("run", "$(HOME)"), user="0", data=("/data",))
    spec = replace(SPEC, sidecars=(sidecar,), host_names=("My_DB",))
    made = manifests.session_job("job", OWNER, spec, Cluster())["spec"]["template"]["spec"]
    _, service = made["initContainers"]
    assert re.fullmatch(r"service-my-db-\w{6}", service["name"]) and service["args"] == ["run", "$$(HOME)"]
    assert [mount["subPath"].partition("/")[0] for mount in service["volumeMounts"]] == [service["name"]]
    assert service["securityContext"] == {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    assert made["hostAliases"] == [{"ip": "127.0.0.1", "hostnames": ["my-db"]}]


@pytest.mark.parametrize(
    ("entrypoint", "command", "args"), [(None, None, ["run"]), (("init",), ["init"], ["run"]), ((), ["run"], None)]
)
def test_a_sidecars_entrypoint_is_kept_replaced_or_cleared(entrypoint, command, args):
    spec = replace(SPEC, sidecars=(SidecarSpec(name="db", image="db:1", entrypoint=entrypoint, command=("run",)),))
    _, service = manifests.session_job("job", OWNER, spec, Cluster())["spec"]["template"]["spec"]["initContainers"]
    assert (service.get("command"), service.get("args")) == (command, args)
