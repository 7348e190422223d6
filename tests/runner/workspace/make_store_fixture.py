"""Records a store in today's format: `python -m tests.runner.workspace.make_store_fixture FILE.tar.gz`."""

import hashlib
import sys
import tarfile
import tempfile
from pathlib import Path

from agent_box.runner.workspace.store import Store
from agent_box.runner.workspace.tree import Entry

_LINES = b"".join(b"line %d\n" % number for number in range(1000))
_LARGE = _LINES + bytes(300_000)
# Each is stored as a version of the one before.
FILES = {
    "empty": b"",
    "small": _LINES,
    "small, edited": _LINES.replace(b"line 500\n", b"changed\n"),
    "large": _LARGE,
    "large, grown": _LARGE + b"more\n",
    "large, cut": _LARGE[5000:] + b"more\nand more\n",
}
TREE = {name: Entry("file", hashlib.sha256(data).hexdigest(), len(data)) for name, data in FILES.items()}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        with Store(Path(scratch)) as store:
            digest = None
            for data in FILES.values():
                digest = store.put(data, like=digest)
            print(store.put_tree(TREE))
        with tarfile.open(sys.argv[1], "x:gz") as archive:
            archive.add(scratch, "store")
