"""Reads what the cluster says of a pod, and puts it in words."""

import re

from agent_box.sandbox.errors import MissingPrograms, SandboxError
from agent_box.sandbox.kubernetes.kubectl import WEBHOOK_DOWN, Json
from agent_box.sandbox.kubernetes.manifests import CONTAINERS, SERVICE

_NO_IMAGE = re.compile(
    r"ErrImageNeverPull|InvalidImageName"
    r"|(ErrImagePull|ImagePullBackOff).*(not found|manifest unknown|denied|unauthorized|forbidden|no match for)",
    re.IGNORECASE,
)
_REFUSED = re.compile(r"forbidden|denied|is invalid", re.IGNORECASE)
_PASSING = re.compile(rf"exceeded quota|{WEBHOOK_DOWN}")


def running(pod: Json) -> set[str]:
    """Returns the names of the containers that can be used."""
    if ending(pod):
        return set()
    return {each["name"] for each in _containers(pod) if "running" in each.get("state", {})}


def has_started(pod: Json) -> bool:
    """Whether all of our containers run, whatever those do that a webhook has added."""
    return {each["name"] for each in pod["spec"]["containers"] if each["name"] in CONTAINERS} <= running(pod)


def ending(pod: Json | None) -> str | None:
    """Returns why the pod has gone or is going, or None if it is not."""
    if pod is None:
        return "its pod was deleted"
    status = pod.get("status", {})
    if disrupted := _condition(pod, "DisruptionTarget", "True"):
        return f"its pod was evicted ({_reason_and_message(disrupted)})"
    if "deletionTimestamp" in pod["metadata"]:
        return "its pod was deleted"
    if status.get("phase") in ("Failed", "Succeeded"):
        return f"its pod ended ({_reason_and_message(status)})" if status.get("reason") else "its pod ended"
    return None


def death(pod: Json | None, container: str) -> str | None:
    """Returns why a container stopped, or None if the pod doesn't tell."""
    states = [each.get("state", {}) for each in _containers(pod or {}) if each["name"] == container]
    starved = any(state.get("terminated", {}).get("reason") == "OOMKilled" for state in states)
    return "it ran out of memory" if starved else ending(pod)


def last_exit_code(pod: Json, container: str) -> int | None:
    """Returns how a container last ended, if the pod tells."""
    return next((_last_ending(each).get("exitCode") for each in _containers(pod) if each["name"] == container), None)


def failure(pod: Json, image: str) -> SandboxError | None:
    """Returns why a new pod will never start. Waiting may cure anything else, since the kubelet pulls again."""
    for container in _containers(pod):
        state = container.get("state", {})
        waiting = state.get("waiting", {})
        ended = state.get("terminated", {})
        if container["name"].startswith(SERVICE) and (problem := _services_problem(container)):
            name = container["name"].removeprefix(SERVICE)
            return SandboxError(f"The service {name} {problem}; correct it in sandbox.services or the Compose file.")
        if container["name"] not in CONTAINERS:
            continue
        if _NO_IMAGE.match(_reason_and_message(waiting)):
            return SandboxError(
                f"The cluster can't pull the image {image} ({_reason_and_message(waiting)}); "
                "push it to a registry that the cluster can read, or pass another with --image."
            )
        if ended.get("exitCode"):
            if "executable file" in _reason_and_message(ended):
                return MissingPrograms(f"The image {image} has no bash.")
            return SandboxError(
                f"A pod of {image} did not start ({_reason_and_message(ended)}); check that it has Python 3.8+."
            )
    if reason := ending(pod):
        return SandboxError(f"The sandbox did not start, since {reason}; try again.")
    return None


def refusal(events: list[Json]) -> SandboxError | None:
    """Returns why a Job gets no pod. A full quota or a webhook that is down is not one: the Job tries again."""
    for event in events:
        said = _reason_and_message(event)
        if event.get("reason") == "FailedCreate" and _REFUSED.search(said) and not _PASSING.search(said):
            fix = "correct `sandbox.runtime`" if "RuntimeClass" in said else "use a namespace that admits it"
            return SandboxError(f"The cluster refused the pod ({said}); {fix}.")
    return None


def lateness(pod: Json | None, events: list[Json], seconds: float) -> SandboxError:
    """Makes the error for a pod that did not start in time."""
    longer = "raise `kubernetes.start_timeout` in your config"
    if unscheduled := _condition(pod or {}, "PodScheduled", "False"):
        return SandboxError(
            f"No node took the pod in {seconds:g} seconds ({_reason_and_message(unscheduled)}); "
            f"lower `sandbox.memory` or `sandbox.cpus`, or {longer}."
        )
    waiting = [each["state"]["waiting"] for each in _containers(pod or {}) if "waiting" in each.get("state", {})]
    warnings = [event for event in events if event.get("type") == "Warning"]
    # Of a pull, the last event says only that it is put off. The first has the cause.
    pulls = [event for event in warnings if event.get("message", "").startswith("Failed to pull")]
    reasons = [*waiting[:1], *warnings, *pulls]
    reason = _reason_and_message(reasons[-1]) if reasons else "the cluster gives no reason"
    return SandboxError(f"The pod did not start in {seconds:g} seconds ({reason}); mend that, or {longer}.")


def _services_problem(container: Json) -> str | None:
    waiting = _reason_and_message(container.get("state", {}).get("waiting", {}))
    if _NO_IMAGE.match(waiting):
        return f"has an image that the cluster can't pull ({waiting})"
    if ended := _last_ending(container):
        return f"exited with code {ended.get('exitCode')} before it was ready ({_reason_and_message(ended)})"
    return None


def _last_ending(container: Json) -> Json:
    return dict(container.get("state", {}).get("terminated") or container.get("lastState", {}).get("terminated", {}))


def _containers(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _condition(pod: Json, kind: str, value: str) -> Json | None:
    conditions = pod.get("status", {}).get("conditions", ())
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, value)), None)


def _reason_and_message(part: Json) -> str:
    text = ": ".join(part[key] for key in ("reason", "message") if part.get(key))
    return " ".join(text.split()).rstrip(".")[:600]
