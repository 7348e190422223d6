"""The sandbox by itself, for programs."""

from collections.abc import Mapping

from agent_box.sandbox.container import Container


class Sandbox:
    def __init__(self, container: Container, env: Mapping[str, str] | None = None) -> None:
        self._container, self._env = container, env
