"""What else the author of a rule may have meant. Deny and ask rules bind that too; allow rules are taken as written."""

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product

from agent_box.policies.characters import plain
from agent_box.policies.decision import Rule
from agent_box.policies.rules import check_glob
from agent_box.policies.shell.patterns import Pattern

_BRACKETS = re.compile(r"((?<!\\)\[+[^\[\]/\\]+\]+)")
_MOST_VARIANTS = 32


def with_variants(rules: Iterable[Rule]) -> Iterator[Rule]:
    """Yields each rule and, after a deny or ask rule, a copy for each other way to read it."""
    for rule in rules:
        yield rule
        if rule.verdict == "allow":
            continue
        patterns = [rule.pattern, *filter(None, [retyped(rule)])]
        if rule.kind in ("read", "edit"):
            patterns += [variant for pattern in patterns for variant in _bracket_variants(pattern)]
        yield from (replace(rule, pattern=each) for each in dict.fromkeys(patterns) if each != rule.pattern)


def hidden_patterns(rules: Iterable[Rule]) -> tuple[str, ...]:
    """Returns the patterns of all paths that must never enter the sandbox."""
    denying = (rule for rule in rules if (rule.kind, rule.verdict) == ("read", "deny"))
    return tuple(sorted({rule.pattern for rule in with_variants(denying)}))


def retyped(rule: Rule) -> str | None:
    """Returns the pattern of a command or path rule in plain characters, if that differs and is valid."""
    if plain(rule.pattern) == rule.pattern:
        return None
    with suppress(ValueError):
        if rule.kind == "bash":
            pattern = Pattern.parse(rule.pattern)
            # The normal form has put quotes around these words, which would keep their spaces from parting them.
            words = [shlex.quote(word) if plain(word) == word else plain(word) for word in pattern.words]
            return str(Pattern.parse(" ".join([*words, "*"] if pattern.open else words)))
        if rule.kind in ("read", "edit") and plain(rule.pattern).strip():
            return check_glob(plain(rule.pattern))
    return None


def literal_brackets(glob: str) -> str:
    """Returns the glob in which brackets, as in `app/[id]`, are part of a name and no longer a set of letters."""
    return _BRACKETS.sub(lambda found: found[0].replace("[", "\\["), glob)


def _bracket_variants(glob: str) -> Iterator[str]:
    """Yields the glob with each pair of brackets read either way, since `[id]/*.[jt]s` has one of each."""
    choices = [dict.fromkeys((literal_brackets(piece), piece)) for piece in _BRACKETS.split(glob)]
    return map("".join, islice(product(*choices), _MOST_VARIANTS))
