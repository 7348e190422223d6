"""Files are given as a map from path to text, bytes, `Link` or `Script`."""

import os
import subprocess
from pathlib import Path

from agent_box.runner.workspace.tree import Entry, differences


class Link(str):
    pass


class Script(str):
    pass


def git(folder, *arguments, stdin=b"", check=True):
    done = subprocess.run(["git", "-C", folder, *arguments], input=stdin, capture_output=True)
    assert not (check and done.returncode), done.stderr
    return os.fsdecode(done.stdout).removesuffix("\n")


def init(folder, *options):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init", "-q", "-b", "main", *options)
    return folder


def commit(folder, files):
    write(folder, files)
    git(folder, "add", "-f", "--", *files)
    git(folder, "commit", "-qm", "change")
    return git(folder, "rev-parse", "HEAD")


def write(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Link):
            path.symlink_to(str(content))
        else:
            path.write_bytes(os.fsencode(content))
            if isinstance(content, Script):
                path.chmod(0o755)
    return folder


def tree_of(store, files):
    kinds = {Link: "link", Script: "executable"}
    return {
        path: Entry(kinds.get(type(content), "file"), store.put(os.fsencode(content)), len(os.fsencode(content)))
        for path, content in files.items()
    }


def changes_of(store, before, after):
    return differences(tree_of(store, before), tree_of(store, after))


def on_disk(store, folder):
    """The tree of everything but `.git`, read without the code under test."""
    files = {}
    for top, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(top, name) for name in folders + names if name != ".git"):
            name = str(path.relative_to(folder))
            if path.is_symlink():
                files[name] = Link(os.readlink(path))
            elif path.is_file():
                data = path.read_bytes()
                files[name] = Script(os.fsdecode(data)) if path.stat().st_mode & 0o100 else data
    return tree_of(store, files)


def fingerprint(folder):
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in [folder, *folder.rglob("*")]}


def random_files(rng, names=("a", "b", "c")):
    """Few names, so that two results overlap and disagree about which are folders."""
    files = {}
    for _ in range(rng.randrange(7)):
        path = "/".join(rng.choices(names, k=rng.randint(1, 3)))
        if not any(other.startswith(path + "/") or path.startswith(other + "/") for other in files):
            end = rng.choice(["\n", "\r\n"])
            text = end.join(rng.choices(["one", "two", "three ", ""], k=rng.randrange(6)))
            files[path] = rng.choice([text, text, Script(text), Link(rng.choice("xy")), b"\0" + rng.randbytes(40)])
    return files
