"""Deals with the sandbox's ignored files when a new path rule comes to cover them."""

from agent_box.policies.paths import PathSet
from agent_box.policies.policy import Policy
from agent_box.runner.environment.mirror import Mirror
from agent_box.runner.environment.setup.run import SetUp
from agent_box.runner.log import events as ev
from agent_box.runner.log.policy import recorded_rules
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.text import name_list
from agent_box.runner.workspace.tree import Change


async def settle_newly_guarded(log: SessionLog, mirror: Mirror, policy: Policy, set_up: SetUp | None) -> None:
    """Removes those that a `read` rule denies, and logs the others as by-products, which are never delivered.

    No checkpoint has seen them, so the next call would be blamed for them. Call it before a container is filled.
    """
    hello = mirror.container.hello
    made_anew = hello.empty or not hello.filled or (set_up and hello.set_up != set_up.recipe)
    if made_anew or not any(rule.kind in ("read", "edit") and rule.verdict != "allow" for rule in policy.rules):
        return
    events = log.events()
    former = recorded_rules(_run_of_last_container(events)).guarded()
    patterns = [pattern for pattern in policy.guarded() if pattern not in former]
    if not patterns:
        return
    await mirror.reconcile(keep_changes=True)
    await mirror.fetch(scan=True)
    report = mirror.take_unsettled()
    new = [change for change in report.changes if not change.before]
    paths = [*(change.path for change in new), *(path for path in report.oversize if path not in log.trees.current)]
    if hidden := [path for path in paths if policy.hides(path)]:
        await mirror.place([Change(path, None, None) for path in hidden])
        log.emit(ev.Notice(f"Removed from the sandbox, since a `read` rule now denies them: {name_list(hidden)}"))
    # One that the log knows is only here because an undo has yet to reach the volume. A held one has yet to be judged.
    logged = {change.path for event in events if isinstance(event, ev.FilesChanged) for change in event.changes}
    others = {*hidden, *logged, *log.quota.held}
    guarded = PathSet(patterns, loose=True)
    if kept := tuple(each for each in new if each.path not in others and guarded.find(each.path) is not None):
        log.emit(ev.FilesChanged(log.position.step, "setup", kept))


def _run_of_last_container(events: list[ev.Event]) -> ev.RunStarted | None:
    run = None
    started_under = None
    for event in events:
        if isinstance(event, ev.RunStarted):
            run = event
        elif isinstance(event, ev.SandboxStarted):
            started_under = run
    return started_under
