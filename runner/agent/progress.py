"""Notices when an agent goes round in circles: the same calls, with the same results and the same files."""

import contextlib
import json
import re
from collections import deque
from collections.abc import Sequence
from typing import Literal

from agent_box.runner.model.types import ToolCall
from agent_box.runner.workspace.tree import Change

WARNING = (
    "You have made the same calls three times over with the same results, so repeating them will not help. Try "
    "something different, or stop and say what is in the way. If you go on like this, the run will be ended."
)
_LONGEST_CYCLE = 6
# In rounds of the cycle.
_WARN_AT = 3
_STOP_AT = 5
_NOISE = re.compile(r"/outputs/step[\d-]+|\b\d+\.\d+ ?(?:ms|s|secs?|seconds)\b|\b0x[0-9a-f]{6,}")


class Progress:
    """Watches one turn's steps for a cycle."""

    def __init__(self) -> None:
        self._steps: deque[int] = deque(maxlen=_LONGEST_CYCLE * _STOP_AT)
        self._warned = False

    def note(
        self, calls: Sequence[ToolCall], results: Sequence[str], changes: Sequence[Change]
    ) -> Literal["warn", "stop"] | None:
        """Takes a step, and says whether to warn the agent or to stop it."""
        seen = (*map(_meaning, calls), *(_NOISE.sub("", text) for text in results), *changes)
        self._steps.append(hash(seen))
        is_new = self._steps.count(self._steps[-1]) == 1
        rounds = 1 if is_new else max(self._rounds(length) for length in range(1, _LONGEST_CYCLE + 1))
        if rounds < _WARN_AT:
            self._warned = False
            return None
        if not self._warned:
            self._warned = True
            return "warn"
        return "stop" if rounds >= _STOP_AT else None

    def _rounds(self, length: int) -> int:
        """Counts how many times the last `length` steps have come round."""
        steps = list(reversed(self._steps))
        same = next((n for n in range(length, len(steps)) if steps[n] != steps[n - length]), len(steps))
        return same // length


def _meaning(call: ToolCall) -> tuple[str, str]:
    with contextlib.suppress(ValueError, RecursionError):
        return call.name, json.dumps(json.loads(call.arguments), sort_keys=True)
    return call.name, call.arguments
