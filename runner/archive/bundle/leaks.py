"""What a bundle must not hold: a secret from the environment, or a path that the policy hides."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence

from agent_box.policies.layers import combine
from agent_box.policies.reading import layer_from_json
from agent_box.runner.archive.bundle.values import within
from agent_box.runner.config.policy import user_config
from agent_box.runner.log import events as ev
from agent_box.runner.model.registry import key_variables
from agent_box.runner.util import masking
from agent_box.runner.util.errors import UsageError
from agent_box.runner.util.text import name_list


class Leaks:
    """Searches what is to be exported for secrets and hidden paths.

    Each check raises `UsageError`, naming the place and the variable, never the value.
    """

    def __init__(self, events: Sequence[ev.Event], environ: Mapping[str, str]) -> None:
        runs = [[layer_from_json(each) for each in run.layers] for run in events if isinstance(run, ev.RunStarted)]
        self._policy = combine(runs[-1] if runs else [])
        layers = [layer for run in runs for layer in run]
        names = {name for each in layers for key in ("pass_env", "setup_env") for name in each.sandbox.get(key, ())}
        secrets = {name: environ.get(name, "").strip() for name in sorted(names)}
        secrets |= masking.model_keys(environ, key_variables(user_config().models))
        self._names = {
            _bytes(form): name
            for name, value in secrets.items()
            if len(value) >= masking.MIN_MASKED
            for form in _spellings(value)
        }
        self._overlap = max(map(len, self._names), default=0)
        self.has_secrets = bool(self._names)
        self.hides_anything = self._policy.hides_anything

    def check_path(self, path: str, place: str) -> None:
        """Refuses a path that the session's policy hides."""
        if self.hides_anything and self._policy.hides(path):
            raise UsageError(
                f"{place} holds {name_list([path])}, which the session's policy now hides, so nothing was exported; "
                "run the task again under that policy, and export the new session."
            )

    def check_event(self, event: ev.Event, place: str) -> None:
        """Refuses an event that holds a secret."""
        if self.has_secrets:
            # A reply that failed is there only in pieces, which may divide a value.
            pieces = [chunk[-1] for chunk in getattr(event, "chunks", ()) if isinstance(chunk, list) and chunk]
            streamed = "".join(piece for piece in pieces if isinstance(piece, str))
            self.check(_bytes("\0".join([*within(event, str), streamed])), place)

    def checked(self, chunks: Iterable[bytes], place: str) -> Iterator[bytes]:
        """Passes chunks on, and refuses them if they hold a secret, even one that is split between two."""
        tail = b""
        for chunk in chunks:
            if self.has_secrets:
                tail = tail[-self._overlap :] + chunk
                self.check(tail, place)
            yield chunk

    def check(self, data: bytes, place: str) -> None:
        """Refuses data that holds a secret."""
        if name := self.variable_in(data):
            raise UsageError(
                f"{place} holds the value of {name}, so nothing was exported; "
                f"if that is no secret or has been revoked, export with {name} unset."
            )

    def variable_in(self, data: bytes) -> str | None:
        """Returns the name of a secret variable whose value is in `data`, if there is one."""
        return next((name for value, name in self._names.items() if value in data), None)


def _spellings(value: str) -> set[str]:
    """Returns the forms that a value may take: as it is, with Windows line ends, and inside JSON."""
    return {value, value.replace("\n", "\r\n"), json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1]}


def _bytes(text: str) -> bytes:
    try:
        return os.fsencode(text)
    except UnicodeEncodeError:  # a model can write half of a surrogate pair
        return text.encode(errors="replace")
