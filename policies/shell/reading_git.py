"""The uses of git that only read."""

import re
from collections.abc import Sequence

from agent_box.policies.shell.options import WithoutOptions
from agent_box.policies.shell.words import Word, nul_joined

_READERS = frozenset(
    """status diff log show blame annotate shortlog whatchanged rev-parse rev-list ls-files ls-tree cat-file merge-base
    name-rev describe show-ref show-branch for-each-ref diff-tree diff-files diff-index check-ignore check-attr
    count-objects cherry range-diff version""".split()  # noqa: SIM905
)
_ARGUMENTS = WithoutOptions(long="output ext-diff show-signature help")
_GREP_ARGUMENTS = WithoutOptions("O", "open-files-in-pager help", valued="efABCm")
_GLOBAL_OPTIONS = ("--no-pager", "-P", "--no-optional-locks", "--literal-pathspecs")
_FILTER = r"--(?:sort|format|color)=[^\0]*\0|--(?:(?:no-)?(?:contains|merged)|points-at)(?:[=\0][^-\0][^\0]*)?\0"
_OPERAND = r"[^-\0][^\0]*\0"
_BRANCH = rf"(?:-[arv]+\0|--(?:all|remotes|verbose|show-current|no-color)\0|{_FILTER})*+"
_TAG = rf"(?:-n\d*\0|{_FILTER})*+"
_SCOPE = r"(?:--(?:global|local|system|show-origin|show-scope|name-only|bool|int)\0)*"
# The subcommands that read in these forms alone. Each word ends in a NUL.
_FORMS = {
    "branch": rf"{_BRANCH}(?:(?:-l|--list)\0{_BRANCH}(?:{_OPERAND})*)?",
    "tag": rf"{_TAG}(?:(?:-l|--list)\0{_TAG}(?:{_OPERAND})*{_TAG})?",
    "remote": rf"(?:-v\0|--verbose\0)?|get-url\0(?:--push\0|--all\0)?{_OPERAND}",
    "config": rf"{_SCOPE}(?:(?:-l|--list|list)\0{_SCOPE}|(?:--get(?:-all|-regexp)?|get)\0{_OPERAND}|\w+\.[\w.-]+\0)",
    "worktree": r"list\0(?:--porcelain\0|-v\0)?",
    "submodule": r"status\0(?:--recursive\0)?",
    "symbolic-ref": r"(?:--short\0|-q\0)*HEAD\0",
}


def only_reads(arguments: Sequence[Word]) -> bool:
    """Says whether git is known only to read when it gets these arguments."""
    at = 0
    while at < len(arguments) and arguments[at].text in (*_GLOBAL_OPTIONS, "-C"):
        at += 2 if arguments[at].text == "-C" else 1
    if at >= len(arguments) or any(word.many for word in arguments[:at]):
        return False
    name = arguments[at].text
    rest = arguments[at + 1 :]
    if name in _FORMS:
        joined = nul_joined(rest)
        return all(word.exact for word in rest) and bool(re.fullmatch(_FORMS[name], joined))
    if name in ("stash", "reflog"):
        if rest and rest[0].text in ("list", "show"):
            return _ARGUMENTS(rest)
        return name == "reflog" and all(re.fullmatch(r"-n?\d*|\d+|--oneline|--all|HEAD", word.text) for word in rest)
    if name == "grep":
        return _GREP_ARGUMENTS(rest)
    return (name == "--version" and not rest) or (name in _READERS and _ARGUMENTS(rest))
