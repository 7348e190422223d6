"""Command rules that miss the commands that they seem to name."""

from pathlib import PurePosixPath

from agent_box.policies.decision import Rule
from agent_box.policies.shell import state
from agent_box.policies.shell.patterns import Pattern
from agent_box.policies.shell.programs import is_known
from agent_box.policies.shell.suggest import suggest
from agent_box.policies.shell.words import literal
from agent_box.policies.spelling import quoted

_COMPLETE_ALONE = ("env", "printenv", "set", "export", "history", "reboot", "halt", "poweroff")


def command_problem(rule: Rule, folder: PurePosixPath) -> str | None:
    """Says why a `bash` rule misses what it seems to name, and how to mend it."""
    pattern = Pattern.parse(rule.pattern)
    words = pattern.words
    if not words:
        return None
    program = pattern.program
    if words[0] == "$" or (" " in words[0] and "/" not in words[0].split(" ")[0] and "=" not in words[0]):
        return f"takes {quoted(words[0])} as the program's name; write the bare words, as in bash(git push *)"
    if words[0].endswith(","):
        return "is one command, not a list; write a rule for each"
    if words[-1] == "..." and program not in ("go", "bazel"):
        return "takes `...` as a word; end the rule with * for any further words"
    if program != program.lower() and is_known(program.lower()) and not is_known(program):
        return f"names a program in the wrong letter case; write {quoted(program.lower())}"
    if len(folder.parts) > 2 and any(PurePosixPath(word).is_relative_to(folder) for word in words):
        return f"names the repo's place on the host; commands see {quoted(str(folder), 200)} as /workspace"
    if rule.verdict == "allow":
        example = [literal(word) for word in ((*words, "x") if pattern.open else words)]
        if problem := state.problem(example):
            return f"allows nothing, since such a command {problem}; put it in a script, and allow that"
    elif len(words) == 1 and not pattern.open and program not in _COMPLETE_ALONE:
        return f"matches only {quoted(program)} with no arguments; write bash({Pattern(words, True)})"
    return None


def is_too_wide_to_save(rule: Rule) -> bool:
    """Says whether a `bash` rule leaves the arguments open where an "always" would save the exact command."""
    pattern = Pattern.parse(rule.pattern)
    suggested = suggest([literal(word) for word in (*pattern.words, "name")])
    return pattern.open and not (suggested and suggested.open)
