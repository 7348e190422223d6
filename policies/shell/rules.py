"""Decides a command line by `bash(WORDS)` rules."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

from agent_box.policies.decision import STRICTEST_FIRST, Decision, Rule
from agent_box.policies.shell import reading, state, wrappers
from agent_box.policies.shell.patterns import Pattern, leading_operands
from agent_box.policies.shell.recover import loose_words, recover
from agent_box.policies.shell.scan import Budget, Scan, TooComplex, scan
from agent_box.policies.shell.suggest import suggest
from agent_box.policies.shell.syntax import Grammar
from agent_box.policies.shell.words import Command, Word, excerpt

MAX_PATTERN_CHARACTERS = 2000  # as it is written; the normal form may add quotes
_Entry = tuple[Pattern, Rule]


def check_pattern(pattern: str) -> str:
    """Returns the normal form of the WORDS in `bash(WORDS)`. Raises ValueError with the cause and the fix."""
    if len(pattern.strip()) > MAX_PATTERN_CHARACTERS:
        raise ValueError(f"The rule is over {MAX_PATTERN_CHARACTERS} characters. Keep its first words and add *.")
    return str(Pattern.parse(pattern))


class CommandRules:
    """The `bash` rules, indexed by program."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        # By program, with a lone `*` under "". Guards are the deny rules and, after them, the ask rules.
        self._allows: dict[str, list[_Entry]] = {}
        self._guards: dict[str, list[_Entry]] = {}
        for rule in sorted(rules, key=lambda rule: STRICTEST_FIRST.index(rule.verdict)):
            pattern = Pattern.parse(rule.pattern)
            index = self._allows if rule.verdict == "allow" else self._guards
            index.setdefault(pattern.program, []).append((pattern, rule))

    @cached_property
    def _grammar(self) -> Grammar:
        return Grammar()

    def decide(self, line: str, default: Decision) -> Decision:
        """Decides on a command line. `default` is the mode's decision for other commands."""
        default = replace(default, always=())
        budget = Budget()
        try:
            found = scan(line, budget)
            commands = list(recover(found, budget)) if self._guards else []
            if guarded := self._guarded(commands, budget):
                return default if guarded.verdict == "ask" and default.verdict == "deny" else guarded
        except TooComplex:
            return self._too_complex(line, default)
        if problem := found.problem or self._grammar.problem(line, found) or self._expansion_problem(commands):
            return _not_analysable(default, problem)
        return self._analysed(found, default)

    def guards(self, program: str) -> list[_Entry]:
        """Lists the deny and ask rules that bear on a program, with their patterns."""
        return self._guards.get(program, []) + self._guards.get("", [])

    def _guards_for(self, command: Command) -> list[_Entry]:
        """Lists the deny and ask rules that could match a command.

        Those that its first operands rule out are left out, which is far quicker than trying each.
        """
        guards = self.guards(command.words[0].program)
        for index in range(2):
            if guards and (texts := leading_operands(command.words, index + 1)) is not None:
                guards = [each for each in guards if len(each[0].operands) <= index or each[0].operands[index] in texts]
        return guards

    def _guarded(self, commands: Iterable[Command], budget: Budget) -> Decision | None:
        asked = None
        for command in commands:
            guards = self._guards_for(command)
            budget.spend(len(guards) * len(command.words) // 16)
            for pattern, rule in guards:
                if pattern.catches(command.words):
                    if rule.verdict == "deny":
                        return _by(rule, command.source)
                    asked = asked or _by(rule, command.source)
        return asked

    def _expansion_problem(self, commands: Iterable[Command]) -> str:
        """Names a command that could expand to match a deny or ask rule, and so slip into a wider allow rule."""
        for command in commands:
            if not all(word.exact for word in command.words):
                for pattern, rule in self._guards_for(command):
                    if pattern.catches(command.words, possibly=True):
                        return f"{excerpt(command.source)} could expand to match {rule.verdict} {rule.text}"
        return ""

    def _too_complex(self, line: str, default: Decision) -> Decision:
        """Decides on a line that is too much to scan.

        Padding must gain nothing, so a guard's words count wherever they stand.
        """
        problem = "it is too long or too deeply nested; split it, or put it in a script"
        if not self._guards or default.verdict == "deny":
            return _not_analysable(default, problem)
        present = loose_words(line)
        for pattern, rule in (entry for entries in self._guards.values() for entry in entries):
            if rule.verdict == "deny" and all(loose_words(word) <= present for word in pattern.words):
                return replace(Decision.by(rule), reason=f"{Decision.by(rule).reason}, whose words are in a huge line")
        return Decision("ask", f"the line can't be checked against deny and ask rules: {problem}")

    def _analysed(self, found: Scan, default: Decision) -> Decision:
        allowed: Decision | None = None
        unlisted: list[tuple[str, Sequence[Word]]] = []
        for command in found.commands:
            words = command.words[command.assignments :]
            inner = wrappers.without_timing_wrappers(words) if words else words
            if inner and (problem := state.problem(inner)):
                return _not_analysable(default, f"{excerpt(command.source)} {problem}")
            if variable := _risky_assignment(command):
                rule = self._allowing(command.words, spelt_out=command.assignments) if words else None
                if not rule:
                    return _not_analysable(
                        default, f"{excerpt(command.source)} sets {variable}, which changes what runs"
                    )
            elif not inner or reading.only_reads(inner):
                continue
            else:
                rule = self._allowing(inner) or self._allowing(words) or self._allowing(command.words)
            if rule:
                allowed = allowed or _by(rule, command.source)
            else:
                unlisted.append((command.source, inner))
        if found.writes and "" not in self._allows:
            return replace(default, reason=f"{default.reason}, as {excerpt(found.writes[0])} writes to a file")
        if unlisted:
            always = _always_rules([words for _, words in unlisted]) if default.verdict == "ask" else ()
            reason = f"{default.reason}, as no rule allows {excerpt(unlisted[0][0])}"
            return replace(default, reason=reason, always=always)
        if found.writes:
            return allowed or _by(self._allows[""][0][1], found.writes[0])
        parts = "; ".join(command.source.strip() for command in found.commands[:20])
        return allowed or Decision("allow", f"{excerpt(parts)} is known only to read" if parts else "it runs nothing")

    def _allowing(self, words: Sequence[Word], spelt_out: int = 0) -> Rule | None:
        for pattern, rule in self._allows.get(words[0].program, []) + self._allows.get("", []):
            if len(pattern.words) >= spelt_out and pattern.allows(words):
                return rule
        return None


def _risky_assignment(command: Command) -> str:
    words = command.words
    for word in words[: command.assignments]:
        # Set for `read` alone, IFS affects nothing else.
        for_read = word.assigns == "IFS" and command.assignments == 1 and len(words) > 1 and words[1].text == "read"
        if state.changes_what_runs(word.assigns) and not for_read:
            return word.assigns
    return ""


def _always_rules(commands: Sequence[Sequence[Word]]) -> tuple[str, ...]:
    patterns = dict.fromkeys(map(suggest, commands))
    try:
        return () if None in patterns else tuple(f"bash({check_pattern(str(each))})" for each in patterns)
    except ValueError:  # too long for a rule
        return ()


def _by(rule: Rule, source: str) -> Decision:
    decision = Decision.by(rule)
    return replace(decision, reason=f"{decision.reason}, for {excerpt(source)}")


def _not_analysable(default: Decision, problem: str) -> Decision:
    return replace(default, reason=f"{default.reason}, as the line can't be analysed: {problem}")
