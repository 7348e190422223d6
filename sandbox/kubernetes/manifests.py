"""What is asked of the cluster. Every pod is within the restricted Pod Security Standard."""

import hashlib
import json
import math
import re
from dataclasses import dataclass
from importlib import resources

from agent_box.sandbox import boot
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
    SidecarSpec,
)
from agent_box.sandbox.kubernetes.cluster import Cluster
from agent_box.sandbox.kubernetes.inside import DATA, DOOR, DOORS
from agent_box.sandbox.kubernetes.kubectl import Json

JOB_LABEL = "agent-box.job"
SANDBOX_LABEL = "agent-box.sandbox"
# A container starts once, and the volumes end with the pod. So it has one for set-up, one after it, and one that reads.
WRITERS = ("first", "second")
READER = "read-only"
RELAY = "relay"
WITNESS = "witness"
PREPARE = "prepare"
CONTAINERS = (PREPARE, RELAY, *WRITERS, READER, WITNESS)  # a webhook may add others
SERVICE = "service-"  # starts the name of a sidecar
FINISHED_SECONDS = 10  # for which a pod that ended can still say why
_PROGRAM = "AGENT_BOX_PROGRAM"
_SMALL = {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "500m", "memory": "128Mi"}}
_UNPRIVILEGED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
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
    services = [_sidecar(each, spec, cluster) for each in spec.sidecars]
    data = [mount["subPath"] for each in services for mount in each["volumeMounts"]]
    prepare = _helper(PREPARE, spec, cluster, "prepare", *_ACCOUNT, *data) | {"volumeMounts": [_mount("data", DATA)]}
    claimed = {"persistentVolumeClaim": {"claimName": owner.claim_name(spec.session)}}
    room = {"sizeLimit": str(cluster.ephemeral_storage)} if cluster.ephemeral_storage else {}
    shared_memory = {"medium": "Memory", "sizeLimit": "1Gi"}
    pod: Json = {
        "initContainers": [prepare, *services],
        "containers": [
            relay,
            *(_container(each, spec, cluster, *waiting) | _sandbox(each, spec, cluster) for each in sandboxes),
        ],
        "volumes": [
            {"name": "data", **(claimed if cluster.storage_class else {"emptyDir": room})},
            *({"name": door["name"], "emptyDir": {}} for door in doors),
            *({"name": f"shm-{each}", "emptyDir": shared_memory} for each in sandboxes),
        ],
    }
    if spec.host_names:
        pod["hostAliases"] = [{"ip": "127.0.0.1", "hostnames": [_dns_name(each) for each in spec.host_names]}]
    metadata = owner.metadata(name, spec.session)
    metadata["labels"][SANDBOX_LABEL] = "true"
    return _job(metadata, pod, spec, cluster, cluster.deadline)


def sidecar_name(service: str) -> str:
    """Returns the name of a service's container. Two that differ only in what a name can't hold still get two."""
    plain = re.sub(r"[^a-z0-9]+", "-", service.lower()).strip("-")[:40]
    return f"{SERVICE}{plain}" + ("" if plain == service else f"-{_digest(service)[:6]}")


def witness_job(name: str, owner: Owner, spec: ContainerSpec, cluster: Cluster) -> Json:
    """Returns the Job for the pod that isolation is tested against."""
    container = _helper(WITNESS, spec, cluster, "witness", 60)
    container["env"].append({"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}})
    pod = {"containers": [container]}
    return _job(owner.metadata(name, spec.session), pod, spec, cluster, cluster.start_timeout + 60)


def isolating_policy() -> Json:
    """Returns the NetworkPolicy that denies every sandbox in the namespace all traffic.

    It is shared and stays, since one that a pod owned could be made only once that pod existed.
    """
    return _policy({"name": "agent-box-sandboxes"}, {SANDBOX_LABEL: "true"}, {"policyTypes": ["Ingress", "Egress"]})


def witness_policy(pod: Json, admits: str) -> Json:
    """Returns a NetworkPolicy that admits only the job `admits` to a witness. The pod owns it, so it goes with that."""
    metadata = pod["metadata"]
    name = metadata["labels"][JOB_LABEL]
    owner = {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
    labels = {key: metadata["labels"][key] for key in (HOME_LABEL, SESSION_LABEL)}
    rules = {"policyTypes": ["Ingress"], "ingress": [{"from": [{"podSelector": {"matchLabels": {JOB_LABEL: admits}}}]}]}
    return _policy({"name": name, "labels": labels, "ownerReferences": [owner]}, {JOB_LABEL: name}, rules)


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


def _policy(metadata: Json, selects: Json, rules: Json) -> Json:
    spec = {"podSelector": {"matchLabels": selects}, **rules}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}


def _job(metadata: Json, pod: Json, spec: ContainerSpec, cluster: Cluster, deadline: float) -> Json:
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
    given = cluster.pod_template
    template = {
        "metadata": {key: given.get("metadata", {}).get(key, {}) | metadata[key] for key in ("labels", "annotations")},
        "spec": given.get("spec", {}) | common | pod,
    }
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
        "command": [_literal(word) for word in _python(_source(), function, *arguments)],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": _UNPRIVILEGED,
    }


def _helper(name: str, spec: ContainerSpec, cluster: Cluster, function: str, *arguments: object) -> Json:
    own = {"workingDir": "/", "resources": _SMALL, "env": [{"name": _PROGRAM, "value": _source()}]}
    return _container(name, spec, cluster, function, *arguments) | own


def _sandbox(name: str, spec: ContainerSpec, cluster: Cluster) -> Json:
    # Only one works at a time, so the first's request stands for them all.
    requests = _amounts(spec.caps, cluster, cluster.request_share if name == WRITERS[0] else 0)
    workspaces = (WORKSPACE, *spec.aliases)
    return {
        "workingDir": WORKSPACE,
        "env": [{"name": "HOME", "value": HOME}],
        "resources": {"requests": requests, "limits": _amounts(spec.caps, cluster, 1)},
        "volumeMounts": [
            *(_mount("data", path, subPath="workspace", readOnly=name == READER) for path in workspaces),
            _mount("data", OUTPUTS, subPath="outputs"),
            _mount("data", HOME, subPath="home"),
            *(_mount("data", f"/etc/{table}", subPath=table, readOnly=True) for table in ("passwd", "group")),
            _mount(f"door-{name}", DOOR),
            _mount(f"shm-{name}", "/dev/shm"),
        ],
    }


def _sidecar(sidecar: SidecarSpec, spec: ContainerSpec, cluster: Cluster) -> Json:
    """Returns a service's container. As an init container that restarts, it does not keep the pod alive."""
    name = sidecar_name(sidecar.name)
    words = {"command": sidecar.entrypoint, "args": sidecar.command}
    if sidecar.entrypoint == ():  # which clears the image's. Kubernetes would take an empty list for none given
        words = {"command": sidecar.command}
    as_user = sidecar.user.partition(":")[0] if sidecar.user else ""
    user = {"runAsUser": int(as_user)} if as_user.isdigit() and int(as_user) else {}  # root is not to be had
    return {
        "name": name,
        "image": sidecar.image,
        "imagePullPolicy": cluster.image_pull_policy,
        "restartPolicy": "Always",
        **{key: [_literal(word) for word in value] for key, value in words.items() if value},
        **({"workingDir": sidecar.folder} if sidecar.folder else {}),
        "env": [{"name": key, "value": _literal(value)} for key, value in sidecar.env],
        "resources": {"requests": _SMALL["requests"], "limits": _amounts(spec.caps, cluster, 1)},
        "volumeMounts": [_mount("data", path, subPath=f"{name}/{_digest(path)}") for path in sidecar.data],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {**_UNPRIVILEGED, **user},
    }


def _literal(text: str) -> str:
    """Escapes text for the kubelet, which fills in $(NAME), and halves $$."""
    return text.replace("$", "$$")


def _dns_name(name: str) -> str:
    return name.lower().replace("_", "-")


def _amounts(caps: Caps, cluster: Cluster, share: float) -> Json:
    sizes = {"memory": caps.memory_bytes, "ephemeral-storage": cluster.ephemeral_storage}
    amounts = {name: str(math.ceil(size * share)) for name, size in sizes.items() if size}
    return {"cpu": f"{math.ceil(caps.cpus * share * 1000)}m", **amounts}


def _mount(volume: str, path: str, **more: object) -> Json:
    return {"name": volume, "mountPath": path, **more}


def _python(code: str, function: str, *arguments: object) -> list[str]:
    return [*boot.PYTHON, "-c", code, function, json.dumps(arguments)]


def _source() -> str:
    return resources.files("agent_box.sandbox.kubernetes").joinpath("inside.py").read_text("utf-8")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:20]
