"""Runs git on the host so that it starts no hook or monitor, takes no optional lock, and never uses the network."""

import hashlib
import logging
import os
import re
import subprocess
import time
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from agent_box.runner.util.errors import UsageError

_logger = logging.getLogger(__name__)

OBJECT_ID = re.compile("[0-9a-f]{64}|[0-9a-f]{40}")  # the longer first, so that a search takes all of one
_SETTINGS = (f"core.hooksPath={os.devnull}", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false")
_INHERITED = ("GIT_CONFIG_", "GIT_CEILING_DIRECTORIES", "GIT_DISCOVERY_ACROSS_FILESYSTEM", "GIT_EXEC_PATH")
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_GRAFT_FILE": "",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    "LC_ALL": "C",
}


class GitError(UsageError):
    """Git failed. `cause` holds its own words."""

    def __init__(self, folder: Path, stderr: bytes) -> None:
        lines = stderr.decode(errors="replace").splitlines() or ["it gave no reason"]
        cause = next((line for line in lines if line.startswith("fatal: ")), lines[0])
        self.cause = cause.removeprefix("fatal: ").rstrip(".")
        fix = "repair the repo so that `git status` and `git log` work there"
        if "dubious ownership" in self.cause:
            fix = f"if you trust it, run `{lines[-1].strip()}`"
        super().__init__(f"Git failed in {folder} ({self.cause}); {fix}.")


def git(
    folder: Path,
    *arguments: str,
    stdin: bytes | IO[bytes] = b"",
    ok: Container[int] = (0,),
    env: Mapping[str, str] | None = None,
) -> subprocess.CompletedProcess[bytes]:
    """Runs git in `folder`. Raises `GitError` for an exit code that is not in `ok`."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("GIT_") or k.startswith(_INHERITED)}
    command = ["git", "-C", str(folder), *(word for setting in _SETTINGS for word in ("-c", setting)), *arguments]
    data, file = (stdin, None) if isinstance(stdin, bytes) else (None, stdin)
    started = time.monotonic()
    try:
        done = subprocess.run(
            command, input=data, stdin=file, capture_output=True, env={**inherited, **_ENVIRONMENT, **(env or {})}
        )
    except FileNotFoundError:
        raise UsageError("Git was not found; install it and put it on PATH.") from None
    if _logger.isEnabledFor(logging.DEBUG):
        seconds = time.monotonic() - started
        _logger.debug("git %s in %s: exit code %d in %.3f s", _subcommand(arguments), folder, done.returncode, seconds)
    if done.returncode not in ok:
        raise GitError(folder, done.stderr)
    return done


def _subcommand(arguments: Sequence[str]) -> str:
    """Finds the sub-command's name. The other arguments are not for a log: they may hold a commit's message."""
    for before, word in zip(("", *arguments), arguments, strict=False):
        if before != "-c" and not word.startswith("-"):
            return word
    return ""


def git_text(
    folder: Path, *arguments: str, stdin: bytes = b"", ok: Container[int] = (0,), env: Mapping[str, str] | None = None
) -> str:
    """Runs git, and returns its output as text without the last line end."""
    return os.fsdecode(git(folder, *arguments, stdin=stdin, ok=ok, env=env).stdout).removesuffix("\n")


def as_lines(names: Iterable[str]) -> bytes:
    """Returns names as git reads them from its standard input."""
    return "".join(f"{name}\n" for name in names).encode()


def existing(top: Path, names: Iterable[str], env: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the type of each object that the repo still has. Only well-formed ids reach git."""
    asked = as_lines(filter(OBJECT_ID.fullmatch, names))
    # In a partial clone, git may give up at a missing object, since it isn't allowed to fetch it.
    lines = git_text(top, "cat-file", "--batch-check=%(objectname) %(objecttype)", stdin=asked, ok=(0, 128), env=env)
    return {name: kind for name, kind in map(str.split, lines.splitlines()) if kind != "missing"}


def git_path(folder: Path, name: str) -> Path:
    """Returns where the repo keeps a file such as `info/exclude`, which differs for linked worktrees and submodules."""
    return folder / git_text(folder, "rev-parse", "--git-path", name)


def read_config(folder: Path) -> dict[str, str]:
    """Returns git's whole config as it applies in `folder`."""
    records = (record.partition("\n") for record in git_text(folder, "config", "--list", "-z").split("\0") if record)
    return {key: value if separator else "true" for key, separator, value in records}


def personal_file(top: Path, config: Mapping[str, str], key: str, name: str) -> Path:
    """Returns the user's file that a config key names, or else the one called `name` in git's own config folder."""
    default = os.path.join(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", name)
    return top / os.path.expanduser(config.get(key, default))


def index_entries(top: Path) -> list[tuple[str, str]]:
    """Lists the path and object of each entry in the index. A path in conflict has several."""
    lines = (line.partition("\t") for line in git_text(top, "ls-files", "-z", "--stage").split("\0")[:-1])
    return [(path, details.split()[1]) for details, _, path in lines]


def borrowing(top: Path, objects: Path, env: Mapping[str, str] | None = None) -> dict[str, str]:
    """Returns the environment for a git that reads the repo's objects, but writes new ones to the folder `objects`.

    With the `env` of an earlier call, it reads that call's objects too.
    """
    (objects / "pack").mkdir(parents=True, exist_ok=True)
    folders = [git_path(top, "objects"), *([Path(env["GIT_OBJECT_DIRECTORY"])] if env else [])]
    quoted = ('"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(folder)) + '"' for folder in folders)
    return {"GIT_OBJECT_DIRECTORY": str(objects), "GIT_ALTERNATE_OBJECT_DIRECTORIES": os.pathsep.join(quoted)}


def shell_word(text: str) -> str:
    """Quotes text for bash in plain ASCII, since a file's name need not be valid text."""
    return "$'" + re.sub(rb"[^\w ./:=@-]", lambda found: b"\\%03o" % found[0][0], os.fsencode(text)).decode() + "'"


def isolated(scratch: Path) -> dict[str, str]:
    """Returns the environment for a git that works in `scratch`, without the user's config or attributes."""
    return {
        "GIT_ATTR_NOSYSTEM": "1",
        "GIT_CONFIG_COUNT": "0",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_PARAMETERS": "",
        "GIT_DIR": str(scratch / "git"),
        "HOME": str(scratch),
        "XDG_CONFIG_HOME": str(scratch),
    }


def blob_id(content: bytes, object_format: str) -> str:
    """Returns the id that git gives a file with this content."""
    return hashlib.new(object_format, b"blob %d\0%s" % (len(content), content)).hexdigest()
