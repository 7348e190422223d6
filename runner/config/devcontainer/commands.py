"""Fits a devcontainer's commands to a sandbox that has no root, and may lack a feature."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from agent_box.policies.spelling import quoted

_START = (
    r"(?:^|[;&|(`{]|\b(?:then|do|else)\s|-l?c\s+['\"])[ \t]*(?:\w{1,64}=\S{0,200}[ \t]+){0,8}"  # of a simple command
)
_END = r"(?![\w.=/-])"
_ROOT = r"sudo|su|apt-get|apt|apk|dnf|yum|dpkg|corepack enable"
_APT = r"(?:sudo +(?:-E +)?)?(?:DEBIAN_FRONTEND=\w+ +)?apt(?:-get)?(?: +-[\w-]+)* +(\w+)((?: +[\w.+:=~-]+)*)"
_MOVES_OWNER = r"sudo +(?:chown|chgrp) [^&|;<>()`\n'\"]*"
_GO_ON = "echo 'That failed, and set-up goes on without it.'"


@dataclass
class Fitted:
    """A set-up command as it will run, and what the user should know of it."""

    command: str  # empty if nothing is left
    packages: list[str] = field(default_factory=list)
    note: str | None = None  # on what was changed in it
    doubt: str | None = None  # why it will probably fail


def fit(command: str, scripts: str, lacking: Mapping[str, Iterable[str]], *, may_add: bool) -> Fitted:
    """Fits one set-up command. `scripts` is the text of those that it names, and `lacking` has each feature's programs.

    This only reads the text, so a command in doubt still runs, but its failure does not stop set-up.
    """
    shown = quoted(command, 120)
    fitted = _without_root(command, shown, may_add) or Fitted(command)
    code = f"{fitted.command}\n{_without_comments(scripts)}"
    missing = next((name for name, programs in lacking.items() if runs(code, map(re.escape, programs))), None)
    if missing:
        fitted.doubt = f"{shown} needs the feature {missing}, which is not served"
    elif runs(_deciding_part(fitted.command), [_ROOT]) or runs(_without_comments(scripts), [_ROOT]):
        fitted.doubt = f"{shown} needs root (as for sudo), which the sandbox does not give"
    elif runs(fitted.command, [_ROOT]):
        fitted.note = f"what needs root (as for sudo) in {shown} fails, and the rest of it goes on."
    if fitted.doubt:
        fitted.command = f"({fitted.command}\n) || {_GO_ON}"
    return fitted


def needs_root(code: str) -> bool:
    """Says whether shell code runs a program that needs root."""
    return runs(_without_comments(code), [_ROOT])


def runs(code: str, programs: Iterable[str]) -> bool:
    """Says whether shell code starts one of the programs, which are patterns."""
    return bool(re.search(rf"{_START}(?:\./)?(?:{'|'.join(programs)}){_END}", code, re.MULTILINE))


def _without_root(command: str, shown: str, may_add: bool) -> Fitted | None:
    """Takes apt and chown out of a plain chain of `&&`. The image can have the packages, and the files are ours.

    None if anything else in it needs root: that may add the source of a package, without which the build would fail.
    """
    if re.search(r"[;|()`\n'\"]", command):
        return None
    kept = []
    packages: list[str] = []
    parts = [part.strip() for part in command.split("&&")]
    for part in parts:
        apt = re.fullmatch(_APT, part)
        if apt and apt[1] == "install" and may_add:
            packages += [word for word in apt[2].split() if not word.startswith("-")]
        elif not ((apt and apt[1] in ("update", "upgrade", "clean", "autoremove")) or re.fullmatch(_MOVES_OWNER, part)):
            kept.append(part)
    rest = " && ".join(kept)
    if kept == parts or runs(rest, [_ROOT]) or not all(re.fullmatch(r"\w.*(?<!-)", each) for each in packages):
        return None
    instead = f", and the image gets {', '.join(packages)}" if packages else ""
    return Fitted(rest, packages, f"the sandbox has no root, so apt and sudo are left out of {shown}{instead}.")


def _deciding_part(command: str) -> str:
    """Returns the end of a command line that its exit code comes from."""
    return re.split(r"\|\||;(?!\s*(?:fi|done|then|do)\b)|\n", command.strip().rstrip(";"))[-1]


def _without_comments(code: str) -> str:
    return re.sub(r"(?m)^[ \t]*#.*", "", code)
