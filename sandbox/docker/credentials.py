"""The user's registry log-ins, read so that a helper that fails costs only its own."""

import shutil
from typing import Any

from docker import auth
from docker.credentials import CredentialsNotFound, Store, StoreError


class Credentials(auth.AuthConfig):
    """The SDK's view of the Docker config. For a build, the SDK asks every helper, and would stop at one that fails."""

    def __init__(self) -> None:
        super().__init__(auth.load_config())
        self.failures: dict[str, str] = {}  # what each helper that failed said, by its program's name

    def _get_store_instance(self, name: str) -> "_Helper":
        return _Helper(name, self.failures)


class _Helper:
    """A credential helper that, if it fails, notes why and has no log-ins."""

    def __init__(self, name: str, failures: dict[str, str]) -> None:
        self._name = name
        self._failures = failures

    def get(self, registry: str) -> Any:
        """Returns a registry's log-in."""
        if found := self._ask("get", registry):
            return found
        raise CredentialsNotFound(registry)

    def list(self) -> Any:
        """Returns the user's name at each registry."""
        return self._ask("list") or {}

    def _ask(self, action: str, *arguments: str) -> Any:
        program = f"docker-credential-{self._name}"
        if not shutil.which(program):
            self._failures[program] = "it is not on PATH"
            return None
        try:
            return getattr(Store(self._name), action)(*arguments)
        except CredentialsNotFound:
            return None
        except (StoreError, OSError, ValueError, LookupError, TypeError) as error:  # the last three: it printed junk
            self._failures[program] = " ".join(str(error).split())[:200].rstrip(".")
            return None
