"""Removes the bases that no session needs, and that none is offered."""

from collections.abc import Set

from agent_box.runner.environment.bases.catalog import Catalog
from agent_box.runner.environment.engines import VolumeAdmin
from agent_box.runner.util.home import Home
from agent_box.sandbox.threads import in_thread


async def clear_bases(
    home: Home,
    engine: VolumeAdmin,
    *,
    unused_for: float | None = None,
    without: Set[str] = frozenset(),
    dry_run: bool = False,
    sizes: bool = False,
) -> list[int | None]:
    """Removes them, and returns the size of each; None without `sizes`, or if the engine can't tell.

    Those that have gone `unused_for` so many seconds are first withdrawn. The sessions in `without` count as gone.
    """
    catalog = Catalog(home)
    if not catalog.exists or not (overlays := await engine.overlays()):
        return []

    def clear() -> list[int | None]:
        stale = set() if unused_for is None else catalog.unused_for(unused_for)
        for name in () if dry_run else stale:
            catalog.withdraw(name)
        idle = {name for name in overlays.bases() if name in stale or not catalog.is_spoken_for(name)}
        # Asked again, since a session may have taken one up before it was withdrawn.
        free = [name for name, base in overlays.bases().items() if name in idle and base.sessions <= without]
        measured = {name: base.size for name, base in overlays.bases(sizes=True).items()} if free and sizes else {}
        return [measured.get(name) for name in free if dry_run or overlays.remove_base(name)]

    return await in_thread(clear)
