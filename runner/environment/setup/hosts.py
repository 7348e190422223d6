"""Tells the user which connections set-up was denied, and how to allow those to a private mirror."""

import json
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence

_KEY = "sandbox.setup_hosts"


def advice_on_hosts(denied: Mapping[str, str], private: Sequence[str], allowed: Sequence[str], file: str) -> list[str]:
    """Returns lines on the hosts that were `denied`, each for its reason; none if there are none.

    `private` are those that `setup_hosts` would open, `allowed` is its present value, and `file` the policy to edit.
    """
    by_reason = defaultdict(list)
    for name, reason in denied.items():
        if name not in private:
            by_reason[reason].append(name)
    lines = [f"Set-up was denied connections to {', '.join(names)} ({why})." for why, names in by_reason.items()]
    if not private:
        return lines
    return [
        *lines,
        f"Set-up was denied connections to hosts at private addresses: {', '.join(private)}.",
        "A package manager stops at its first refusal, so the next run may name a further one.",
        "To let set-up alone reach them, in all your repos, run:",
        f"  agent-box config set {_KEY} {shlex.quote(_joined(_in_users_config(), private))}",
        f"Or put this under `sandbox` in {file}, in place of any `setup_hosts` there:",
        f"  setup_hosts: {_joined(allowed, private)}",
    ]


def _in_users_config() -> list[str]:
    """Returns the list that `config set` replaces. A repo's own hosts must not be copied there, for all repos."""
    from agent_box.runner.config.editing import get_value

    return get_value(_KEY) or []


def _joined(old: Sequence[str], new: Sequence[str]) -> str:
    return json.dumps(list(dict.fromkeys([*old, *new])))
