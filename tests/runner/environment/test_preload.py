"""Files reach a new container while the host still reads the others."""

import threading

from agent_box.runner.environment.mirror import Mirror
from agent_box.runner.environment.preload import Preload
from tests.support.model_server import bash


def test_the_workspace_ends_as_the_tree_whatever_was_sent_early(core, monkeypatch):
    core.commit({"a": "1\n", "src/b": "2\n", "src/c": "3\n"})
    core.write({"key": "-----BEGIN PRIVATE KEY-----\n"})
    arrived = threading.Event()
    early = []
    put_early, offer = Mirror.put_early, Preload.offer

    async def note(mirror, files):
        await put_early(mirror, files)
        early.extend(path for path, _, _ in files)
        arrived.set()

    def offer_and_wait(preload, path, entry, content):
        if not early:
            offer(preload, path, entry, content)
            offer(preload, "stray", entry, content)
            assert arrived.wait(30)

    monkeypatch.setattr(Mirror, "put_early", note)
    monkeypatch.setattr(Preload, "offer", offer_and_wait)
    run = core.run(bash("ls; cat a src/b src/c")).expect("completed")
    assert early
    assert run.server.results[0].split() == ["README.md", "a", "src", "1", "2", "3"]
    assert run.result.changed_files == ()
