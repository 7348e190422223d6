"""A tiny part of bash. Whatever else a command line holds raises `Unsupported`.

It knows quotes, `$NAME`, `${NAME}` and `~/`; `;`, new lines, `&&`, `||` and `|`; `>`, `>>`, `>&2` and `2>`; and the
commands `cd`, `exit` and `sleep`, beside those in `programs`.
"""

import asyncio
import re

from agent_box.sandbox.engine import HOME, WORKSPACE
from tests.support.fake_engine.disk import FOLDER, absolute
from tests.support.fake_engine.errors import Unsupported
from tests.support.fake_engine.programs import PROGRAMS, Process

_VARIABLE = r"\$([A-Za-z_]\w*)|\$\{(\w+)\}"
_PART = rf"""'[^']*'|"(?:[^"\\`$]|{_VARIABLE})*"|{_VARIABLE}|[\w./:=%+,@-]"""
_TOKEN = re.compile(rf" *(?P<token>&&|\|\||>&2|>>|2>|[;\n|>]|(?:~(?![^/ ;]))?(?:{_PART})+|~(?![^ ;])) *")
_DESCRIPTORS = {">": 1, ">>": 1, "2>": 2}  # that each redirection sends to a file


class Shell:
    """Runs one command line."""

    def __init__(self, disk, env, on_sleep):
        self._disk = disk
        self._env = env
        self._on_sleep = on_sleep
        self._folder = WORKSPACE

    async def run(self, line, show):
        """Gives `show` each write with its descriptor, and returns the exit code."""
        code = 0
        for joint, pipeline in _parse(line):
            if (joint == "&&" and code) or (joint == "||" and not code):
                continue
            piped = b""
            for tokens in pipeline:
                if tokens[0] == "exit":
                    return int(tokens[1])
                process = Process(self._disk, self._folder, piped)
                writes = await self._command(tokens, process)
                code, piped = process.code, b""
                for descriptor, data in writes:
                    if descriptor == 1 and tokens is not pipeline[-1]:
                        piped += data
                    else:
                        await show(descriptor, data)
        return code

    async def _command(self, tokens, process):
        """Runs one command, and returns those of its writes that went to no file."""
        words, files, rest = [], {}, iter(tokens)
        for token in rest:
            if token in _DESCRIPTORS:
                name = files[_DESCRIPTORS[token]] = self._expand(next(rest))
                with process.reporting(f"bash: line 1: {name}"):
                    self._save(name, b"", append=token == ">>")
            elif token != ">&2":
                words.append(self._expand(token))
        if process.code:
            return process.writes
        await self._execute(process, *words)
        writes = [(2 if ">&2" in tokens else descriptor, data) for descriptor, data in process.writes]
        for descriptor, data in writes:
            if descriptor in files:
                self._save(files[descriptor], data, append=True)
        return [(descriptor, data) for descriptor, data in writes if descriptor not in files]

    def _save(self, name, data, *, append):
        if name != "/dev/null":
            self._disk.write(absolute(name, self._folder), data, append=append)

    async def _execute(self, process, name, *arguments):
        if name == "sleep":
            self._on_sleep()
            await asyncio.sleep(float(*arguments))
        elif name == "cd" and self._disk.get(process.path(*arguments)) == FOLDER:
            self._folder = process.path(*arguments)
        elif name in PROGRAMS:
            try:
                PROGRAMS[name](process, *arguments)
            except OSError as error:
                raise Unsupported(f"what {name} says when it fails like this") from error
        else:
            raise Unsupported(f"the command {[name, *arguments]}")

    def _expand(self, word):
        def variable(match):
            return self._env.get(match[1] or match[2], "")

        def part(match):
            if match[0].startswith("'"):
                return match[0][1:-1]
            value = re.sub(_VARIABLE, variable, match[0].strip('"'))
            if match[0].startswith("$") and re.search(r"[\s*?\[]", value):
                raise Unsupported(f"splitting or globbing the value of {match[0]}")
            return value

        return re.sub(_PART, part, re.sub("^~", HOME, word))


def _parse(line):
    """Returns each pipeline, as its commands' tokens, with the operator that comes before it."""
    pipelines, at = [(";", [[]])], 0
    while at < len(line):
        match = _TOKEN.match(line, at)
        if not match:
            raise Unsupported(f"the syntax at {line[at:]!r}")
        token, at = match["token"], match.end()
        commands = pipelines[-1][1]
        if token in (";", "\n", "&&", "||"):
            pipelines.append((token, [[]]))
        elif token == "|":
            commands.append([])
        else:
            commands[-1].append(token)
    return [(joint, commands) for joint, commands in pipelines if commands != [[]]]
