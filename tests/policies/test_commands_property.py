"""Lines that the rules allow are run by a real bash, among stand-in programs that record what ran."""

import json
import os
import random

from agent_box.policies.decision import Decision, Rule
from agent_box.policies.shell.rules import CommandRules
from agent_box.sandbox.container import Capture, Container, Options
from tests.support.docker_engine import drive

LINES = int(os.environ.get("COMMAND_LINES", 1500))
SEED = int(os.environ.get("COMMAND_SEED", 1))
ASK = Decision("ask", "the default")

# `<name>` stands for one of that name's forms. Those after the None are risky, and are chosen less often.
GRAMMAR = {
    "line": ["<part>", "<part>", "<part><join><line>", "<heredoc>", None, "<part> #<word>\n<line>", "<part> &"],
    "join": ["; ", " && ", " || ", " | ", "\n", " |& ", " &&\n", ";", " \\\n| ", None, " & ", "\r\n", "&\\\n&", "\n\\"],
    "part": [
        *["<simple>"] * 12,
        *["(<line>)", "{ <part>; }", "! <simple>", "if <simple>; then <part>; else <part>; fi"],
        *["for v in <word> <word>; do <part>; done", "while read -r v; do <part>; done <data", "v=<word>"],
        *["[ <word> = <word> ]", "[[ -n <word> ]]", "export v=<word>", None, "<name>=<word>", "export <name>=<word>"],
        *["for <name> in <word>; do <part>; done", "ok() { other; }", "case a in a) <part>;; esac", "((<sum>))"],
        *["[[ <word> -eq 1 ]]", "test <word> <word>", "read <name> <<< <word>", "printf <word> <name> <word>"],
        *["eval <word>", "bash -c '<simple>'", "hash -p ./ok ok", "unset <name>", "trap other EXIT", "a[<sum>]=1"],
    ],
    "simple": ["<before><program><arguments>", "<before><program><arguments> <redirect><arguments>"],
    "before": [
        *[""] * 6,
        *["timeout 5 ", "nice ", "nice -n 1 ", "time ", "v=<word> ", "2>&1 ", None],
        *["env ", "xargs ", "command ", "<name>=<word> ", "timeout <word> ", "<redirect> ", "<word> ", "exec "],
    ],
    "program": [
        *["ok", "ok", "ok", "'ok'", 'o"k"', "\\ok", "tool sub", "echo", "cat", "sort", "find .", "sed -n p", "uniq"],
        *[None, "other", "./ok", "tool", "ok\\\nay", "$P", "o?", "tool<space>sub", "{ok,other}"],
    ],
    "arguments": ["", "<space><word>", "<space><word><arguments>"],
    "space": [" ", " ", " ", "\t", "  ", " \\\n ", None, "\\\n", "\r", "\v", "\f", "\xa0", "\\ ", "\n", "\u2028", ""],
    "word": [
        *["a", "data", "other", "'<text>'", '"<quoted>"', "<expansion>", "<word><word>", "\\<mark>", "$'<text>'", "é"],
        *[None, "<mark>", "<option>", "<option>", "*", "{a,<option>}", ".", "'a[$(other)]'", '$"<text>"', "~"],
    ],
    "option": ["-o", "-ro", "--out=new", "-delete", "-i", "-v", "--", "%n", "-fprint", "-e", "'w new'", "\\-onew"],
    "quoted": ["a", " other ", "<expansion>", "<quoted><quoted>", "'", "\\<mark>", None, "<mark>", "$\\\n(other)"],
    "text": ["a", "; other ", "$(other)", "`other`", "<text><text>", "<mark>", "\nother\n"],
    "mark": [*"'\"\\`$#;&|(){}[]<>!*=\n -"],
    "expansion": [
        *["$v", "${v}", "$X", "$O", "$(<line>)", "`ok a`", "${v:-a}", "${X%a}", "${#X}", "$((1+2))", "$?", "<(<part>)"],
        *[None, "`<simple>`", "${u:-<word>}", "${X/a/<word>}", "${X#<word>}", "$((<sum>))", "$[<sum>]", "${!X}"],
        *["${X@P}", "${X:<sum>}", "${X[<sum>]}", "${<name>:=.}", ">(<part>)", "$IFS", "$@", "$(<heredoc>)"],
    ],
    "sum": ["1", "X", "$X", "1<<2", "$(other)", "PATH=0"],
    "name": ["v", "PATH", "BASH_ENV", "IFS", "RANDOM", "OPTIND", "'a[$(other)]'", "PS4", "_"],
    "redirect": [
        *["2>&1", ">/dev/null", "2> /dev/null", "<data", ">&2", "&>/dev/null", "<<< <word>", None, ">new", ">>data"],
        *[">&new", "<>new", ">|new", "> <word>", ">/dev/null<word>", ">&-", "<&-<word>", "{<name>}>&2", ">&<word>"],
    ],
    "heredoc": ["<simple> <<<delimiter><after>\n<body>\n<end>\n", "<simple> <<<delimiter>\n<body>\n<end>\n<line>"],
    "delimiter": ["E", "'E'", "'E'", '"E"', "\\E", "-E", " 'E'", None, "E''", "$'E'", "'E '", "E <<F", "-'E'"],
    "after": ["", "", " | <simple>", " && <simple>", " <redirect>", None, " <word>", "; <simple>", " #<text>"],
    "body": ["other", "<text>", "<quoted>", "<body>\n<body>", None, "<end>", "a\\", "E\\\n", "<line>"],
    "end": ["E", None, "\tE", " E", "E ", "E;", "EE", "E\r", "E)", "F"],
}

DRIVER = r"""
import json, os, shutil, signal, subprocess, sys
BIN, WORK, LOG = "/workspace/bin", "/workspace/work", "/workspace/log"
FILES = {"data": "b\na\n", "-onew": "", "-delete": "", "a": ""}

def write(path, text):
    with open(path, "w") as file:
        file.write(text)
    os.chmod(path, 0o755)

def stand_in(path, name):
    write(path, f'#!/bin/sh\necho "{name}" >> {LOG}\n')

def state():
    paths = [os.path.join(top, name) for top, _, names in os.walk(WORK) for name in names]
    return sorted((path, os.stat(path).st_ino, os.stat(path).st_mtime_ns) for path in paths)

def reset():
    shutil.rmtree(WORK, ignore_errors=True)
    os.makedirs(WORK + "/0")
    for name, text in FILES.items():
        write(f"{WORK}/{name}", text)
    for name in ("ok", "0/ok", "cat"):
        stand_in(f"{WORK}/{name}", "impostor")
    return state()

os.makedirs(BIN, exist_ok=True)
if not os.listdir(BIN):
    for name in "timeout nice env xargs bash cat sort find sed uniq echo printf test".split():
        os.symlink(shutil.which(name), f"{BIN}/{name}")
    stand_in(BIN + "/ok", "ok")
    stand_in(BIN + "/other", "other")
    write(BIN + "/tool", f'#!/bin/sh\n[ "$1" = sub ] && echo ok >> {LOG} || echo tool >> {LOG}\n')
    write(BIN + "/time", '#!/bin/sh\nexec "$@"\n')
    write("/workspace/start", f'command_not_found_handle() {{ echo "missing $1" >> {LOG}; }}')
env = {"PATH": BIN, "BASH_ENV": "/workspace/start", "X": "a[$(other)]", "O": "-o new", "P": "other", "LANG": "C.UTF-8"}
before, results = reset(), []
for line in json.load(open("/workspace/lines.json")):
    write(LOG, "")
    shell = subprocess.Popen([BIN + "/bash", "-c", line], cwd=WORK, env=env, start_new_session=True,
                             stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    try:
        shell.communicate(timeout=1)
    except subprocess.TimeoutExpired:
        os.killpg(shell.pid, signal.SIGKILL)
    wrote = state() != before
    results.append(sorted(set(open(LOG, errors="replace").read().splitlines())) + ["wrote"] * wrote)
    before = reset() if wrote else before
json.dump(results, sys.stdout)
"""


def produce(chance, symbol, depth=0):
    forms = GRAMMAR[symbol]
    if None in forms:
        cut = forms.index(None)
        forms = forms[cut + 1 :] if chance.random() < 0.1 else forms[:cut]
    first, *pieces = (forms[0] if depth > 7 else chance.choice(forms)).split("<")
    for piece in pieces:
        name, _, rest = piece.partition(">")
        first += produce(chance, name, depth + 1) + rest if name in GRAMMAR and ">" in piece else "<" + piece
    return first


def generate(chance):
    line = produce(chance, "line")
    if chance.random() < 0.25:
        at = chance.randrange(len(line))
        line = line[:at] + chance.choice(["", "\\\n", *GRAMMAR["mark"]]) + line[at + chance.randint(0, 1) :]
    return line


def effects(home, image, lines):
    """For each line, the stand-ins that it ran, and "wrote" if it changed a file."""

    async def scenario(engine):
        container = await Container.start(engine, "s", image, Options())
        try:
            await container.write("/workspace/driver.py", DRIVER.encode())
            await container.write("/workspace/lines.json", json.dumps(lines).encode())
            finished = await container.run("python3 /workspace/driver.py", 100, Capture(keep=500_000))
            assert finished.exit_code == 0, finished.output.head
            return json.loads(finished.output.head)
        finally:
            await container.close()

    return drive(home, scenario)


def test_no_allowed_line_runs_an_unlisted_program_or_writes(image, tmp_path):
    chance = random.Random(SEED)
    rules = CommandRules([Rule("allow", "bash", pattern, "test") for pattern in ("ok *", "tool sub *")])
    lines = list(dict.fromkeys(generate(chance) for _ in range(LINES)))
    allowed = [line for line in lines if rules.decide(line, ASK).verdict == "allow"]
    controls = {"other": ["other"], "ok >new": ["ok", "wrote"], "echo $((X))": ["other"], "PATH=. ok": ["impostor"]}

    results, todo = [], [*allowed, *controls]
    for start in range(0, len(todo), 5000):
        results += effects(tmp_path, image, todo[start : start + 5000])

    assert results[len(allowed) :] == list(controls.values())
    ran = results.count(["ok"])
    print(f"{len(lines)} lines, {len(allowed)} allowed, {ran} ran a listed stand-in")
    assert [(line, seen) for line, seen in zip(allowed, results, strict=False) if set(seen) - {"ok"}] == []
    assert len(allowed) > len(lines) / 8 and ran > len(allowed) / 3
