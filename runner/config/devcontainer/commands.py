"""Fits a devcontainer's commands to a sandbox that has no root, and may lack a feature."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from agent_box.policies.spelling import quoted

_START = (  # of a simple command, with its variables
    r"(?:^|[;&|(`{]|\b(?:then|do|else)\s|-l?c\s+['\"])[ \t]*(?:\w{1,64}=\S{0,200}[ \t]+){0,8}"
)
_END = r"(?![\w.=/-])"
_ROOT = r"sudo|su|apt-get|apt|apk|dnf|yum|dpkg|corepack enable(?! --install-directory)"
_NESTED = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\$\([^()]*\)"""  # text in which `&&` and `;` don't end the command
_SUDO = r"(?:sudo +(?:-[EH] +)?)?"
_APT_FLAGS = r"(?: +(?:-[yq]+|--yes|--quiet|--fix-missing|--no-install-\w+))*"  # those that take no value
_APT = rf"{_SUDO}(?:DEBIAN_FRONTEND=\w+ +)?apt(?:-get)?{_APT_FLAGS}"
_APT_INSTALL = rf"{_APT} +install((?: +\w[\w.+:=~-]*(?<!-){_APT_FLAGS})+)"
_NEEDLESS = (  # the image's packages are fresh, and the workspace and the home folder are the agent's own
    rf"{_APT} +(?:update|upgrade|clean|autoremove){_APT_FLAGS}"
    rf"|{_SUDO}rm +-\w+ +/var/lib/apt/lists/?\*?"
    r"|sudo +(?:chown|chgrp) .*"
)
_WORKS_AT_HOME = r"sudo +(?:-[EH] +)?((?:npm|pip3?|python3? -m pip) .*)"
_COREPACK = rf"{_SUDO}corepack enable((?: +\w+)*)"
_GO_ON = "echo 'That failed, and set-up goes on without it.'"


@dataclass
class Fitted:
    """A set-up command as it will run, and what the user should know of it."""

    command: str  # empty if nothing is left
    packages: list[str] = field(default_factory=list)
    note: str | None = None  # on what was changed in it
    doubt: str | None = None  # why it will probably fail


def fit(command: str, scripts: str, absent: Mapping[str, str], *, may_add: bool) -> Fitted:
    """Fits one set-up command. `scripts` is the text of those that it names.

    `absent` has the programs that the sandbox lacks, each with the feature that would bring it. This only reads the
    text, so a command in doubt still runs, but its failure does not stop set-up.
    """
    shown = quoted(command, 120)
    fitted = _without_root(command, shown, may_add) or Fitted(command)
    code = f"{fitted.command}\n{_without_comments(scripts)}"
    if program := next((each for each in absent if _runs(code, [re.escape(each)])), None):
        fitted.doubt = f"{shown} needs {program} from the feature {absent[program]}, which the sandbox does not get"
    elif needs_root(_deciding_part(fitted.command)) or needs_root(scripts):
        fitted.doubt = f"{shown} needs root (as for sudo), which the sandbox does not give"
    elif needs_root(fitted.command):
        fitted.note = f"what needs root (as for sudo) in {shown} fails, and the rest of it goes on."
    if fitted.doubt:
        fitted.command = f"({fitted.command}\n) || {_GO_ON}"
    return fitted


def needs_root(code: str) -> bool:
    """Says whether shell code runs a program that needs root."""
    return _runs(_without_comments(code), [_ROOT])


def _runs(code: str, programs: Iterable[str]) -> bool:
    """Says whether shell code starts one of the programs, which are patterns."""
    return bool(re.search(rf"{_START}(?:\./)?(?:{'|'.join(programs)}){_END}", code, re.MULTILINE))


def _without_root(command: str, shown: str, may_add: bool) -> Fitted | None:
    """Rewrites a plain chain of `&&` so that it needs no root.

    None if any of it still does: that may add the source of a package, without which the build would fail.
    """
    parts = _chain(command)
    kept = []
    packages: list[str] = []
    for part in parts:
        install = re.fullmatch(_APT_INSTALL, re.sub(rf"(?<= install){_APT_FLAGS}(?= )", "", part))
        if install and may_add:
            packages += [word for word in install[1].split() if not word.startswith("-")]
        elif corepack := re.fullmatch(_COREPACK, part):
            kept.append(f"mkdir -p ~/.local/bin && corepack enable --install-directory ~/.local/bin{corepack[1]}")
        elif installer := re.fullmatch(_WORKS_AT_HOME, part):
            kept.append(installer[1])
        elif not re.fullmatch(_NEEDLESS, part):
            kept.append(part)
    rest = " && ".join(kept)
    if kept == parts or needs_root(rest):
        return None
    outcome = f"runs as {quoted(rest, 120)}" if rest else "is left out"
    instead = f", and the image gets {', '.join(packages)}" if packages else ""
    return Fitted(rest, packages, f"the sandbox has no root, so {shown} {outcome}{instead}.")


def _chain(command: str) -> list[str]:
    """Splits a command at each `&&`. Empty if anything else joins or groups its parts."""
    masked = re.sub(_NESTED, lambda found: "_" * len(found[0]), command)
    if re.search(r"""[;|()`{}\n'"\\#&]""", re.sub(r"&&|>&|\$\{\w+\}", "", masked)):
        return []
    return [command[found.start() : found.end()].strip() for found in re.finditer(r"(?:>&|[^&])+", masked)]


def _deciding_part(command: str) -> str:
    """Returns the end of a command line that its exit code comes from."""
    return re.split(r"\|\||;(?!\s*(?:fi|done|then|do)\b)|\n", command.strip().rstrip(";"))[-1]


def _without_comments(code: str) -> str:
    return re.sub(r"(?m)^[ \t]*#.*", "", code)
