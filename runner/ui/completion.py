"""Completes `/commands`, their arguments and `@paths` at the prompt."""

import functools
import heapq
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from agent_box.runner.util.safe_text import on_one_line

_MOST = 50


class PromptCompleter(Completer):
    """Completes what is being typed at the prompt.

    `commands` has each one's help and what gives its arguments. `paths` is called once, at the first `@`.
    """

    def __init__(
        self, commands: Mapping[str, tuple[str, Callable[[], Sequence[str]]]], paths: Callable[[], Iterable[str]]
    ) -> None:
        self._commands = commands
        self._paths = functools.cache(lambda: _with_folders(paths()))

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        typed = document.text_before_cursor
        if re.fullmatch(r"/[\w.:-]*", typed):
            for name, (summary, _) in self._commands.items():
                if name.startswith(typed):
                    yield Completion(name, -len(typed), display_meta=on_one_line(summary))
        elif (found := re.fullmatch(r"(/\w+) +(\S*)", typed)) and found[1] in self._commands:
            choices = self._commands[found[1]][1]()
            yield from (Completion(each, -len(found[2])) for each in choices if found[2] in each)
        elif found := re.search(r"(?<!\S)@(\S*)\Z", document.current_line_before_cursor):
            for path in _matching(self._paths(), found[1]):
                yield Completion(f'"{path}"' if " " in path else path, -len(found[1]), display=path)


def _with_folders(files: Iterable[str]) -> set[str]:
    shown = {path for path in files if path.isprintable()}
    return shown | {path[: slash.end()] for path in shown for slash in re.finditer("/", path)}


def _matching(paths: Iterable[str], typed: str) -> list[str]:
    """Returns the best paths for what was typed.

    Paths that start so come first, then names that do, then any that hold it; the shallowest of each first.
    """
    wanted = typed.lower()

    def rank(path: str) -> tuple[bool, bool, int, bool, str]:
        bare = path.lower().rstrip("/")
        name = bare.rpartition("/")[2]
        return not bare.startswith(wanted), not name.startswith(wanted), bare.count("/"), name[0] == ".", bare

    return heapq.nsmallest(_MOST, (path for path in paths if wanted in path.lower() and path != typed), key=rank)
