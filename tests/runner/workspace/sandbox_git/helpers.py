"""A folder on the host that is filled and updated as a sandbox's workspace is, by the same files and scripts."""

import dataclasses
import json
import subprocess

from agent_box.runner.environment.git import as_update
from agent_box.runner.workspace.sandbox_git.gitfiles import materialise
from agent_box.runner.workspace.sandbox_git.gitseed import GitSeed, describe
from agent_box.runner.workspace.sandbox_git.hidden_content import Hiding
from agent_box.runner.workspace.sandbox_git.redact import redact
from agent_box.runner.workspace.source import Source, snapshot
from agent_box.sandbox.guest.ignore import Rules
from tests.runner.workspace.helpers import write


def shell(folder, script):
    done = subprocess.run(["bash", "-ec", script], cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.rstrip("\n")


class Box:
    def __init__(self, repo, store, **options):
        self.folder = write(store.folder.parent / "box", {})
        self._source = Source.locate(repo)
        self._store = store
        self._shared = {}
        self.follow(**options)

    def __call__(self, script):
        return shell(self.folder, script)

    def follow(self, *, deny=(), bases=(), kept=None, **fields):
        """Takes in the repo as it is now. `kept` has files with undelivered edits; `fields` are set on the seed."""
        hides = Rules({"": "\n".join(deny)}).covers
        seed = describe(self._source, bases=bases)
        if deny:
            seed = redact(seed, self._source.folder, Hiding(hides, deny, self._store))
        self.seed = seed = dataclasses.replace(seed, **fields)
        assert GitSeed(**json.loads(json.dumps(dataclasses.asdict(seed)))) == seed
        tree = snapshot(self._source, self._store, hidden=hides).tree
        for path in self._shared.keys() - tree.keys():
            (self.folder / path).unlink()
        edited = {path: entry for path, entry in tree.items() if entry != self._shared.get(path)}
        write(self.folder, {path: self._store.get(entry.digest) for path, entry in edited.items()})
        write(self.folder, kept or {})
        self._shared = tree
        made = materialise(seed, self._source, self._store)
        files, script = made.files + made.extras, made.script
        if (self.folder / ".git").exists():
            files, script = as_update(made, keeps_head=seed.keeps_head)
        write(self.folder, {path: data if isinstance(data, bytes) else data.read_bytes() for path, data in files})
        self(script)

    def holds(self, text, folder="."):
        """Whether any object of its git has the text."""
        return text in self(f"git -C {folder} cat-file --batch-all-objects --batch")

    def is_sound(self):
        self("git fsck --full --strict")
        return not (self.folder / ".git/agent-box-broken").exists()
