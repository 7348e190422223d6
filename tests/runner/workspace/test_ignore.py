import os
import random

import pytest

from agent_box.sandbox.guest.ignore import Rules, is_dependency_folder, rebase
from tests.runner.workspace.helpers import git, write

FOLDERS = ["a", "b", "ab", "a/a", "a/b", "a/b/a", "b/é"]
NAMES = ["c", "a.c", "bc", "C", "é", "]", "-", "c ", "#c", "!c", "*", "[", "1"]
FILES = [f"{folder}/{name}".lstrip("/") for folder in ["", *FOLDERS] for name in NAMES if (folder, name) != ("b", "é")]
GLOBS = [
    *["a", "b", "a", "b", "c", "*", "*", "**", "**", "***", "?", "??", "a*", "*c", "*.c", "*a*", "*b*c", "é", "C"],
    *["[ab]", "[!a]", "[^a]*", "[a-c]", "[c-a]", "[]]", "[!]]", "[]-a]", "[a-]", "[", "[]", "[!]", "[\\]]", "[a/]"],
    *["[[:digit:]]", "[![:alpha:]]", "[[:nope:]]", "[[]", "\\*", "\\#c", "#c", "\\!c", "c\\ ", "c ", "c\\", "", "?**"],
]


def random_text(rng):
    lines = [
        rng.choice(["", "", "!"])
        + rng.choice(["", "", "/"])
        + "/".join(rng.choices(GLOBS, k=rng.choice([1, 1, 2, 2, 3, 4])))
        + rng.choice(["", "", "", "/", "  "])
        for _ in range(rng.randint(1, 8))
    ]
    return rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines) + "\n"


def test_rules_agree_with_git(repo):
    write(repo, dict.fromkeys(FILES, ""))
    asked = b"".join(os.fsencode(f"./{path}\0") for path in FILES + FOLDERS)
    for seed in range(200):
        rng = random.Random(seed)
        texts = {folder: random_text(rng) for folder in ("", "a", "a/b")}
        if ignore_case := seed % 4 == 0:  # Git then matches nothing with a capital in brackets; Rules is kinder.
            texts = {folder: text.lower() for folder, text in texts.items()}
        write(repo, {f"./{folder}/.gitignore": text for folder, text in texts.items()})
        setting = f"core.ignorecase={ignore_case}"
        answer = git(repo, "-c", setting, "check-ignore", "-z", "--stdin", stdin=asked, check=False)
        rules = Rules(texts, ignore_case)
        ignored = {f"./{path}" for path in FILES + FOLDERS if rules.covers(path, path in FOLDERS)}
        assert ignored == set(answer.split("\0")[:-1]), (seed, texts)


def test_rebased_rules_mean_the_same():
    for seed in range(200):
        rng = random.Random(seed)
        text, folder = random_text(rng), rng.choice(["a", "a/b"])
        whole, moved = Rules({"": text}), Rules({"": rebase(text, folder)})
        for path in FILES + FOLDERS:
            if path.startswith(folder + "/"):
                is_dir = path in FOLDERS
                assert moved.matches(path[len(folder) + 1 :], is_dir) == whole.matches(path, is_dir), (text, path)


def test_matches_judges_the_path_alone():
    rules = Rules({"": "build/\n"})
    assert rules.matches("build", True) and rules.covers("build/x")
    assert not rules.matches("build", False) and not rules.matches("build/x", False)


def test_patterns_that_would_backtrack_for_ever():
    rules = Rules({"": "*a" * 40 + "b\n" + "**/a/" * 40 + "b\n[" + "[:a:]" * 60 + "\n"})
    assert not rules.matches("a" * 250, False)
    assert not rules.matches("a/" * 250 + "c", False)
    assert rules.matches("a/" * 250 + "b", False)


@pytest.mark.parametrize(
    ("pattern", "folder", "expected"),
    [
        ("build/keep/*.txt", "build", True),
        ("build/keep/*.txt", "build/keep", True),
        ("build/keep/*.txt", "build/other", False),
        ("build/**", "build/x/y", True),
        ("*/gen/x", "out/gen", True),
        ("/build", "build", False),
        ("**/build/x", "build", False),
        ("*.txt", "build", False),
    ],
)
def test_leads_into(pattern, folder, expected):
    assert Rules({"": pattern}).leads_into(folder) == expected
    assert Rules({"sub": pattern}).leads_into(f"sub/{folder}") == expected


def test_dependency_folders():
    assert is_dependency_folder("node_modules", ()) and is_dependency_folder("env", {"pyvenv.cfg"})
    assert not is_dependency_folder("src", {"main.py"})
