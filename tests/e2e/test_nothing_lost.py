"""Random mixes of moves, ignore rules, git commands, the user's edits, resumes and undos lose no content in silence.

Every line that anyone writes is unique, and no step deletes or overwrites one. `MIXES=100` makes a long run.
"""

import itertools
import os
import random
import re

import pytest

from tests.e2e.helpers import files
from tests.support.model_server import bash, say

TURNS = 6
FOLDERS = [".", "src", "src/lib", "lib", "build", "out"]
NAMES = ["a.py", "b.py", "c.log", "d.txt"]
RULES = ["build/", "lib/", "/lib/", "out/", "*.log", "!c.log", "*.txt", "a.py"]
COMMANDS = [
    *["mkdir -p {folder}; echo {line} >> {new}"] * 3,
    "[ -f {old} ] && echo {line} >> {old}",
    *["mkdir -p {folder}; [ -e {new} ] || mv {old} {new}"] * 2,
    "mkdir -p {folder}; git mv {old} {new}",
    "mkdir -p {folder}; [ -e {new} ] || {{ mv {old} {new} && echo {line} >> {new}; }}",
    "mkdir -p {folder}; [ -e {new} ] || {{ cp {old} {new} && rm {old}; }}",
    "mkdir -p node_modules; mv {old} node_modules/{line}",
    "[ -e {folder} ] || mv $(dirname {old}) {folder}",
    *["echo '{rule}' >> .gitignore"] * 2,
    "sed -i 1d .gitignore",
    "mkdir -p {folder}; echo '{rule}' > {folder}/.gitignore",
    "git add -A",
    "git add -f {old}",
    "git rm -q --cached {old}",
    "git commit -qam Work",
    "git switch -qc {line}",
    "git checkout -q --detach",
    # These two put away only a new file, so that no line leaves the working tree. They print what must be named.
    "echo {line} > {line}.py; git stash push -qu -- {line}.py && echo aside=stash",
    "git switch -qc {line} && echo {line} > {line}.py && git add {line}.py && git commit -qm Side {line}.py"
    " && git checkout -q - && echo aside={line}",
]
DUMP = "grep -rE '^(agent|user|secret)[0-9]+$' --exclude-dir=.git --exclude-dir=node_modules . | cut -c3-"
LINE = re.compile(r"^(?:agent|user|secret)\d+$", re.MULTILINE)


class Mix:
    def __init__(self, project, seed):
        self.project = project
        self.rng = random.Random(seed)
        self.numbers = itertools.count()
        self.story = []  # for the message of a failure
        self.session = None
        self.sandbox = {}  # the lines of each file, as the last turn ended
        self.said = ""
        project.commit({".gitignore": "build/\n*.log\nprivate.cfg\n"})
        project.commit({path: self.line("user") + "\n" for path in ("a.py", "src/b.py", "src/lib/d.txt")})
        self.secrets = {path: self.line("secret") + "\n" for path in ("private.cfg", "build/a.py", "src/c.log")}
        project.write(self.secrets)

    def line(self, who):
        return f"{who}{next(self.numbers)}"

    def working_tree(self):
        found = {
            os.fsdecode(path): set(LINE.findall(data.decode())) for path, (_, data) in files(self.project.repo).items()
        }
        return {path: lines for path, lines in found.items() if lines}

    def command(self):
        rng = self.rng
        folder = rng.choice(FOLDERS)
        old = rng.choice(sorted({*self.sandbox, "a.py", "src/b.py", "src/lib/d.txt"}))
        values = {"folder": folder, "new": f"{folder}/{rng.choice(NAMES)}", "old": old, "rule": rng.choice(RULES)}
        return rng.choice(COMMANDS).format(line=self.line("agent"), **values)

    def turn(self):
        calls = [
            "; ".join(self.command() for _ in range(self.rng.randint(1, 3))) for _ in range(self.rng.randint(1, 3))
        ]
        changes = self.rng.choice(["apply", "apply", "apply", "keep"])
        self.story.append((changes, calls))
        before = self.working_tree()
        in_sandbox = every_line(self.sandbox)
        start, end = (f"{DUMP}; echo {self.line('dump')}" for _ in range(2))  # the same call again would be a loop
        script = [*map(bash, (start, *calls, end)), say("Done.")]
        command = ("resume", self.session) if self.session else ("run",)
        run = self.project.run(*script, command=command, flags=["--changes", changes])
        self.story.append(run.stderr + str(run.result["error"]))
        assert run.code in (0, 8)
        self.session = run.session
        self.said += run.stderr + (run.result["error"] or "")
        results = [event["text"] for event in self.project.log(self.session) if event["type"] == "call_finished"]
        at_start, *outputs, at_end = results[-len(calls) - 2 :]
        self.sandbox = parse(at_end)
        tree = self.working_tree()

        for path, lines in before.items():
            # A file that was moved away and then made anew has been replaced, as with a backup.
            replaced = path in tree and lines <= every_line(self.sandbox)
            assert lines <= every_line(tree) or replaced, f"the working tree lost a line of {path}"
        overruled = "replaced the agent's" in run.stderr
        assert overruled or in_sandbox <= every_line(parse(at_start)), f"the sandbox lost a line: {at_start}"
        assert not any(line.startswith("secret") for line in every_line(self.sandbox))
        assert {path: self.project.read(path) for path in self.secrets} == self.secrets
        side_work = "".join(re.findall(r"only in the sandbox's git: (.*?)\. To get", run.stderr))
        for name in re.findall(r"^aside=(\w+)$", "\n".join(outputs), re.MULTILINE):
            assert name in side_work or " more" in side_work, f"{name} was not named"
        kept = self.project.cli("diff", self.session, "--pending").stdout
        for path, lines in self.sandbox.items():
            delivered = lines <= tree.get(path, set())
            assert delivered or (path in kept and (run.code or changes == "keep")) or self.was_named(path), path

    def was_named(self, path):
        named = re.search(rf"(: |, ){re.escape(path)}(?![\w/])", self.said)
        counted = any(path.startswith(folder) for folder in re.findall(r"\d files in (\S+/)", self.said))
        return named or counted or re.search(r" and \d+ more", self.story[-1])

    def between_turns(self):
        action = self.rng.choice(["edit", "edit", "ignore", "commit", "undo", "undo", "nothing"])
        own = sorted(self.working_tree().keys() - self.secrets.keys())
        users_lines = {line for line in every_line(self.working_tree()) if line.startswith("user")}
        if action == "edit" and own:
            path, line = self.rng.choice(own), self.line("user")
            self.project.write({path: f"{line}\n{self.project.read(path)}"})
            action += f" {path}"
        elif action == "ignore":
            rule = self.rng.choice(RULES)
            self.project.write({".gitignore": f"{rule}\n{self.project.read('.gitignore')}"})
            action += f" {rule}"
        elif action == "commit":
            self.project.git("commit", "--all", "--allow-empty", "--message", "The user's")
        elif action == "undo":
            run = self.project.cli("undo", self.session)
            action += f" {run.code} {run.stderr}"
            assert run.code in (0, 8)
            self.sandbox = {} if run.code == 0 else self.sandbox
        self.story.append(action)
        assert users_lines <= every_line(self.working_tree()), "a line of the user's is gone"


def every_line(tree):
    return {line for lines in tree.values() for line in lines}


def parse(dump):
    tree = {}
    for path, line in re.findall(r"^(\S+):(\w+)$", dump, re.MULTILINE):
        tree.setdefault(path, set()).add(line)
    return tree


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(int(os.environ.get("MIXES", "6"))))
def test_all_content_is_delivered_kept_or_named(project, seed):
    mix = Mix(project, seed)
    try:
        for _ in range(TURNS):
            mix.turn()
            mix.between_turns()
    finally:
        print(*mix.story, sep="\n")
