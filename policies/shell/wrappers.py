"""Programs that run other programs, and how to find what they run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agent_box.policies.shell.words import ASSIGNMENT, Word, nul_joined

SHELLS = frozenset({"bash", "sh", "dash", "zsh", "ksh", "ash", "rbash", "fish"})


@dataclass(frozen=True)
class _Wrapper:
    """The shape of the arguments that stand between a wrapper and the command that it runs."""

    short: str = ""  # the options that take a value
    long: str = ""
    operands: int = 0  # words between the options and the command


_WRAPPERS = {
    "env": _Wrapper("uCa", "unset chdir argv0"),
    "nice": _Wrapper("n", "adjustment"),
    "timeout": _Wrapper("sk", "signal kill-after", 1),
    "time": _Wrapper("fo", "format output"),
    "xargs": _Wrapper("adEILnPs", "arg-file delimiter max-args max-procs max-chars process-slot-var"),
    "sudo": _Wrapper("CDghpRrtTUu", "user group chdir host prompt role type"),
    "doas": _Wrapper("uC"),
    "exec": _Wrapper("a"),
    "stdbuf": _Wrapper("ioe", "input output error"),
    "ionice": _Wrapper("cn", "class classdata"),
    "flock": _Wrapper("wE", "timeout wait conflict-exit-code", 1),
    "watch": _Wrapper("nq", "interval equexit"),
    "strace": _Wrapper("abeEIoOpPsSuUX", "output"),
    "parallel": _Wrapper("jnIa", "jobs"),
    "npx": _Wrapper("p", "package"),
    "uvx": _Wrapper("p", "from with python"),
    **dict.fromkeys(("taskset", "chrt", "chroot"), _Wrapper(operands=1)),
    **dict.fromkeys(("command", "builtin", "nohup", "setsid", "busybox", "coproc", "unbuffer", "unshare"), _Wrapper()),
    **dict.fromkeys(("!", "{", "if", "while", "until"), _Wrapper()),  # as they stand after `time`
}
_RUNNERS = frozenset({"uv", "poetry", "pipenv", "pdm", "hatch", "pipx", "npm", "pnpm", "yarn", "bundle"})
_RUNNER = _Wrapper("p", "with python project directory package extra group")
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
_NUMBER = r"\d+(?:\.\d+)?[smhd]?"
_TRANSPARENT = {
    "timeout": re.compile(
        r"(?:(?:-[sk]\0?|--(?:signal|kill-after)[=\0])[\w.]+\0|(?:-v|--verbose|--foreground|--preserve-status)\0)*"
        rf"(?:--\0)?{_NUMBER}\0"
    ),
    "nice": re.compile(r"(?:(?:-n\0?|--adjustment[=\0]|-)[-+]?\d+\0)?(?:--\0)?"),
    "time": re.compile(r"(?:-p\0)?"),
}


def is_wrapper(name: str) -> bool:
    """Says whether the program's job is to run the command among its arguments."""
    return name in _WRAPPERS


def inner_command_start(words: Sequence[Word], at: int) -> int | None:
    """Returns the index of the command that the program at `at` runs, or None if it runs none."""
    name = words[at].program
    wrapper = _WRAPPERS.get(name)
    at += 1
    if not name or words[at - 1].assigns:  # it may expand to nothing, or only set a variable
        return at if at < len(words) else None
    if name in _RUNNERS and at < len(words) and words[at].text in ("run", "exec"):
        wrapper = _RUNNER
        at = at + 1
    if wrapper is None or (name == "command" and at < len(words) and words[at].text in ("-v", "-V")):
        return None
    operands = wrapper.operands
    while at < len(words):
        text = words[at].text
        if text.startswith("-"):
            if _takes_value(wrapper, text):
                at += 1
        elif name in ("env", "sudo") and "=" in text:
            pass
        elif operands:
            operands -= 1
        else:
            return at
        at += 1
    return None


def _takes_value(wrapper: _Wrapper, option: str) -> bool:
    if option.startswith("--"):
        return option != "--" and any(name.startswith(option[2:]) for name in wrapper.long.split())
    first = next((index for index, letter in enumerate(option) if letter in wrapper.short), None)
    return first == len(option) - 1


def without_timing_wrappers(words: Sequence[Word]) -> Sequence[Word]:
    """Returns the command without the wrappers that change nothing but its time and priority."""
    for _ in range(8):
        options = _TRANSPARENT.get(words[0].text)
        start = inner_command_start(words, 0) if options else None
        if not (options and start and all(word.exact for word in words[:start])):
            break
        if not options.fullmatch(nul_joined(words[1:start])):
            break
        words = words[start:]
    return words


def has_placeholder(options: Sequence[Word]) -> bool:
    """Says whether xargs puts its input in place of a placeholder, as with `-I {}`, and not at the end."""
    return any(re.match(r"-[0rt]*[Ii]|--r", word.text) for word in options)


def with_input(options: Sequence[Word], command: Sequence[Word]) -> list[Word]:
    """Returns the command that xargs runs. Its input goes at the end or, with a placeholder, anywhere."""
    unknown = Word()
    unknown.add_unknown(splits=True)
    at = 1 if has_placeholder(options) else len(command)
    return [*command[:at], unknown, *command[at:]]


def find_actions(words: Sequence[Word]) -> Iterator[list[Word]]:
    """Yields the commands that `find` runs through `-exec` and its like."""
    action: list[Word] | None = None
    for word in words:
        if action is None:
            action = [] if word.text in _FIND_ACTIONS else None
        elif word.text == ";" or (word.text == "+" and action and action[-1].text == "{}"):
            yield action
            action = None
        else:
            action.append(word)
    if action:
        yield action


def takes_code(name: str) -> bool:
    """Says whether the program can take shell code as an argument."""
    return name in SHELLS or name in ("eval", "trap", "alias", "watch", "parallel", "env", "su", "flock", "script")


def code_in(name: str, arguments: Sequence[Word]) -> list[str]:
    """Returns the arguments that the program reads as shell code."""
    texts = [word.text for word in arguments]
    if name == "eval":
        return [" ".join(texts[1:] if texts[:1] == ["--"] else texts)]
    if name == "alias":
        return [ASSIGNMENT.sub("", text, count=1) for text in texts]
    if name in ("trap", "watch", "parallel"):
        return [text for text in texts if " " in text or name == "trap"]
    option = r"-[iv0]*S|--s[a-z-]*=?" if name == "env" else r"-[abd-zA-Z]*c[a-zA-Z]*$|--command=?"
    for index, text in enumerate(texts):
        if match := re.match(option, text):
            rest = [each for each in (text[match.end() :], *texts[index + 1 :]) if each]
            return ["env " + " ".join(rest)] if name == "env" else _first_operand(rest)
    return []


def _first_operand(texts: Sequence[str]) -> list[str]:
    for before, text in zip(("", *texts), texts, strict=False):
        if not text.startswith(("-", "+")) and not re.fullmatch(r"[-+][a-z]*[oO]", before):
            return [text]
    return []
