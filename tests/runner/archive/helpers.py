import os
import time
from pathlib import Path

from agent_box.runner.api.open_log import new_log
from agent_box.runner.log import events as ev
from agent_box.runner.workspace.tree import Entry

TURN = (ev.TurnStarted("Fix it"), ev.StepStarted(1), ev.TurnFinished("completed"))


def make(home, *events, files=(), repo="/nowhere/repo", days=0):
    """A session whose workspace holds the contents in `files`, last used `days` ago."""
    with new_log(home, Path(repo)) as log:
        tree = {f"f{n}": Entry("file", log.store.put(data), len(data)) for n, data in enumerate(files)}
        for event in (ev.WorkspaceOpened(log.store.put_tree(tree)), *events):
            log.emit(event)
    if days:
        os.utime(home.log(log.session), (time.time() - days * 86400,) * 2)
    return log.session


def rewrite(home, session, old, new):
    text = home.log(session).read_bytes()
    assert old in text
    home.log(session).write_bytes(text.replace(old, new))
