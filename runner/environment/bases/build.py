"""Fills a base, in a container of its own in which only our own commands run.

It gets the working tree's files and the cached products of set-up, so nothing that an agent has touched, and no secret.
"""

import secrets
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace

from agent_box.runner.environment import git, transfer
from agent_box.runner.environment.bases.catalog import Base
from agent_box.runner.environment.setup.key import inputs_among
from agent_box.runner.environment.setup.run import find_changes
from agent_box.runner.environment.spec import EnvironmentSpec
from agent_box.runner.log import events as ev
from agent_box.runner.log.ignoring import IgnoreRules
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.aio import in_background
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.tree import Entry, Tree, advance
from agent_box.sandbox.container import FILLED, Container, Tracking
from agent_box.sandbox.engine import Engine
from agent_box.sandbox.errors import GuestError


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a session's container is made from, so what its base must match."""

    spec: EnvironmentSpec
    source: Source
    image: str
    image_id: str


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    """All that a base is made from, as it stood at one moment of a session."""

    family: str
    needs: Needs
    tree: Mapping[str, Entry]
    rules: IgnoreRules
    git: ev.GitSet


async def build(engine: Engine, log: SessionLog, plan: Blueprint) -> tuple[Base, Tree]:
    """Fills a new base, and returns it with its files. It logs nothing. Raises `SandboxError` or `GuestError`."""
    name = f"{plan.family}-{secrets.token_hex(4)}"
    needs = plan.needs
    options = replace(needs.spec.options, read_only=False, sidecars=(), fills_base=True)
    container = await Container.start(engine, name, needs.image, options)
    try:
        async with in_background(git.gather(plan.git, needs.source, log.store)) as gathering:
            tracking = Tracking(plan.rules.texts, plan.rules.ignore_case, needs.spec.guarded, transfer.LIMITS)
            await container.track(tracking, {})
            await container.put(transfer.tree_files(log.store, plan.tree), unused=True)
            made = await gathering
        await git.seed(container, plan.git, made, used=False)
        await container.put([(FILLED, "deleted", ())], tracked=False)  # each session has yet to make it its own
        tree = dict(plan.tree)
        set_up = await _add_products(container, log, needs, tree)
        await container.seal_base()
    finally:
        await container.close()
    base = Base(
        name=name,
        repo=log.store.folder.name,
        set_up=set_up,
        inputs=inputs_among(needs.spec.set_up.sandbox, tree) if needs.spec.set_up else [],
        git=asdict(plan.git),
        git_folders=made.folders,
        git_history=made.history,
    )
    return base, tree


async def _add_products(container: Container, log: SessionLog, needs: Needs, tree: Tree) -> str:
    """Unpacks the cached set-up, if the project has one, and changes `tree` to match. Returns that set-up's id."""
    if not needs.spec.set_up:
        return ""
    header = await needs.spec.set_up.cache_entry(log, needs.image_id, tree).restore(container, tree)
    if not header:
        raise GuestError("set-up's products are not in the cache")
    advance(tree, await find_changes(container, log, tree))
    await container.note_products()
    return header.id
