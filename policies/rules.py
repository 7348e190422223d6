"""Parses rules and example calls from their text."""

import re
from collections.abc import Collection

from agent_box.policies import hosts
from agent_box.policies.characters import disguised, foreign_letter, named
from agent_box.policies.decision import Rule, RuleKind, Verdict
from agent_box.policies.errors import PolicyError
from agent_box.policies.shell import rules as shell_rules
from agent_box.policies.spelling import quoted, suggestion

TOOLS = ("bash", "job", "read", "write", "edit", "grep", "glob", "install", "delegate")
MAX_RULE_CHARACTERS = 4096
SERVER_NAME = r"[A-Za-z0-9]+(?:[-_][A-Za-z0-9]+)*"

_KINDS: dict[str, RuleKind] = {
    "bash": "bash",
    "edit": "edit",
    "read": "read",
    "net": "net",
    "mcp": "mcp",
    "install": "install",
}
_GOVERNED_BY: dict[str, RuleKind] = {"write": "edit", "grep": "read", "glob": "read"}
_ELSEWHERE = {"webfetch": "net", "multiedit": "edit", "shell": "bash", "network": "net"}  # other products' names


def parse_rule(text: str, verdict: Verdict, origin: str, extra_tools: Collection[str] = ()) -> Rule:
    """Parses a rule such as `bash(git push *)`. Raises `PolicyError`, naming `origin`, if it is not valid."""
    try:
        if len(text) > MAX_RULE_CHARACTERS:
            raise ValueError(f"it is longer than {MAX_RULE_CHARACTERS:,} characters; shorten it")
        name, inside = _split(text)
        if inside is None:
            return Rule(verdict, "tool", _tool(name, extra_tools), origin)
        kind = _kind(name)
        return Rule(verdict, kind, _pattern(kind, inside), origin)
    except ValueError as error:
        raise _refusal(origin, f"the {verdict} rule", text, error) from None


def parse_call(text: str, origin: str) -> tuple[RuleKind, str]:
    """Returns the arguments of `Policy.explain` for a call such as `bash(git push)` or `edit(a.py)`."""
    try:
        name, inside = _split(text)
        if inside is None:
            return "tool", _tool(name)
        kind = _GOVERNED_BY.get(name.lower()) or _kind(name)
        if kind == "net":
            return kind, hosts.check_pattern(inside.strip())
        return kind, inside if kind == "bash" else inside.strip()
    except ValueError as error:
        raise _refusal(origin, "the call", text, error) from None


def literal_glob(path: str) -> str:
    """Returns the glob that matches just this path."""
    escaped = re.sub(r"[\\*?\[{ ]", r"\\\g<0>", path)
    escaped = re.sub(r"[\x00-\x1f\x7f]", "?", escaped)
    return _not_the_mount("/" + escaped)


def _refusal(origin: str, what: str, text: str, error: ValueError) -> PolicyError:
    cause = str(error)
    message = f"{what} {quoted(text)} is not valid: {cause}{'' if cause[-1:] in '.?' else '.'}"
    if odd := disguised(text[:MAX_RULE_CHARACTERS]) or foreign_letter(text[:MAX_RULE_CHARACTERS]):
        message += f" It holds {named(odd)}; type it again."
    return PolicyError(f"{origin}: {message}" if origin else message)


def _split(text: str) -> tuple[str, str | None]:
    name, bracket, rest = text.strip().partition("(")
    if not name:
        raise ValueError("it has no name; write a tool's name, or one such as bash(pytest *)")
    if not bracket:
        return name, None
    if not rest.endswith(")"):
        raise ValueError("it does not end with `)`; close the bracket, and put quotes around text with a comma or `#`")
    if not rest[:-1].strip():
        raise ValueError("its brackets are empty; fill them, or name a whole tool without brackets")
    return name.strip(), rest[:-1]


def _kind(name: str) -> RuleKind:
    name = name.lower()
    if name in _KINDS:
        return _KINDS[name]
    if other := _GOVERNED_BY.get(name) or _ELSEWHERE.get(name):
        raise ValueError(f"{quoted(name)} takes no brackets; did you mean `{other}(…)`?")
    raise ValueError(f"{quoted(name)} is no kind of rule; {suggestion(name, _KINDS)}")


def _tool(name: str, extra_tools: Collection[str] = ()) -> str:
    if name in extra_tools:
        return name
    if name.lower() in TOOLS:
        return name.lower()
    if name.startswith("mcp__"):
        raise ValueError(
            f"a server's tools have no prefix; write {quoted('mcp(' + name[5:].replace('__', '.', 1) + ')')}"
        )
    if re.fullmatch(rf"{SERVER_NAME}__[\w.-]+", name, re.ASCII):
        return name
    if name.lower() in _KINDS:
        raise ValueError(f"it needs brackets; write `{name.lower()}(…)` with what it governs inside")
    if " " in name:
        raise ValueError(f"there is no such tool; for a command, write {quoted(f'bash({name})')}")
    raise ValueError(f"there is no such tool; {suggestion(name, (*TOOLS, *extra_tools))}")


def _pattern(kind: RuleKind, inside: str) -> str:
    if kind == "bash":
        return shell_rules.check_pattern(inside.strip())
    if kind == "net":
        return hosts.check_pattern(inside.strip())
    if kind == "install":
        if not re.fullmatch(r"[A-Za-z0-9*][A-Za-z0-9*+._-]*", inside.strip()):
            raise ValueError("write one package's name, in which `*` stands for any text")
        return inside.strip().lower()
    if kind == "mcp":
        if not re.fullmatch(rf"{SERVER_NAME}(\.(\*|[\w.-]+))?", inside.strip(), re.ASCII):
            raise ValueError("write mcp(SERVER) or mcp(SERVER.TOOL)")
        return inside.strip().removesuffix(".*")
    return check_glob(inside)


def check_glob(text: str) -> str:
    """Returns the normal form of a glob in gitignore syntax.

    One that git would silently never match is a ValueError.
    """
    glob = text.strip()
    if glob.endswith("\\") and text.lstrip().startswith(glob + " "):
        glob += " "
    if glob.startswith("!"):
        raise ValueError("`!` can't make an exception; name the paths that are meant, or write `\\!` for the character")
    if re.match(r"~[\w-]*/|~$|\$\{?HOME\b", glob):
        raise ValueError("the home folder is never in the sandbox; give a path from the top of the workspace")
    if ".." in glob.split("/"):
        raise ValueError("`..` is not followed; give a path from the top of the workspace")
    if re.search(r"[\x00-\x1f\x7f]", glob):
        raise ValueError("it holds a control character; write one path, with `/` between folders")
    if re.search(r"\\(\w|$)", glob.replace("\\\\", "")) or "\\**" in glob:
        raise ValueError("a backslash only escapes a special character; write `/` between folders")
    plain = re.sub(r"\\.", "x", glob)
    if plain.rfind("[") > plain.rfind("]"):
        raise ValueError("a `[` is never closed; close it, or write `\\[` for the character")
    if re.search(r"\{[^{}]*,[^{}]*\}", plain):
        raise ValueError("gitignore syntax has no `{a,b}`; write one rule for each")
    glob = re.sub(r"^(/workspace|\.)(/|$)", "/", glob)
    glob = re.sub(r"/(\.?/)*(\.$)?", "/", glob)
    if glob in ("", "/"):
        return "**"
    if re.match(r"/[\w.*][^/]*/.", glob):
        glob = glob[1:]  # a slash in the middle anchors it anyway
    return "\\" + glob if glob.startswith("#") else _not_the_mount(glob)


def _not_the_mount(glob: str) -> str:
    """Keeps a folder of the repo that is called `workspace` from being read as /workspace itself."""
    return re.sub(r"^/workspace(?=/|$)", "/[w]orkspace", glob)
