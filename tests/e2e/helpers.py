import os
import stat
import time

from tests.support import images
from tests.support.project import PATIENCE


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)


def files(folder):
    """Each file's kind and content, by its path in bytes, but for those in the folder's own `.git`."""
    root, found = os.fsencode(folder), {}
    for parent, folders, names in os.walk(root):
        if parent == root and b".git" in folders:
            folders.remove(b".git")
        for path in (os.path.join(parent, name) for name in (*folders, *names)):
            mode, name = os.lstat(path).st_mode, os.path.relpath(path, root)
            if stat.S_ISLNK(mode):
                found[name] = ("link", os.readlink(path))
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    found[name] = ("executable" if mode & stat.S_IXUSR else "file", file.read())
    return found


def kill_container(project):
    (container,) = project.containers()
    images.docker("kill", container)
    until(lambda: container not in project.containers())


def wait_for_file(project, path):
    """Until a command has made `path` in the sandbox."""
    until(lambda: any(images.succeeds("exec", each, "test", "-e", path) for each in project.containers()))


def logged(project, run, kind):
    return [event for event in project.log(run.session) if event["type"] == kind]


def sentence(run):
    """The one line that a refused run prints."""
    lines = [line for line in run.stderr.splitlines() if line.startswith("agent-box: ")]
    assert len(lines) == 1 and run.stderr.endswith(lines[0] + "\n") and "Traceback" not in run.stderr, run.stderr
    return lines[0]
