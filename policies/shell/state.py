"""Commands that change what later words mean, so that the rest of a line can't be taken as written."""

import re
from collections.abc import Sequence
from itertools import pairwise

from agent_box.policies.shell import wrappers
from agent_box.policies.shell.words import Word

# Variables that choose programs, code or configuration, and those that the shell evaluates.
_RISKY = re.compile(
    r"""(?:LD|DYLD|GIT|XDG|SSH|SUDO|PIP|UV|NPM|YARN|PNPM|COREPACK|CARGO|RUSTUP|CGO|GEM|BUNDLE|RIPGREP|GREP|GLIBC|MALLOC
        |PYTEST|COVERAGE|JAVA|JDK|MAVEN|GRADLE|CMAKE|DOTNET|PHP|LUA|COMP|OPENSSL|TAR|DOCKER|NODE)_.*
      |(?:BASH|PYTHON|PERL|RUBY|RUSTC|RUSTDOC|LESS|MAKE|HIST|TEXTDOMAIN).*
      |.*(?:PATH|PAGER|EDITOR|SHELL|OPTS|OPTIONS|FLAGS|CONFIG|COMMAND|CMD|HOME|PRELOAD|ASKPASS|PROXY|WRAPPER|PLUGINS)
      |.*(?:RCFILE|_MODULE|_BIN|_EXE|_EXECUTABLE|IGNORE)
      |ENV|IFS|PS\d|VISUAL|BROWSER|PWD|OLDPWD|TMPDIR|ZDOTDIR|POSIXLY_CORRECT|VIRTUAL_ENV|MAGIC
      |CC|CXX|CPP|LD|AR|AS|GO(?:ROOT|ENV|BIN|TOOLCHAIN|WORK)
      |S?RANDOM|SECONDS|LINENO|OPTIND|MAILCHECK|E?UID|PPID|DIRSTACK|GROUPS|PIPESTATUS|FUNCNAME""",
    re.VERBOSE,
)
_HARMLESS = re.compile(
    r"NODE_ENV|PYTHON(?:UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8|FAULTHANDLER)|CARGO_TERM_COLOR|CGO_ENABLED"
)
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OPAQUE = frozenset(
    """eval trap alias unalias hash enable shopt declare typeset local readonly let mapfile readarray getopts
    builtin coproc bind complete compgen fc""".split()  # noqa: SIM905
)
_SET = re.compile(r"(?:(?:[-+][euxvE]*o (?:pipefail|errexit|nounset|xtrace)|[-+][euxvE]+) )*")
_ARITHMETIC_TESTS = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")


def changes_what_runs(variable: str) -> bool:
    """Says whether setting the variable could change which code runs."""
    name = variable.upper() if variable.lower().startswith("npm_") or variable.endswith("_proxy") else variable
    return not _NAME.fullmatch(variable) or bool(_RISKY.fullmatch(name) and not _HARMLESS.fullmatch(name))


def problem(words: Sequence[Word]) -> str:
    """Returns what the command does that no rule can allow, or nothing."""
    if not words[0].exact:
        return "takes its program from an expansion"
    name = words[0].text
    arguments = words[1:]
    if name in ("command", "time") and (start := wrappers.inner_command_start(words, 0)):
        return "is wrapped too deeply" if words[start].text in ("command", "time") else problem(words[start:])
    if words[0].quoted and name in ("for", "[[", "export", "time"):
        return "quotes a word that the shell then reads differently"
    if name in _OPAQUE or (name == "set" and not _SET.fullmatch("".join(word.text + " " for word in arguments))):
        return "runs text as code or changes how the shell works"
    if words[0].program in wrappers.SHELLS and wrappers.code_in(name, arguments):
        return "runs text as code"
    if _sets_risky_variable(name, arguments):
        return "may set a variable that changes what runs"
    if name in ("test", "[", "[[") and _evaluates(name, arguments):
        return "may evaluate a value as code"
    return ""


def _sets_risky_variable(name: str, arguments: Sequence[Word]) -> bool:
    if name == "for":
        return not arguments or changes_what_runs(arguments[0].text)
    if name in ("export", "unset"):
        return any(changes_what_runs(word.assigns or word.text) for word in arguments)
    if name == "read":
        names = re.sub(r"^(?:-r |-r?d  )*", "", "".join(word.text + " " for word in arguments))
        return any(map(changes_what_runs, names.split()))
    if name == "printf":
        return _printf_assigns(arguments)
    return name == "wait" and any(word.could_be_option for word in arguments)


def _printf_assigns(arguments: Sequence[Word]) -> bool:
    """Says whether `printf` may set a variable, as both `-v NAME` and the format `%n` do."""
    operands = arguments[1:] if arguments and arguments[0].text == "--" else arguments
    if not operands:
        return False
    first = operands[0]
    if first.could_be_option and (operands is arguments or first.many):
        return True
    if not first.exact:
        return first.many or len(operands) > 1
    return bool(re.search(r"%[^a-zA-Z%]*+[hjlLtz]*+n", first.text))


def _evaluates(name: str, arguments: Sequence[Word]) -> bool:
    """Says whether a test may run a value as code.

    `-v 'a[$(…)]'` runs the substitution, and so does a comparison of numbers in `[[`.
    """
    if name == "[[":
        return any(word.text in ("-v", *_ARITHMETIC_TESTS) for word in arguments)
    return any(word.many for word in arguments) or any(
        word.could_be("-v") and (not after.exact or "[" in after.text) for word, after in pairwise(arguments)
    )
