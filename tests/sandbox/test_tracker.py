import ast
import asyncio
import os
import random

import pytest

from agent_box.sandbox.container import Tracking

LIMITS = {"files": 10_000, "bytes": 1 << 30, "file_bytes": 1 << 30}
GUARDED = ["/build/keep", "/node_modules/keep", "*.key"]
NAMES = ["f", "g", "a", "b", "x.log", "k.key", "keep", "-n \n*'", "é\udcff", "pyvenv.cfg"]
FOLDERS = [".", ".", "a", "a", "b", "a/b", "a/b/a", "build", "build/a", "node_modules", "é\udcff", "a/.git"]
MUTATIONS = [
    *["mkdir -p $d; echo $n > $p"] * 5,
    "echo $n >> $p",
    "echo 1 > $p; touch -d 2020-01-01 $p",
    "echo 2 > $p; touch -d 2020-01-01 $p",
    "mv -T $p $q",
    "mv -T $d $e",
    "mv -T $d $q",
    "cp -a $d /tmp/$n; rm -rf $d; mv -T /tmp/$n $e",
    "rm -rf $p",
    "rm -rf $d; mkdir -p $d; echo $n > $p",
    "rm -rf $d; echo $n > $d",
    "rm -rf $p; mkdir -p $p; echo $n > $p/f",
    "rm -rf $p; ln -s nowhere$n $p",
    "rm -rf $d; ln -s /tmp $d",
    "rm -rf $p; mkfifo $p; mv $p $p.pipe",
    "chmod +x $p",
    "chmod 000 $p",
    "chmod 000 $d",
    "chmod 555 $d",
    "ln $p $q",
    "ln $p $q; echo $n >> $q",
]
OVERFLOW = "python3 -c \"import os\nfor i in range(int(open('/proc/sys/fs/inotify/max_queued_events').read()) + 9):"
OVERFLOW += " os.close(os.open(f'{i % 2}.log', os.O_CREAT | os.O_WRONLY))\""
DUMP = """
import os
tree = {}
for folder, folders, files in os.walk("."):
    for path in (os.path.join(folder, name)[2:] for name in folders + files):
        if os.path.islink(path):
            tree[path] = ("link", os.readlink(os.fsencode(path)))
        elif os.path.isfile(path):
            mode = os.stat(path).st_mode
            mode & 0o400 or os.chmod(path, mode | 0o400)
            tree[path] = ("executable" if mode & 0o100 else "file", open(path, "rb").read())
print(ascii(tree))
"""


def track(box, **limits):
    box.track(Tracking({"": "*.log\n/build/\n"}, False, GUARDED, LIMITS | limits), {})
    assert report(box) == {}


def report(box, scan=False, kinds=("file", "executable", "link", "deleted", "oversize")):
    files = {}

    def take(path, kind, content, _):
        if kind in kinds:
            files[path] = (kind, files.get(path, (kind, b""))[1] + content)

    box.changes(take, scan=scan)
    return files


def updated(tree, changes):
    return {path: entry for path, entry in (tree | changes).items() if entry[0] != "deleted"}


def real(box):
    return ast.literal_eval(box.sh(f"python3 -IS -c '{DUMP}'"))


def must_be_reported(path, files):
    """Leaves out what may or may not be, by when its folder became a dependency folder."""
    parts = path.split("/")
    if path in ("build/keep", "node_modules/keep"):
        return True
    in_environment = any(path.startswith(other.partition("pyvenv.cfg")[0]) for other in files if "/pyvenv.cfg" in other)
    aside = any(part.endswith(".log") for part in parts) or {".git", "node_modules"} & set(parts[:-1])
    return not (in_environment or aside or parts[-1] == ".git" or path.startswith("build/"))


def mutation(rng, tree):
    def quoted(path):
        return "$'./" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(path)) + "'"

    p, q = (f"{rng.choice(FOLDERS)}/{rng.choice(NAMES)}" for _ in range(2))
    if tree and rng.random() < 0.5:
        p = rng.choice(sorted(tree))
    places = {"p": p, "q": q, "d": os.path.dirname(p), "e": os.path.dirname(q)}
    variables = " ".join(f"{name}={quoted(path)}" for name, path in places.items())
    return f"{variables} n={rng.randrange(10**5, 10**6)}; ({rng.choice(MUTATIONS)}) 2>/dev/null"


@pytest.mark.parametrize("seed", range(6))
def test_reports_follow_random_changes_and_put_takes_them_back(box, seed):
    rng, tree = random.Random(seed), {}
    track(box)
    for step in range(40):
        script = [mutation(rng, tree) for _ in range(rng.randint(1, 5))]
        box.sh("\n".join(["set -f; IFS=", *[OVERFLOW] * (step == 20 and seed < 3), *script, "true"]))
        before, tree = tree, updated(tree, report(box))
        files = real(box)
        assert tree == {path: files.get(path) for path in tree}, script
        assert {path for path in files if must_be_reported(path, files)} <= set(tree), script
        assert not [path for path in tree if ".git" in path.split("/")]
        if rng.random() < 0.3:
            assert report(box, scan=True) == {}, script
        if rng.random() < 0.2:
            back = [(path, entry[0], [entry[1]]) for path, entry in before.items() if tree.get(path) != entry]
            box.put([(path, "deleted", []) for path in tree if path not in before] + back)
            files = real(box)
            assert before == {path: files.get(path) for path in before}, script
            assert not (set(tree) - set(before)) & set(files)
            # A file put into a dependency folder makes it an ordinary one, which only a scan finds out.
            tree = updated(before, report(box, scan="pyvenv.cfg" in repr(files) or "node_modules" in repr(back)))


def test_ignored_and_dependency_folders_stay_out_but_guarded_paths_do_not(box):
    track(box)
    box.sh("mkdir build node_modules v; touch {build,node_modules}/{keep,f} v/{pyvenv.cfg,f} x.log")
    box.sh("echo f > .gitignore")
    assert set(report(box)) == {".gitignore", "build/keep", "node_modules/keep"}
    box.sh("touch f node_modules/g")
    assert set(report(box)) == {"f"}
    assert report(box, scan=True) == {}


def test_each_ignored_file_is_named_once_and_dependencies_never(box):
    track(box)
    box.sh("mkdir build node_modules; touch build/f node_modules/f x.log")
    assert set(report(box, kinds=["ignored"])) == {"build/f", "x.log"}
    box.sh("echo 1 > x.log; touch build/g; rm build/f")
    assert report(box, kinds=["ignored", "unseen"]) == {"build/g": ("ignored", b""), "build/f": ("unseen", b"")}


def test_a_rename_is_told_apart_from_a_new_file_with_a_freed_inode(box):
    track(box)
    box.sh("echo 1 > a; echo 2 > b")
    report(box)
    box.sh("rm a; echo 3 > c; mv b d; echo 4 >> d")
    assert report(box, kinds=["moved"]) == {"d": ("moved", b"b")}


def test_a_guarded_file_is_watched_through_any_hard_link(box):
    track(box)
    box.sh("touch a.key; ln a.key b.key; mkdir build")
    report(box)
    box.sh("rm b.key")
    report(box)
    box.sh("ln a.key build/x; echo new > build/x; rm build/x")
    assert report(box) == {"a.key": ("file", b"new\n")}


@pytest.mark.parametrize("make", ["mkfifo", "mkdir", "ln -s /proc/self/fd/0", "ln -s /dev/zero", "ln -s HEAD"])
def test_a_head_that_is_no_file_names_nothing_and_holds_nothing_up(box, make):
    track(box)
    box.sh(f"mkdir .git; {make} .git/HEAD")
    assert box.head() == ("", "")
    box.sh("rm -r .git/HEAD; echo 'ref: refs/heads/main' > .git/HEAD")
    assert box.head() == ("main", "")


def test_a_file_put_in_an_ignored_folder_is_watched(box):
    box.track(Tracking({"": "out/"}, False, [], LIMITS), {})
    box.sh("mkdir out")
    report(box)
    box.put([("out/f", "file", [b"1"])])
    assert report(box) == {}
    box.sh("printf 2 > out/f")
    assert report(box) == {"out/f": ("file", b"2")}


def test_unreadable_files_are_reported_and_keep_their_mode(box):
    track(box)
    box.sh("mkdir d; printf 1 > d/k.key; chmod 000 d/k.key d /workspace")
    assert report(box) == {"d/k.key": ("file", b"1")}
    assert box.sh("stat -c %a d/k.key") == "0\n"


def test_a_cancelled_report_is_given_again(box):
    async def interrupted():
        call = asyncio.create_task(box.container.changes(lambda *_: call.cancel(), scan=False))
        await asyncio.wait([call])
        assert call.cancelled()

    track(box)
    box.put([("gone", "file", [])])
    box.sh("rm gone; touch small; truncate -s 20M big")
    box.wait(interrupted())
    assert report(box) == {"gone": ("deleted", b""), "small": ("file", b""), "big": ("file", bytes(20 << 20))}
    assert report(box) == {}


def test_files_past_the_limits_are_named_and_not_sent(box):
    track(box, file_bytes=100, bytes=150)
    box.sh("truncate -s 101 a; truncate -s 90 b; truncate -s 80 c")
    assert report(box) == {"a": ("oversize", b""), "b": ("oversize", b""), "c": ("file", bytes(80))}
    box.sh("printf 1 > a")
    assert report(box) == {"a": ("file", b"1")}


def test_a_busy_daemon_neither_breaks_a_report_nor_invents_content(box):
    track(box)
    box.sh("while :; do echo 1 > /workspace/t.log; mv t.log f; rm f; ln -s g f; rm f; mkdir f; rmdir f; done &")
    seen = {entry for _ in range(500) for entry in report(box).values()}
    assert seen <= {("file", b"1\n"), ("link", b"g"), ("deleted", b"")}


def test_a_scan_finds_a_second_write_to_a_page_that_is_still_mapped(box):
    script = """
import mmap, os, time
page = mmap.mmap(os.open("f", os.O_RDWR), 0)
for at in range(2):
    page[at] = ord("B")
    time.sleep(0.05)
    open(f"{at}.log", "w").close()
    while not os.path.exists(f"go{at}.log"):
        time.sleep(0.01)
"""
    track(box)
    box.put([("f", "file", [b"aa"])])
    box.sh(f"python3 -IS -c '{script}' >/dev/null 2>&1 & until [ -e 0.log ]; do sleep 0.01; done")
    assert report(box, scan=True) == {"f": ("file", b"Ba")}
    box.sh("touch go0.log; until [ -e 1.log ]; do sleep 0.01; done")
    assert report(box, scan=True) == {"f": ("file", b"BB")}
    box.sh("touch go1.log")
