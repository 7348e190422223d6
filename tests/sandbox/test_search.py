import re

import pytest

from agent_box.sandbox.container import Capture
from agent_box.sandbox.errors import GuestError


def grep(box, pattern, path=".", glob=None, ignore_case=False):
    return box.grep(pattern, path, glob, ignore_case, Capture()).output.head.decode()


def test_each_matching_line_is_listed_once(box):
    box.sh(r"printf 'x\n-v -v\r\n' > a.py; echo -V > .b; mkdir .git; echo -v > .git/c; printf '\0-v' > binary")
    assert grep(box, "-v") == "a.py:2:-v -v\n"
    assert grep(box, "-v", ignore_case=True) == ".b:1:-V\na.py:2:-v -v\n"
    assert grep(box, "-v", glob="*.py", ignore_case=True) == grep(box, "-v", "a.py") == "a.py:2:-v -v\n"


@pytest.mark.parametrize("start", [b"", b"first\n", b"\xef\xbb\xbf"])
def test_matches_inside_a_huge_line_are_shown_with_a_column_that_read_takes(box, start):
    box.write("/outputs/o", start + b"x" * 5_000_000 + b"needle1" + b"y" * 5_000_000 + b"needle2\n")
    rows = grep(box, "needle", "/outputs/o").splitlines()
    assert len(rows) == 2
    for needle, row in zip(["needle1", "needle2"], rows, strict=True):
        assert needle in row and len(row) < 500
        line, column = map(int, re.search(r":(\d+):\[column (\d+)", row).groups())
        assert needle in box.read("/outputs/o", line, 1, column, 300).text


def test_bad_input_is_explained(box):
    box.sh("mkfifo pipe")
    done = box.grep("a(", ".", None, False, Capture())
    assert done.exit_code == 2 and b"unclosed group" in done.output.head
    for path, said in [("nowhere", "does not exist"), ("pipe", "not a regular file")]:
        with pytest.raises(GuestError, match=said):
            grep(box, "a", path)
    with pytest.raises(GuestError, match="alternatives"):
        box.glob("{a,b}" * 30, ".", Capture())


@pytest.mark.parametrize(
    ("pattern", "path", "found"),
    [
        ("*.py", ".", "a.py src/b.py src/deep/c.py"),
        ("**/*.py", "src", "src/b.py src/deep/c.py"),
        ("./*.py", ".", "a.py"),
        ("src/*.{py,ts}", ".", "src/b.py src/d.ts"),
        ("deep/*", "src", "src/deep/c.py"),
        ("src/**", ".", "src/b.py src/d.ts src/deep/c.py"),
        ("deep/", ".", "src/deep/c.py"),
        ("[ab].p?", ".", "a.py src/b.py"),
        ("#*", ".", "#e"),
        ("/workspace/src/*.py", ".", "/workspace/src/b.py"),
        ("*.rs", ".", ""),
    ],
)
def test_glob_forms(box, pattern, path, found):
    box.sh("mkdir -p src/deep out; touch a.py src/{b.py,d.ts,deep/c.py} out/f.py '#e'; echo out > .gitignore")
    assert box.glob(pattern, path, Capture()).output.head.decode().split() == found.split()


@pytest.mark.parametrize(
    ("glob", "path", "found"),
    [
        (None, ".", "app/[id]/page.ts lib/kept.rb shop/src/cart.cs"),
        ("**/*", ".", "app/[id]/page.ts lib/kept.rb shop/src/cart.cs"),
        ("src/*.cs", "shop", "shop/src/cart.cs"),
        ("shop/src/*.cs", "shop", "shop/src/cart.cs"),
        ("./shop/**", ".", "shop/src/cart.cs"),
        ("app/[id]/*.ts", ".", "app/[id]/page.ts"),
        ("{node_modules,app}/**/*.js", ".", "node_modules/dep/x.js"),
        ("../*/kept.rb", "shop", "lib/kept.rb"),
        (None, "old", ""),
        (None, "linked", "linked/src/cart.cs"),
        (None, "node_modules", "node_modules/dep/x.js"),
    ],
)
def test_grep_finds_what_is_there_and_does_not_wander(box, glob, path, found):
    box.sh(
        "git init -q; mkdir -p 'app/[id]' lib shop/src node_modules/dep; ln -s shop linked; "
        "printf 'needle;\\r\\n' | tee 'app/[id]/page.ts' lib/kept.rb lib/new.rb "
        "shop/src/cart.cs node_modules/dep/x.js; "
        "git add lib/kept.rb; printf 'lib/\\nnode_modules/\\n' > .gitignore; mkdir old; cp -r node_modules old"
    )
    done = box.grep("needle;$", path, glob, False, Capture(), files_only=True)
    assert sorted(done.output.head.decode().split()) == found.split()


def test_grep_shows_context_and_stops_at_its_limit(box):
    box.sh("seq 30 > n")
    done = box.grep("5$", ".", None, False, Capture(), context=1, limit=2)
    assert done.output.head.decode().split() == ["n-4-4", "n:5:5", "n-6-6", "--", "n-14-14", "n:15:15", "n-16-16"]
    assert done.has_more and not box.grep("5$", ".", None, False, Capture(), limit=3).has_more
