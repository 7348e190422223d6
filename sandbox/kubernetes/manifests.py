"""What is asked of the cluster. Every pod is within the restricted Pod Security Standard."""

import hashlib
import json
import math
from dataclasses import dataclass
from importlib import resources

from agent_box.sandbox.engine import (
    ACCOUNT_ENTRIES,
    HOME,
    HOME_LABEL,
    OUTPUTS,
    SESSION_LABEL,
    UID,
    WORKSPACE,
    Caps,
    ContainerSpec,
)
from agent_box.sandbox.kubernetes.cluster import Cluster
from agent_box.sandbox.kubernetes.inside import DATA, DOOR, DOORS
from agent_box.sandbox.kubernetes.kubectl import Json

JOB_LABEL = "agent-box.job"
# A container starts once, and the volumes end with the pod. So it has one for set-up, one after it, and one that reads.
WRITERS = ("first", "second")
READER = "read-only"
RELAY = "relay"
WITNESS = "witness"
FINISHED_SECONDS = 10  # for which a pod that ended can still say why
_PROGRAM = "AGENT_BOX_PROGRAM"
_SMALL = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}}
_ACCOUNT = (ACCOUNT_ENTRIES["passwd"], ACCOUNT_ENTRIES["group"])


@dataclass(frozen=True)
class Owner:
    """The state folder that owns some objects.

    Runners on several machines may share a namespace, with the same path.
    """

    machine: str
    home: str

    @property
    def label(self) -> str:
        """The value of the home label on its objects."""
        return _digest(f"{self.machine}\0{self.home}")  # a label's value can't hold a path

    def selector(self, session: str | None = None) -> str:
        """Returns the kubectl option that selects its objects, or one session's."""
        return f"--selector={HOME_LABEL}={self.label}" + (f",{SESSION_LABEL}={session}" if session else "")

    def claim_name(self, session: str) -> str:
        """Returns the name of a session's volume claim."""
        return f"agent-box-{_digest(self.label + session)}"

    def metadata(self, name: str, session: str) -> Json:
        """Returns the name, labels and annotations for one of its objects."""
        labels = {HOME_LABEL: self.label, SESSION_LABEL: session, JOB_LABEL: name}
        return {"name": name, "labels": labels, "annotations": {HOME_LABEL: self.home}}


def call(function: str, *arguments: object) -> list[str]:
    """Returns the command for an exec of one of `inside`'s functions.

    Its source is in the pod, since a URL must be short.
    """
    return _python(f"import os; exec(os.environ['{_PROGRAM}'])", function, *arguments)


def session_job(name: str, owner: Owner, spec: ContainerSpec, cluster: Cluster) -> Json:
    """Returns the Job for a session's pod: its sandboxes and their relay."""
    sandboxes = (*WRITERS, READER)
    waiting = ("wait", cluster.start_timeout + 90)  # a witness may have to start first
    doors = [_mount(f"door-{each}", f"{DOORS}/{each}") for each in (*sandboxes, RELAY)]
    relay = _helper(RELAY, spec, cluster, *waiting) | {"volumeMounts": [*doors, _mount(f"door-{RELAY}", DOOR)]}
    prepare = _helper("prepare", spec, cluster, "prepare", *_ACCOUNT) | {"volumeMounts": [_mount("data", DATA)]}
    claimed = {"persistentVolumeClaim": {"claimName": owner.claim_name(spec.session)}}
    shared_memory = {"medium": "Memory", "sizeLimit": "1Gi"}
    pod = {
        "initContainers": [prepare],
        "containers": [
            relay,
            *(_container(each, spec, cluster, *waiting) | _sandbox(each, spec, cluster) for each in sandboxes),
        ],
        "volumes": [
            {"name": "data", **(claimed if cluster.storage_class else {"emptyDir": {}})},
            *({"name": door["name"], "emptyDir": {}} for door in doors),
            *({"name": f"shm-{each}", "emptyDir": shared_memory} for each in sandboxes),
        ],
    }
    return _job(owner.metadata(name, spec.session), pod, spec, cluster.deadline)


def witness_job(name: str, owner: Owner, spec: ContainerSpec, cluster: Cluster) -> Json:
    """Returns the Job for the pod that isolation is tested against."""
    container = _helper(WITNESS, spec, cluster, "witness", 60)
    container["env"].append({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}})
    return _job(owner.metadata(name, spec.session), {"containers": [container]}, spec, cluster.start_timeout + 60)


def network_policy(pod: Json, *, admits: str | None = None) -> Json:
    """Returns a NetworkPolicy that denies all, but for connections from the job `admits`.

    The pod owns it, so it holds until the pod has gone.
    """
    metadata = pod["metadata"]
    name = metadata["labels"][JOB_LABEL]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
    labels = {key: metadata["labels"][key] for key in (HOME_LABEL, SESSION_LABEL)}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name, "labels": labels, "ownerReferences": [owner]},
        "spec": {
            "podSelector": {"matchLabels": {JOB_LABEL: name}},
            "policyTypes": ["Ingress"] if admits else ["Ingress", "Egress"],
            "ingress": [{"from": [{"podSelector": {"matchLabels": {JOB_LABEL: admits}}}]}] if admits else [],
        },
    }


def claim(owner: Owner, session: str, cluster: Cluster) -> Json:
    """Returns the PersistentVolumeClaim for a session."""
    return {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": owner.metadata(owner.claim_name(session), session),
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": cluster.storage_class,
            "resources": {"requests": {"storage": str(cluster.storage_size)}},
        },
    }


def _job(metadata: Json, pod: Json, spec: ContainerSpec, deadline: float) -> Json:
    """Wraps a pod in a Job, because the cluster removes a Job that has finished, as it never does a bare pod."""
    common = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": 1,
        "runtimeClassName": spec.caps.runtime,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": UID,
            "runAsGroup": UID,
            "fsGroup": UID,
            "fsGroupChangePolicy": "OnRootMismatch",
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    template = {"metadata": {key: metadata[key] for key in ("labels", "annotations")}, "spec": common | pod}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": math.ceil(deadline),
            "ttlSecondsAfterFinished": FINISHED_SECONDS,
            "template": template,
        },
    }


def _container(name: str, spec: ContainerSpec, cluster: Cluster, function: str, *arguments: object) -> Json:
    return {
        "name": name,
        "image": spec.image,
        "imagePullPolicy": cluster.image_pull_policy,
        "command": _python(_source(), function, *arguments),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }


def _helper(name: str, spec: ContainerSpec, cluster: Cluster, function: str, *arguments: object) -> Json:
    own = {"workingDir": "/", "resources": _SMALL, "env": [{"name": _PROGRAM, "value": _source()}]}
    return _container(name, spec, cluster, function, *arguments) | own


def _sandbox(name: str, spec: ContainerSpec, cluster: Cluster) -> Json:
    # Only one works at a time, so the first's request stands for them all.
    requests = _amounts(spec.caps, cluster.request_share if name == WRITERS[0] else 0)
    workspaces = (WORKSPACE, *spec.aliases)
    return {
        "workingDir": WORKSPACE,
        "env": [{"name": "HOME", "value": HOME}],
        "resources": {"requests": requests, "limits": _amounts(spec.caps, 1)},
        "volumeMounts": [
            *(_mount("data", path, subPath="workspace", readOnly=name == READER) for path in workspaces),
            _mount("data", OUTPUTS, subPath="outputs"),
            _mount("data", HOME, subPath="home"),
            *(_mount("data", f"/etc/{table}", subPath=table, readOnly=True) for table in ("passwd", "group")),
            _mount(f"door-{name}", DOOR),
            _mount(f"shm-{name}", "/dev/shm"),
        ],
    }


def _amounts(caps: Caps, share: float) -> Json:
    return {"cpu": f"{math.ceil(caps.cpus * share * 1000)}m", "memory": str(math.ceil(caps.memory_bytes * share))}


def _mount(volume: str, path: str, **more: object) -> Json:
    return {"name": volume, "mountPath": path, **more}


def _python(code: str, function: str, *arguments: object) -> list[str]:
    return ["python3", "-I", "-S", "-c", code, function, json.dumps(arguments)]


def _source() -> str:
    return resources.files("agent_box.sandbox.kubernetes").joinpath("inside.py").read_text("utf-8")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:20]
