"""The commands that are known only to read."""

import re
from collections.abc import Callable, Sequence

from agent_box.policies.shell import reading_git, wrappers
from agent_box.policies.shell.options import WithoutOptions
from agent_box.policies.shell.words import Word, literal, nul_joined

# No argument makes these write or execute. The builtins of the last line have passed `state.problem` before.
_ALWAYS = frozenset(
    """ls dir cat tac nl head tail wc cut paste join comm tr rev fold fmt expand unexpand column od hexdump
    base32 base64 cksum sum md5sum sha1sum sha224sum sha256sum sha384sum sha512sum b2sum cmp diff grep egrep fgrep jq
    stat du df readlink realpath basename dirname seq expr factor numfmt tsort sleep which whereis
    id whoami groups uname arch nproc uptime free ps pgrep printenv locale getconf tty
    cd pushd popd dirs pwd echo true false : type exit break continue
    printf test [ [[ for read export unset set wait""".split()  # noqa: SIM905
)
_HAVE_VERSIONS = frozenset(
    """python python3 pip pip3 uv node npm deno bun ruby gem perl php java javac rustc cargo gcc g++ cc clang make cmake
    ninja bash curl wget tar gzip sed awk ruff mypy black tsc sqlite3 psql docker""".split()  # noqa: SIM905
)
_QUERIES = frozenset(
    {("python", "-V"), ("python3", "-V"), ("node", "-v"), ("npm", "-v"), ("ruby", "-v"), ("perl", "-v"), ("php", "-v")}
    | {("java", "-version"), ("go", "version"), ("rustc", "-V"), ("cargo", "-V"), ("env",), ("hostname",)}
)
_FIND_EXCEPTED = ("-delete", "-exec", "-execdir", "-ok", "-okdir", "-fls", "-fprint", "-fprint0", "-fprintf")
_XARGS_OPTIONS = re.compile(r"(?:-[0rt]+\0|--(?:null|no-run-if-empty)\0|-[nLP]\0?\d+\0|-d\0?\\n\0|-I\0?\{\}\0)*")


def _sed_regex(delimiter: str) -> str:
    # Versions of sed disagree on a delimiter between brackets, so none may stand there.
    return rf"(?:[^{delimiter}\\\[\n]|\\.|\[\^?+(?:\[:[a-z]+:\]|\\[a-z]|[^{delimiter}\\\[\]\n])++\])*+"


_SED_ADDRESS = rf"(?:\d+(?:~\d+)?|\$|\+\d+|/{_sed_regex('/')}/I?)"
_SED_REPLACE = "|".join(rf"s[{d}]{_sed_regex(d)}[{d}](?:[^{d}\\\n]|\\.)*+[{d}][gpiI0-9]*" for d in "/|#,:@")
_SED_SCRIPT = (
    rf"(?:[ ;\n}}]*+(?:{_SED_ADDRESS}(?:, ?{_SED_ADDRESS})?)? *+!? *+"
    rf"(?:\{{|(?:[pPdDqQnNhHgGxl=]|{_SED_REPLACE}) *+(?=[;\n}}]|\Z)))*+[ ;\n}}]*"
)


def only_reads(words: Sequence[Word]) -> bool:
    """Says whether a simple command is known to write nothing and run nothing else."""
    name = words[0].text
    arguments = words[1:]
    if name in _ALWAYS:
        return True
    if len(words) <= 2 and all(word.exact for word in words):
        texts = tuple(word.text for word in words)
        if texts in _QUERIES or (texts[1:] == ("--version",) and name in _HAVE_VERSIONS):
            return True
    return name in _CHECKED and _CHECKED[name](arguments)


def _find(arguments: Sequence[Word]) -> bool:
    return not any(word.could_be(action) for word in arguments for action in _FIND_EXCEPTED)


def _sed(arguments: Sequence[Word]) -> bool:
    scripts: list[Word] = []
    words = iter(arguments)
    for word in words:
        if re.fullmatch(r"-[nErsuz]*e|--expression", word.text):
            scripts.append(next(words, word))
        elif word.exact and word.text.startswith("--expression="):
            scripts.append(literal(word.text.partition("=")[2]))
        elif word.text == "--":
            scripts = scripts or [next(words, word)]
            break
        elif not word.could_be_option:
            # Where options end at the first operand, as POSIX has it, this is the script even if `-e` follows.
            scripts = scripts or [word]
        elif not re.fullmatch(r"-[nErsuz]+|--(?:quiet|silent|regexp-extended|null-data|separate)", word.text):
            return False
    return bool(scripts) and all(word.exact and re.fullmatch(_SED_SCRIPT, word.text) for word in scripts)


def _awk(arguments: Sequence[Word]) -> bool:
    at = 0
    while at < len(arguments) and arguments[at].head.startswith(("-F", "-v")):
        if arguments[at].head in ("-F", "-v") and not arguments[at].exact:
            return False
        at += 2 if arguments[at].text in ("-F", "-v") else 1
    if at >= len(arguments) or any(word.many for word in arguments[:at]) or not arguments[at].exact:
        return False
    program = arguments[at].text
    if re.search(r"system|getline|extension|ARGV|@|\\\n", program):
        return False
    # Before the first `print`, a `>` can only compare, and a `|` can only be part of a pattern.
    printing = program.partition("print")[2].replace("||", "")
    return not re.search("[>|]", printing) and not any(word.could_be_option for word in arguments[at:])


def _one_operand(valued: str, plain: str) -> Callable[[Sequence[Word]], bool]:
    """Makes the check for a program that writes to its second operand, and so may have only one."""
    form = rf"(?:-[{valued}]\0?\d+\0|(?:{plain})\0)*(?:[^-\0][^\0]*\0)?"

    def check(arguments: Sequence[Word]) -> bool:
        joined = nul_joined(arguments)
        return not any(word.many for word in arguments) and bool(re.fullmatch(form, joined))

    return check


def _date(arguments: Sequence[Word]) -> bool:
    joined = nul_joined(arguments)
    form = r"(?:(?:-[uR]|--utc|-I[a-z]*|--(?:iso-8601|rfc-3339|date)(?:=[^\0]*)?|-[dr]\0[^\0]*|\+[^\0]*)\0)*"
    return not any(word.many for word in arguments) and bool(re.fullmatch(form, joined))


def _xargs(arguments: Sequence[Word]) -> bool:
    """Says whether `xargs` only reads. Its input can supply any argument, so the program must be harmless with all."""
    start = wrappers.inner_command_start([Word(bare="xargs"), *arguments], 0)
    if start is None or not all(word.exact for word in arguments[:start]):
        return False
    options = nul_joined(arguments[: start - 1])
    return bool(_XARGS_OPTIONS.fullmatch(options)) and arguments[start - 1].text in _ALWAYS


_CHECKED: dict[str, Callable[[Sequence[Word]], bool]] = {
    "git": reading_git.only_reads,
    "find": _find,
    "sed": _sed,
    "awk": _awk,
    "date": _date,
    "xargs": _xargs,
    "command": lambda arguments: bool(arguments) and arguments[0].text in ("-v", "-V"),
    "rg": WithoutOptions("z", "pre hostname-bin search-zip", valued="ABCEMTdefgjmrt"),
    "sort": WithoutOptions("oT", "output compress-program temporary-directory", valued="ktS"),
    "tree": WithoutOptions("oR", "output"),
    "file": WithoutOptions("CzZp", "compile uncompress uncompress-noreport preserve-date"),
    "uniq": _one_operand("fsw", "-[cdDiuz]+|--(?:count|repeated|unique|ignore-case)"),
    "xxd": _one_operand("cgls", "-[abeipu]"),
}
