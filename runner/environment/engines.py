"""Chooses the engine. Nothing of one is loaded for a run on the other."""

from pathlib import Path
from typing import Protocol

from agent_box.runner.config.policy import user_config
from agent_box.runner.config.user import UserConfig
from agent_box.runner.util.home import Home
from agent_box.sandbox.engine import Engine, Overlays, Volumes


class VolumeAdmin(Protocol):
    """Lists and removes sessions' volumes: the part of an engine that clearing up needs."""

    async def remove(self, session: str) -> None:
        """Removes a session's containers and volumes."""

    async def volumes(self, *, sizes: bool = False) -> dict[str, Volumes]:
        """Returns the volumes of each session that has any."""

    async def overlays(self) -> Overlays | None:
        """Returns the copy-on-write volumes, if the engine has such a thing."""


def open_engine(name: str | None, home: Home, config: UserConfig) -> Engine:
    """Returns the engine of that name, or else the one that the user's config names. It connects when first used."""
    if (name or config.engine) == "kubernetes":
        from agent_box.sandbox.kubernetes.cluster import Cluster
        from agent_box.sandbox.kubernetes.engine import KubernetesEngine

        return KubernetesEngine(home.folder, _claims(home), Cluster(**config.kubernetes))
    from agent_box.sandbox.docker.engine import DockerEngine

    return DockerEngine(home.folder)


class AllEngines:
    """A `VolumeAdmin` over every engine that may keep volumes for this home, and no other, since it may be down."""

    def __init__(self, home: Home) -> None:
        self._home = home
        on_cluster_only = _claims(home).exists() and not (home.folder / "docker").exists()
        self._docker = [] if on_cluster_only else [open_engine("docker", home, UserConfig())]
        self._cluster: list[Engine] = []

    async def remove(self, session: str) -> None:
        for engine in self._engines(claimed=(_claims(self._home) / session).exists()):
            await engine.remove(session)

    async def volumes(self, *, sizes: bool = False) -> dict[str, Volumes]:
        found: dict[str, Volumes] = {}
        for engine in self._engines(claimed=any(_claims(self._home).glob("[!.]*"))):
            found |= await engine.volumes(sizes=sizes)
        return found

    async def overlays(self) -> Overlays | None:
        return await self._docker[0].overlays() if self._docker else None

    async def aclose(self) -> None:
        """Closes the engines that were used."""
        for engine in (*self._docker, *self._cluster):
            await engine.aclose()

    def _engines(self, *, claimed: bool) -> list[Engine]:
        if claimed and not self._cluster:
            self._cluster = [open_engine("kubernetes", self._home, user_config())]
        return [*self._docker, *(self._cluster if claimed else ())]


def _claims(home: Home) -> Path:
    return home.folder / "kubernetes"
