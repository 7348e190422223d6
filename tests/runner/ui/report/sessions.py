"""Sessions written straight to a state folder, as a run would leave them."""

import json
import random

from agent_box.runner.log import events as ev
from agent_box.runner.log.file import to_json
from agent_box.runner.log.stored import Stored
from agent_box.runner.model.types import AssistantMessage, ToolCall, Usage
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Change, Entry, put

USAGE = Usage(1000, 400, 0, 50, 0.01)


class Log:
    def __init__(self, folder, files=None):
        self.home, self.step = Home(folder), 0
        self.store = Store(self.home.store("store"))
        self.tree = {path: self._entry(text) for path, text in (files or {}).items()}
        self.events = [
            ev.SessionStarted(ev.FORMAT, "0", "abc123", "/repo", "store"),
            ev.RunStarted("/repo", "auto", [], {}),
            ev.WorkspaceOpened(self.store.put_tree(self.tree)),
        ]

    def add(self, *events):
        self.events += events

    def turn(self, prompt):
        self.add(ev.TurnStarted(prompt[:200]), ev.MessageAdded(prompt, "user"))

    def begin(self):
        self.step += 1
        self.add(ev.StepStarted(self.step, model="test/model"))
        return self.step

    def reply(self, text, *calls, usage=USAGE):
        self.add(ev.ModelReplied(self.begin(), AssistantMessage(text, calls=calls), "stop", usage, []))

    def bash(self, command, output="", code=0, denied=None, text="", usage=USAGE):
        self.reply(text, ToolCall("c", "bash", json.dumps({"command": command})), usage=usage)
        verdict = "deny" if denied else "allow"
        self.add(ev.Decided(self.step, "bash", command, verdict, denied or "mode auto", call_id="c"))
        if not denied:
            self.add(ev.CallStarted(self.step, "c", "bash", command))
        self.add(ev.CallFinished(self.step, "c", denied or output, bool(denied), None if denied else code))

    def write(self, files, kind="file"):
        changes = [Change(path, self.tree.get(path), self._entry(text, kind)) for path, text in files.items()]
        for change in changes:
            put(self.tree, change.path, change.after)
        self.add(ev.FilesChanged(self.step, "agent", tuple(changes)))

    def command(self, who, command, output, code):
        self.add(ev.CommandStarted(who, command, {}, 60, ""), ev.CommandFinished(who, code, output))

    def save(self):
        self.store.close()
        self.home.make("sessions", "abc123")
        lines = (to_json(e, type=e.type, time=1.79e9 + n * 0.7) + "\n" for n, e in enumerate(self.events))
        self.home.log("abc123").write_text("".join(lines))
        return Stored.read(self.home, "abc123")

    def _entry(self, text, kind="file"):
        data = text.encode() if isinstance(text, str) else text
        return None if data is None else Entry(kind, self.store.put(data), len(data))


def long_session(folder, steps, output_lines=30):
    chance, log, context = random.Random(7), Log(folder), 3000
    while log.step < steps:
        if log.step % 250 == 0:
            log.turn(f"Port part {log.step // 250 + 1} of the parser to the new API, and keep the tests passing.")
        context += chance.randrange(1500)
        usage, roll = Usage(context, context * 9 // 10, 0, chance.randrange(900), context / 2e6), chance.random()
        output = "\n".join(f"tests/test_{n}.py::test_case_{log.step} PASSED" for n in range(output_lines))
        if context > 120_000:
            log.add(ev.Compacted(log.begin(), "The lexer is ported.", "", usage, []))
            context = 5000
        elif roll < 0.02:
            log.add(ev.StepFailed(log.begin(), "The provider answered 429.", "transient", Usage(), [], 2.0))
        elif roll < 0.03:
            log.bash("git push origin main", denied="the rule bash(git push *) denies it", usage=usage)
        elif roll < 0.3:
            log.bash(f"python3 tools/port.py src/part_{log.step % 40}.py", usage=usage)
            log.write({f"src/part_{log.step % 40}.py": f"import api\n\n\ndef parse():\n    return {log.step}\n"})
        else:
            log.bash("pytest -v tests", output, int(roll > 0.94), text="Running the tests.", usage=usage)
        if log.step % 250 == 0:
            log.command("check", "pytest -q", "812 passed", 0)
            log.add(ev.TurnFinished("completed"))
    return log
