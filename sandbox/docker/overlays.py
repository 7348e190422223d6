"""Copy-on-write volumes, which the engine mounts for a container that has no privileges. Everything here blocks.

An overlay has the name that a copy would have. Beside it stand two plain volumes: one for what it has changed, and one
that the kernel works in.
"""

from agent_box.sandbox.docker.client import CONFLICT, Client, Json
from agent_box.sandbox.docker.names import VOLUMES, Names
from agent_box.sandbox.docker.refusal import Refusal
from agent_box.sandbox.engine import BASE_LABEL, HOME, SESSION_LABEL, WORKSPACE, BaseVolumes, Layout
from agent_box.sandbox.errors import SandboxError

PARTS = (VOLUMES[WORKSPACE], VOLUMES[HOME])
# Without `redirect_dir`, no folder of the base could be renamed. With `index`, no base could take another's place.
_OPTIONS = "lowerdir={},upperdir={},workdir={},redirect_dir=on,index=off"


class DockerOverlays:
    """The `Overlays` of one state folder."""

    def __init__(self, client: Client, names: Names) -> None:
        self._client = client
        self._names = names

    @property
    def address(self) -> str:
        return self._client.address

    def layout(self, session: str) -> Layout:
        if not self._client.volume(self._names.volume(session, PARTS[0])):
            return Layout.NOTHING
        layers = [self._layers(session, base, part) for part, base in self._overlaid(session).items()]
        if not all(upper and work for _, upper, work in layers):
            return Layout.NOTHING
        return Layout.WHOLE if all(lower for lower, _, _ in layers) else Layout.NO_BASE

    def lay(self, session: str, base: str, *, home: bool) -> bool:
        parts = PARTS if home else PARTS[:1]
        if not all(self._client.volume(self._names.volume(base, part)) for part in parts):
            return False
        self._remove(session, parts)
        for part in parts:
            for name in self._layer_names(session, base, part)[1:]:
                self._client.create_volume(name, self._names.labels(session))
            self._create(session, base, part)
        return True

    def relay(self, session: str, base: str) -> None:
        parts = self._overlaid(session)
        self._remove_containers(session)
        for part in parts:
            self._client.remove_volume(self._names.volume(session, part))
            self._create(session, base, part)

    def lift(self, session: str) -> None:
        self._remove(session, tuple(self._overlaid(session)))

    def bases(self, *, sizes: bool = False) -> dict[str, BaseVolumes]:
        users: dict[str, set[str]] = {}
        own: dict[str, list[str]] = {}
        for name, labels in self._client.volume_labels({"label": self._names.own}).items():
            if (base := labels.get(BASE_LABEL)) and SESSION_LABEL in labels:
                users.setdefault(base, set()).add(labels[SESSION_LABEL])
            elif base:
                own.setdefault(base, []).append(name)
        measured = measure_volumes(self._client) if sizes and own else {}
        return {
            base: BaseVolumes(frozenset(users.get(base, ())), total_size(names, measured))
            for base, names in own.items()
        }

    def remove_base(self, base: str) -> bool:
        try:
            for part in PARTS:
                self._client.remove_volume(self._names.volume(base, part))
        except Refusal as refusal:
            if refusal.status != CONFLICT:
                raise
            return False
        return True

    def beneath(self, session: str) -> list[str]:
        """Lists the volumes that a session's overlays are made of, and makes sure that those can be mounted.

        Overlays that have lost one are removed, since their files would seem to have been deleted.
        """
        names = []
        for part, base in self._overlaid(session).items():
            layers = self._layers(session, base, part)
            if not all(layers):
                self.lift(session)
                return []
            overlay = self._client.volume(self._names.volume(session, part)) or {}
            if (overlay.get("Options") or {}).get("o") != _options(layers):  # the engine's data has been moved
                self.relay(session, base)
            names += self._layer_names(session, base, part)
        return names

    def _overlaid(self, session: str) -> dict[str, str]:
        """Returns the base of each of a session's overlays, by part."""
        volumes = {part: self._client.volume(self._names.volume(session, part)) or {} for part in PARTS}
        labels = {part: volume.get("Labels") or {} for part, volume in volumes.items()}
        return {part: each[BASE_LABEL] for part, each in labels.items() if BASE_LABEL in each}

    def _layer_names(self, session: str, base: str, part: str) -> list[str]:
        volume = self._names.volume
        return [volume(base, part), volume(session, f"{part}-upper"), volume(session, f"{part}-work")]

    def _layers(self, session: str, base: str, part: str) -> list[Json | None]:
        return [self._client.volume(name) for name in self._layer_names(session, base, part)]

    def _create(self, session: str, base: str, part: str) -> None:
        options = {"type": "overlay", "device": "overlay", "o": _options(self._layers(session, base, part))}
        labels = self._names.labels(session) | {BASE_LABEL: base}
        self._client.create_volume(self._names.volume(session, part), labels, options)

    def _remove(self, session: str, parts: tuple[str, ...]) -> None:
        self._remove_containers(session)
        for part in parts:
            for suffix in ("", "-upper", "-work"):
                self._client.remove_volume(self._names.volume(session, part + suffix))

    def _remove_containers(self, session: str) -> None:
        """Removes a session's containers. One that has ended holds its volumes until it is gone."""
        for container in self._client.containers(self._names.filters(session)):
            self._client.remove_container(container)


def measure_volumes(client: Client) -> dict[str, int]:
    """Returns the size of each volume, by name; none if the engine can't tell now."""
    try:
        return client.volume_sizes()
    except SandboxError:  # older engines measure for one caller at a time
        return {}


def total_size(names: list[str], measured: dict[str, int]) -> int | None:
    """Adds up the sizes of volumes; None unless all were measured."""
    return sum(measured[name] for name in names) if measured.keys() >= set(names) else None


def _options(layers: list[Json | None]) -> str:
    return _OPTIONS.format(*((layer or {}).get("Mountpoint") for layer in layers))
