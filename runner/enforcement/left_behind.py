"""Finds the agent's new files that git ignores. It brings in those that git tracks even so, and names the rest."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from agent_box.runner.enforcement.call import Call
from agent_box.runner.environment import git
from agent_box.runner.environment.environment import Environment
from agent_box.runner.log import events as ev
from agent_box.runner.log.session_log import SessionLog
from agent_box.runner.util.text import name_list, plural

_CACHE = re.compile(r"(^|/)(\.[^/]*cache[^/]*|\.gradle|\.hypothesis|\.nox|\.tox|\.turbo)(/|$)|\.(py[co]|tsbuildinfo)$")
_NAMED_IN_A_FOLDER = 5
_NAMED = 20


class LeftBehind:
    """The files that stay in the sandbox. The model hears of them after each call, and the user after the turn."""

    def __init__(self, log: SessionLog, environment: Environment) -> None:
        self._log = log
        self._environment = environment
        self._told: set[str] = set()  # to the model
        self._unnamed: set[str] = set()  # to the user
        self._withheld: set[str] = set()  # checkpointed files that the user has been told will not come

    def note(self, call: Call, paths: Iterable[str]) -> None:
        """Notes that a call left these files behind."""
        new = {path for path in paths if path not in self._told and not _is_cache(path)}
        self._told |= new
        self._withheld |= new & call.approved_paths
        new -= call.approved_paths  # a file tool has its own note and notice
        self._unnamed |= new
        call.left_behind |= new

    async def force_tracked(self, call: Call) -> None:
        """Logs which ignored files count even so: those in the sandbox's git index, and those under a path rule."""
        trees = self._log.trees
        mirror = self._environment.mirror
        ignored = {*mirror.ignored, *trees.ignored_changes()}
        if not ignored:
            return
        tracked = await git.tracked_files(mirror.container)
        if tracked is None:
            return
        forced = {path for path in ignored if path in tracked or mirror.is_guarded(path)}
        if forced != trees.forced & ignored:
            self._log.emit(ev.ForcedFilesSet(tuple(sorted(forced)), call_id=call.id))

    def tell_user(self, call: Call) -> None:
        """Names the files that have come to stay behind since the last time."""
        withheld = set(self._log.trees.withheld())
        paths = (self._unnamed & self._environment.mirror.ignored) | (withheld - self._withheld)
        self._unnamed = set()
        self._withheld = withheld
        name_to_user(self._log, paths, call.id)


def name_to_user(log: SessionLog, paths: Iterable[str], call_id: str | None = None) -> None:
    """Tells the user that these files stay in the sandbox."""
    if names := summary([path for path in paths if not _is_cache(path)]):
        remedy = "To get one, ask the agent to `git add -f` it."
        text = f"Left in the sandbox, since git ignores them: {name_list(names, _NAMED)}. {remedy}"
        log.notify_once(text, call_id)


def summary(paths: Collection[str]) -> tuple[str, ...]:
    """Names files, with one name and a count for a top folder that holds many."""
    by_top = defaultdict(list)
    for path in sorted(paths):
        by_top[path.partition("/")[0]].append(path)
    names: list[str] = []
    for members in by_top.values():
        if len(members) <= _NAMED_IN_A_FOLDER:
            names += members
        else:
            names.append(f"{plural(len(members), 'file')} in {posixpath.commonpath(members)}/")
    return tuple(names)


def note_for_model(names: Collection[str]) -> str:
    """Words what `summary` gave for a call's result."""
    return f"git ignores these new files, so the user gets only those that you `git add -f`: {name_list(names, _NAMED)}"


def _is_cache(path: str) -> bool:
    return bool(_CACHE.search(path))
