"""Finds out whether a pod is cut off. A cluster accepts a NetworkPolicy whether or not it enforces one."""

from collections.abc import Mapping, Sequence

from agent_box.sandbox.errors import SandboxError
from agent_box.sandbox.kubernetes import manifests
from agent_box.sandbox.kubernetes.jobs import Jobs
from agent_box.sandbox.kubernetes.kubectl import Json, Kubectl


async def confirm(kubectl: Kubectl, jobs: Jobs, pod: Json, witness_job: Json) -> None:
    """Raises `SandboxError` unless the pod is shown to be cut off.

    It must fail to reach a witness: a pod of our own that admits it, and is then seen to be listening. Nothing else
    will do. A policy never blocks a pod's own node, and a Service may be silent for other reasons.
    """
    labels = pod["metadata"]["labels"]
    name = witness_job["metadata"]["name"]
    if wider := openings(await kubectl.items("networkpolicies"), labels):
        raise _unconfirmed(f"the NetworkPolicy {wider[0]} allows it traffic", "use a namespace without that policy")
    try:
        await kubectl.create(witness_job)
        witness = await jobs.started(name, witness_job["spec"]["template"]["spec"]["containers"][0]["image"])
        await kubectl.create(manifests.witness_policy(witness, admits=labels[manifests.JOB_LABEL]))

        async def finds(source: Json, container: str, outcome: str) -> bool:
            command = manifests.call("probe", witness["status"]["podIP"], outcome)
            said = await kubectl.run("exec", source["metadata"]["name"], f"--container={container}", "--", *command)
            return said.strip() == outcome

        listening = await finds(witness, manifests.WITNESS, "reached")
        if listening and not await finds(pod, manifests.RELAY, "blocked"):
            raise _unconfirmed(
                "it reached another pod despite its deny-all NetworkPolicy", "use a cluster that enforces such policies"
            )
        if not (listening and await finds(witness, manifests.WITNESS, "reached")):
            raise _unconfirmed("the pod that it is tested against did not answer", "try again")
    finally:
        await jobs.discard(name)


def openings(policies: Sequence[Json], labels: Mapping[str, str]) -> list[str]:
    """Names the NetworkPolicies that allow a pod any traffic.

    Policies add up, so any such undoes ours, in ways that one probe need not see.
    """
    return [each["metadata"]["name"] for each in policies if _allows(each["spec"]) and _selects(each["spec"], labels)]


def _allows(spec: Json) -> bool:
    return any(spec.get(kind.lower()) for kind in spec.get("policyTypes", ("Ingress", "Egress")))


def _selects(spec: Json, labels: Mapping[str, str]) -> bool:
    selector = spec.get("podSelector", {})
    exact = all(labels.get(key) == value for key, value in selector.get("matchLabels", {}).items())
    return exact and all(_holds(term, labels) for term in selector.get("matchExpressions", ()))


def _holds(term: Json, labels: Mapping[str, str]) -> bool:
    present = term["key"] in labels
    listed = labels.get(term["key"]) in term.get("values", ())
    return {"In": listed, "NotIn": not listed, "Exists": present, "DoesNotExist": not present}[term["operator"]]


def _unconfirmed(cause: str, fix: str) -> SandboxError:
    return SandboxError(
        f"The pod's network isolation is not confirmed, since {cause}; {fix}, "
        "or accept that with `kubernetes.accept_open_network: true` in your config."
    )
