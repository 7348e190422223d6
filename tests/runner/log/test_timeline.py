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
    with new_log(home, source.folder) as record:
        record.emit(ev.WorkspaceOpened(record.store.put_tree({})))
        states = {0: ([], {})}
        for _ in range(25):
            action = rng.choice(["step", "step", "apply", "undo"])
            if action == "step":
                step, path = len(states), rng.choice("abc")
                after = rng.choice([None, Entry("file", record.store.put(b"%03d" % step), 3)])
                record.emit(ev.MessageAdded(f"ask {step}", "user"))
                record.emit(ev.StepStarted(record.history.step + 1))
                record.emit(ev.ModelReplied(step, AssistantMessage(f"reply {step}"), "stop", Usage(), []))
                record.emit(ev.FilesChanged(step, "agent", (Change(path, record.trees.current.get(path), after),)))
                states[step] = list(record.history.messages), dict(record.trees.current)
            elif action == "apply":
                delivery.apply(record, source, home, lambda _: False)
                assert record.trees.shared == record.trees.current
            else:
                step = rng.randrange(len(states))
                delivery.undo(record, lambda: source, home, step)
                assert (record.history.messages, record.trees.current) == states[step]
            on_disk = {path.name: path.read_bytes() for path in source.folder.iterdir()}
            assert on_disk == {path: record.store.get(entry.digest) for path, entry in record.trees.shared.items()}
        delivery.undo(record, lambda: source, home, 0)
        assert not list(source.folder.iterdir())
