"""How long a decision takes with 500 rules of each kind. Exits with 1 if a median is 1 ms or more."""

import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

from agent_box.policies.decision import STRICTEST_FIRST, Rule, RuleKind
from agent_box.policies.policy import Policy

RULES = 500
ROUNDS = 300
LINES = (
    "git status --short",
    "cd sub && timeout 60 tool2 run -q 2>&1 | tail -20",
    'for f in src/*.py; do wc -l "$f"; done | sort -rn | head',
    "git add -A && git commit -m \"$(cat <<'E'\nFix the parser\nE\n)\"",
    "bash -c 'env A=1 git -C sub verb495 origin'",
)


def rules(kind: RuleKind, *shapes: str) -> list[Rule]:
    return [Rule(STRICTEST_FIRST[n % 3], kind, shapes[n % len(shapes)].format(n), "benchmark") for n in range(RULES)]


def milliseconds(decide: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        decide()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def main() -> int:
    policy = Policy(
        "ask",
        (
            *rules("bash", "git verb{} *", "npm run task{}", "tool{} run *", "tool{} --flag *", "tool{} *"),
            *rules("edit", "folder{}/**", "*.ext{}", "**/name{}/*.py"),
            *rules("read", "secret{}/**", "*.key{}"),
            *rules("net", "host{}.example.com", "*.zone{}.example.com:8443"),
        ),
    )
    cases: dict[str, Callable[[], object]] = {
        **{f"bash {line!r}": partial(policy.decide, "bash", "command", line) for line in LINES},
        "edit src/app/models/user.py": partial(policy.decide, "edit", "edit", "src/app/models/user.py"),
        "read src/app/models/user.py": partial(policy.decide, "read", "read", "src/app/models/user.py"),
        "net a.zone499.example.com:8443": partial(policy.decide_host, "a.zone499.example.com", 8443),
    }
    medians = {name: milliseconds(decide) for name, decide in cases.items()}
    for name, median in medians.items():
        print(f"{median:6.3f} ms  {name}")
    return int(max(medians.values()) >= 1)


if __name__ == "__main__":
    sys.exit(main())
