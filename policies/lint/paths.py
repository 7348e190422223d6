"""Path rules that miss the files that they seem to name."""

import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

from agent_box.policies.aliases import from_workspace
from agent_box.policies.decision import Rule
from agent_box.policies.spelling import quoted
from agent_box.policies.variants import literal_brackets

RealPath = Callable[[PurePosixPath], PurePosixPath | None]  # where a path on the host leads; None if nothing is there

_OUTSIDE = re.compile(r"home|Users|root|etc|Volumes|mnt|opt|srv|usr|proc|outputs|[A-Za-z]:|file:")
_EITHER_SIDE = ("tmp", "var", "private", "media", "data", "builds", "workspaces")  # repos have such folders too
_ROUTE = re.compile(r"(^|/)\[+(\.\.\.)?[A-Za-z_]\w+\]+(/|$)|(^|/)\[(id|slug)\]\.")
_OTHER_SYNTAX = (
    (r"\).*\b(?i:read|edit|write|bash|net)\(", "runs two rules together; give each a list item of its own"),
    (r"""^(["'`\u2018\u201c]).*["'`\u2019\u201d]$""", "takes its quotes as part of the name; remove them"),
    (r"^/?(\$\{?\w+\}?|\$\(pwd\)|%\w+%)/", "expands no variable; give the path from the top of the workspace"),
    (r"^(file_)?path[:=]", "takes no argument's name; write the path alone"),
    (r":\*+$", "takes `:*` as part of the name; end a folder with `/**`"),
    (r"^\^|\$$|/\.\+$|\.\*\\\.|[@+?!*]\(.*\)|\|", "is no regular expression; write gitignore patterns"),
    (r"[,;][ *.]|\.\w+ [*.]|(\*\*|/)[, ]\S", "is one path, not a list; write a rule for each"),
    (r"/\*\*[^/*]", "stays in one folder, as `**` spans folders only between slashes; write as in `a/**/*.py`"),
)


def path_problem(rule: Rule, folder: PurePosixPath, real_path: RealPath) -> str | None:
    """Says why an `edit` or `read` rule misses what it seems to name in the repo at `folder`, and how to mend it."""
    parts = rule.pattern.removeprefix("/").split("/")
    names = _leading_names(parts)
    if rule.verdict == "allow" and (literal := literal_brackets(rule.pattern)) != rule.pattern:
        named = _leading_names(literal.removeprefix("/").split("/"))
        if _ROUTE.search(rule.pattern) or (len(named) > len(names) and real_path(folder.joinpath(*named))):
            return f"takes its brackets as a set of letters; write {_rule(rule, literal)}"
    if (rule.kind, rule.verdict, parts[0]) == ("read", "deny", ".git"):
        return "can't keep git's own folder out of the sandbox; deny the files whose history must stay out"
    if len(names) < len(parts) or not real_path(folder.joinpath(*names)):  # an odd name that is there is meant
        for syntax, problem in _OTHER_SYNTAX:
            if re.search(syntax, rule.pattern):
                return problem
    if not names or "/" not in rule.pattern.removesuffix("/"):
        return None
    return _through_a_link(rule, parts, names, folder, real_path) or _on_the_host(rule, parts, names, folder, real_path)


def alias_problem(rule: Rule, aliases: Sequence[str], folder: PurePosixPath, real_path: RealPath) -> str | None:
    """Says how to mend a rule that starts at an alias of the workspace, unless the repo has a folder of that name."""
    path = "/" + rule.pattern.removeprefix("/")
    foreign = [each for each in aliases if not real_path(folder / each.removeprefix("/"))]
    inside = from_workspace(path, foreign)
    if inside is None or "/" not in rule.pattern.removesuffix("/"):  # a bare name matches at any depth
        return None
    return (
        f"starts at an alias of the workspace, but paths start at its top; write {_rule(rule, '/' + (inside or '**'))}"
    )


def _leading_names(parts: list[str]) -> list[str]:
    """Returns the names before the first wildcard, without their escapes."""
    names = []
    for part in parts:
        if not part or re.search(r"[*?\[]", re.sub(r"\\.", "", part)):
            break
        names.append(re.sub(r"\\(.)", r"\1", part))
    return names


def _through_a_link(
    rule: Rule, parts: list[str], names: list[str], folder: PurePosixPath, real_path: RealPath
) -> str | None:
    for count in range(1, len(names) + 1):
        written = folder.joinpath(*names[:count])
        real = real_path(written)
        if real is None or not real.is_relative_to(folder):
            break
        if real != written:
            fix = _rule(rule, "/".join(["", *real.relative_to(folder).parts, *parts[count:]]))
            return f"goes through the link {quoted('/'.join(names[:count]))}, but rules match real paths; write {fix}"
    return None


def _on_the_host(
    rule: Rule, parts: list[str], names: list[str], folder: PurePosixPath, real_path: RealPath
) -> str | None:
    """Finds a path that starts above the workspace. The normal form has lost its leading slashes."""
    first = names[0]
    foreign = not real_path(folder / first)
    for count in range(len(names), 0, -1):
        way = tuple(names[:count])
        here = way == folder.parts[-count:] or real_path(PurePosixPath("/", *way)) == folder
        elsewhere = foreign and way[-1] == folder.name and (_OUTSIDE.fullmatch(first) or first in _EITHER_SIDE)
        if (here or elsewhere) and not real_path(folder.joinpath(*way)):
            fix = _rule(rule, "/" + ("/".join(parts[count:]) or "**"))
            return f"starts above the workspace, but paths start at its top; write {fix}"
    if foreign and (_OUTSIDE.fullmatch(first) or (len(names) > 1 and tuple(names[:2]) == folder.parts[1:3])):
        return (
            f"matches only in the workspace, which has no {quoted(first)}; give a path from its top, "
            "since the host's other files never enter the sandbox"
        )
    return None


def _rule(rule: Rule, pattern: str) -> str:
    return f"{rule.kind}({pattern})"
