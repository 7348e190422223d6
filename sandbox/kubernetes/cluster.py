"""Where pods run, and on what terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Cluster:
    """The user's settings for Kubernetes."""

    context: str | None = None  # None: kubectl's current one
    namespace: str | None = None  # None: the context's
    storage_class: str | None = None  # None: the volumes end with the pod
    storage_size: int = 10 << 30  # in bytes
    ephemeral_storage: int | None = None  # in bytes; None: the namespace's default
    image_pull_policy: str | None = None
    request_share: float = 0.25  # of the policy's caps, which are the limits
    start_timeout: float = 120
    deadline: float = 24 * 3600
    accept_open_network: bool = False
    pod_template: Mapping[str, Any] = field(default_factory=dict)  # `metadata` and `spec`, for every pod
