"""Random turns, applies and undos on real folders, against a model that just remembers each step's state."""

import random

import pytest

from agent_box.runner.api.open_log import new_log
from agent_box.runner.log import events as ev
from agent_box.runner.model.types import AssistantMessage, Usage
from agent_box.runner.sync import delivery
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.tree import Change, Entry


@pytest.mark.parametrize("seed", range(15))
def test_undo_reaches_any_steps_conversation_and_files(tmp_path, seed):
    rng, home, source = random.Random(seed), Home(tmp_path / "home"), Source(tmp_path / "repo", None)
    source.folder.mkdir()
    with new_log(home, source.folder) as log:
        log.emit(ev.WorkspaceOpened(log.store.put_tree({})))
        states = {0: ([], {})}
        for _ in range(25):
            action = rng.choice(["step", "step", "apply", "undo"])
            if action == "step":
                step, path = len(states), rng.choice("abc")
                after = rng.choice([None, Entry("file", log.store.put(b"%03d" % step), 3)])
                log.emit(ev.MessageAdded(f"ask {step}", "user"))
                log.emit(ev.StepStarted(log.position.step + 1))
                log.emit(ev.ModelReplied(step, AssistantMessage(f"reply {step}"), "stop", Usage(), []))
                log.emit(ev.FilesChanged(step, "agent", (Change(path, log.trees.current.get(path), after),)))
                states[step] = list(log.history.messages), dict(log.trees.current)
            elif action == "apply":
                delivery.apply(log, source, home, lambda _: False)
                assert log.trees.shared == log.trees.current
            else:
                step = rng.randrange(len(states))
                delivery.undo(log, lambda: source, home, step)
                assert (log.history.messages, log.trees.current) == states[step]
            on_disk = {path.name: path.read_bytes() for path in source.folder.iterdir()}
            assert on_disk == {path: log.store.get(entry.digest) for path, entry in log.trees.shared.items()}
        delivery.undo(log, lambda: source, home, 0)
        assert not list(source.folder.iterdir())
