"""What the store, an apply and a mass deletion cost the host, without a container.

Give the names of some measures, or none for all. Exits with 1 if a command peaks at 400 MB or more.
"""

import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from agent_box.runner.api.open_log import new_log
from agent_box.runner.log import events as ev
from agent_box.runner.util.home import Home
from agent_box.runner.workspace.journal import commit_plan
from agent_box.runner.workspace.source import Source
from agent_box.runner.workspace.store import CHUNK_BYTES, Store
from agent_box.runner.workspace.tree import Change, Entry

DELETED, APPLIED, SMALL_FILES, STEPS, MOST_MEGABYTES = 100_000, 10_000, 50_000, 200, 400


def path_of(number: int) -> str:
    return f"packages/part{number // 5000}/module{number // 50}/file{number}.py"


def text_of(number: int) -> bytes:
    return b"value_%d = compute(%d)\n" % (number, number) * 28


def entry_of(store: Store, data: bytes) -> Entry:
    return Entry("file", store.put(data), len(data))


def versions(kind: str) -> Iterator[bytes]:
    """A file that ends up at 10 MB, or starts there, with 50 kB written at each step."""
    draw = random.Random(1)
    data = b"" if kind == "grows at its end" else draw.randbytes(10_000_000)
    for _ in range(STEPS):
        new = draw.randbytes(50_000)
        if kind == "grows at its end":
            data += new
        elif kind == "loses its start as it grows":
            data = data[50_000:] + new
        else:
            for start in range(0, 50_000, 5000):
                place = draw.randrange(len(data))
                data = data[:place] + new[start : start + 5000] + data[place + draw.randrange(10_000) :]
        yield data


def growth(scratch: Path) -> None:
    for kind in ("grows at its end", "loses its start as it grows", "changes in ten places"):
        digest = None
        with Store(scratch / kind) as store:
            for data in versions(kind):
                start = time.perf_counter()
                digest = store.put(data, like=digest)
                store.flush()
                seconds = time.perf_counter() - start
        size = sum(path.stat().st_size for path in store.folder.rglob("*"))
        print(f"{size / 1e6:6.1f} MB  for {STEPS} versions of a file that {kind}; the last took {seconds:.3f} s")


def snapshot(scratch: Path) -> None:
    start = time.perf_counter()
    with Store(scratch / "small") as store:
        for number in range(SMALL_FILES):
            store.put(text_of(number))
    print(f"{time.perf_counter() - start:6.2f} s   to store {SMALL_FILES:,} small files")
    blocks = [os.urandom(CHUNK_BYTES) for _ in range(4)]
    start = time.perf_counter()
    with Store(scratch / "large") as store:
        for block in blocks:
            store.put_chunks([block] * 100)
    print(f"{time.perf_counter() - start:6.2f} s   to store four files of 100 MiB")


def apply(scratch: Path) -> None:
    for files in (1, APPLIED):
        (folder := scratch / f"work{files}").mkdir()
        with Store(scratch / f"store{files}") as store:
            writes = [Change(path_of(number), None, entry_of(store, text_of(number))) for number in range(files)]
            start = time.perf_counter()
            commit_plan(Source(folder, None), store, writes, scratch / f"journal{files}", {})
            print(f"{time.perf_counter() - start:6.3f} s   to apply {files:,} new files")


def write_deletion(scratch: Path) -> None:
    """Logs a session that deleted every file, and applied that."""
    (repo := scratch / "repo").mkdir()
    with new_log(Home(scratch / "home"), repo) as log:
        tree = {path_of(number): entry_of(log.store, text_of(number)) for number in range(DELETED)}
        changes = tuple(Change(path, entry, None) for path, entry in sorted(tree.items()))
        log.emit(ev.RunStarted(str(repo), "auto", [], {}))
        log.emit(ev.TurnStarted("Delete it all."))
        log.emit(ev.WorkspaceOpened(log.store.put_tree(tree)))
        log.emit(ev.StepStarted(1))
        log.emit(ev.FilesChanged(1, "agent", changes))
        log.emit(ev.Applied(changes, changes))
        log.emit(ev.TurnFinished("completed"))


def deletion(scratch: Path) -> bool:
    # In a process of its own, since a child's peak starts at its parent's size.
    subprocess.run([sys.executable, __file__, "--write", scratch], check=True)
    environment = os.environ | {"AGENT_BOX_HOME": str(scratch / "home")}
    report = f"report last -o {scratch}/report.html"
    peaks = []
    for command in ("diff last", report, "undo last", report):
        start = time.perf_counter()
        argv = [Path(sys.executable).with_name("agent-box"), *command.split(maxsplit=3)]
        child = subprocess.Popen(argv, env=environment, cwd=scratch / "repo", stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(child.pid, 0)
        child.returncode = os.waitstatus_to_exitcode(status)
        assert child.returncode == 0, command
        peaks.append(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6)
        seconds = time.perf_counter() - start
        print(f"{peaks[-1]:6.0f} MB  and {seconds:.1f} s for `{command.split()[0]}` of {DELETED:,} deleted files")
    return max(peaks) >= MOST_MEGABYTES


MEASURES = {measure.__name__: measure for measure in (deletion, growth, snapshot, apply)}


def main(names: list[str]) -> int:
    if unknown := set(names) - MEASURES.keys():
        sys.exit(f"There is no measure {min(unknown)!r}; choose from {', '.join(MEASURES)}.")
    missed = False
    for name, measure in MEASURES.items():
        if name in names or not names:
            with tempfile.TemporaryDirectory() as scratch:
                missed |= bool(measure(Path(scratch)))
    return int(missed)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--write"]:
        write_deletion(Path(sys.argv[2]))
    else:
        sys.exit(main(sys.argv[1:]))
