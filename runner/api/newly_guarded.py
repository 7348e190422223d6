"""Keeps the sandbox's ignored files when a new `edit` rule comes to cover them."""

from agent_box.policies.layers import flatten
from agent_box.policies.paths import PathSet
from agent_box.policies.policy import Policy
from agent_box.runner.api.resolve import ResolvedSettings, recorded_layers
from agent_box.runner.environment.mirror import Mirror
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog


async def keep_newly_guarded(log: SessionLog, mirror: Mirror, resolved: ResolvedSettings) -> None:
    """Logs such files as by-products, which are never delivered, before a launched container is filled.

    No checkpoint has seen them, so filling would take them for changes and remove them.
    """
    policy = resolved.policy
    hello = mirror.container.hello
    set_up = resolved.environment.set_up
    made_anew = hello.empty or not hello.filled or (set_up and hello.set_up != set_up.recipe)
    if made_anew or not any(rule.kind == "edit" and rule.verdict != "allow" for rule in policy.rules):
        return
    events = log.events()
    former = _policy_of_last_container(events).guarded()
    patterns = [pattern for pattern in policy.guarded() if pattern not in former]
    if not patterns:
        return
    await mirror.reconcile(keep_changes=True)
    await mirror.fetch(scan=True)
    guarded = PathSet(patterns, loose=True)
    # One that the log knows is only here because an undo has yet to reach the volume.
    logged = {change.path for event in events if isinstance(event, ev.FilesChanged) for change in event.changes}
    logged |= log.quota.held  # the agent's, and still to pass the rules
    new = [change for change in mirror.take_unsettled().changes if not change.before and change.path not in logged]
    if kept := tuple(each for each in new if guarded.find(each.path) is not None and not policy.hides(each.path)):
        log.emit(ev.FilesChanged(log.position.step, "setup", kept))


def _policy_of_last_container(events: list[ev.Event]) -> Policy:
    run = None
    started_under = None
    for event in events:
        if isinstance(event, ev.RunStarted):
            run = event
        elif isinstance(event, ev.SandboxStarted):
            started_under = run
    return Policy(rules=flatten(recorded_layers(started_under)).rules if started_under else ())
