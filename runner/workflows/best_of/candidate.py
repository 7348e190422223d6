"""The candidates of a race, and the result that they come to together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from agent_box.runner.log import events as ev
from agent_box.runner.sync.size import Size

# If none passes, the first of these that any candidate has is the run's status. A limit hides what might have passed.
_TELLING: tuple[ev.Status, ...] = ("interrupted", "limit", "failed")


@dataclass
class Candidate:
    """One of a race's sessions, and how far it has come."""

    number: int  # from 1
    result: ev.Result  # `interrupted`, until its turn has ended
    size: Size | None = None  # of its changes, once its check has passed
    ended: bool = False


def leader(candidates: Sequence[Candidate]) -> Candidate | None:
    """Returns the one with the smallest change that has passed so far. Of equals, it is the first.

    One that has nothing to deliver comes last: what made its check pass, such as an ignored file, stays behind.
    """
    passed = [each for each in candidates if each.size is not None]
    with_changes = [each for each in passed if each.size and each.size.files]
    return min(with_changes or passed, key=lambda each: (each.size, each.number), default=None)


def joint_result(candidates: Sequence[Candidate]) -> ev.Result:
    """Returns the leader's result or, if none has passed, the one that says best why. It lists them all."""
    telling = (each for status in _TELLING for each in candidates if each.result.status == status)
    chosen = leader(candidates) or next(telling, candidates[0])
    return replace(chosen.result, candidates=tuple(map(_summary, candidates)))


def _summary(candidate: Candidate) -> ev.Candidate:
    result = candidate.result
    return ev.Candidate(
        result.session,
        result.status,
        error=result.error,
        lines=candidate.size.lines if candidate.size else None,
        steps=result.steps,
        usage=result.usage,
        cost_usd=result.cost_usd,
    )
