"""Search gives the same answers with ripgrep and without."""

import random
from contextlib import ExitStack

import pytest

from agent_box.sandbox.container import Capture
from agent_box.sandbox.guest.regex import Invalid, fold, translate
from tests.sandbox.driver import started

WORDS = ["foo", "Bar", "foo_bar", "a.b", "x(1)", "42", "é", "É", "漢字", "\u212aey", "key", "{", "[a]", "-", "\t", "  "]
ATOMS = [
    *("foo", "bar", "key", "é", "a", "4", " ", ".", r"\.", r"\(", r"\w", r"\W", r"\d", r"\s", r"\S", r"\x41", "[a-f]"),
    *("[^o ]", "[[:upper:]]", r"[\w&&[^a-z]]", "[]a-]", "(foo|Bar)", "(?:o|)", "(?i:b)"),
]
SPECIAL = [
    *(r"^$", r"\bfoo\b", r"\Bo", r"bar$", r"(?i)KEY", r"\p{Han}+", r"\p{Lu}\p{Ll}", r"(?x) foo _ bar # why"),
    *(r"(?P<n>foo).*?Bar", r"a.b", r"(?-u:\xff)", "needle", r".*needle", r"\w{6}\d$"),
]
IGNORES = ["*.log", "!keep.log", "out/", "/a.py", "b*", "!b.py", "**/deep/*.txt"]
NAMES = ["a.py", "b.py", "b.txt", "keep.log", "x.log", ".hidden", "é.txt", "a b", "Z", "out.py"]


def corpus(rng):
    def text(lines):
        ends = rng.choice(["\n", "\n", "\r\n"])
        return "".join(" ".join(rng.choices(WORDS, k=rng.randrange(5))) + ends for _ in range(lines)).encode()

    files = {}
    for folder in ("", "src/", "src/deep/", "src/out/", "src-2/", "out/", "nested/"):
        files |= {folder + name: text(4)[: rng.choice([None, -1])] for name in rng.sample(NAMES, 5)}
        files[folder + rng.choice([".gitignore", ".gitignore", ".ignore"])] = "\n".join(rng.sample(IGNORES, 2)).encode()
    filler = b"-\n" * 50_000
    return files | {
        ".git/info/exclude": b"Z\n",
        "odd/latin": b"a\xffb foo \xe9\n",
        "odd/marked": b"\xef\xbb\xbf" + text(3),
        "odd/wide": text(3).decode().encode("utf-16"),
        "odd/early": b"needle\n\0needle\n",
        "odd/late": b"needle\n" + filler + b"needle\0\nneedle\n",
        "odd/long": b"".join(b"needle".ljust(size, b"-") + b"\n" for size in (499, 500)) + "é-needle1".encode() * 70,
        "odd/empty": b"",
    }


def pattern(rng):
    def sequence():
        return "".join(rng.choice(ATOMS) + rng.choice(["", "", "", "+", "*", "?", "{2}"]) for _ in range(2))

    return rng.choice(["", "", "^", r"\b"]) + "|".join(rng.choice(ATOMS) + sequence() for _ in range(rng.randint(1, 2)))


@pytest.mark.slow
def test_both_ways_agree(full_image, derive, tmp_path):
    rng = random.Random(15)
    files = corpus(rng)
    searches = [(each, ".", None, False) for each in SPECIAL]
    searches += [(pattern(rng), ".", None, rng.random() < 0.3) for _ in range(30)]
    searches += [("foo", ".", glob, False) for glob in ("*.log", "!*.py", "src/**/*.{py,txt}", "out", "*.none")]
    searches += [("needle", path, None, False) for path in ("odd/early", "odd/late", "/workspace/odd", "/outputs/o")]
    answers = []
    with ExitStack() as stack:
        for name, image in (("with", full_image), ("without", derive(full_image, "RUN rm /usr/bin/rg"))):
            box = stack.enter_context(started(image, tmp_path / name))
            box.put([(path, "file", [data]) for path, data in files.items()], tracked=False)
            box.sh(r"ln -s src link; ln -s odd/long linked; mkfifo pipe; printf 'a\0needle\n' > /outputs/o")
            whole = Capture(keep=300_000)
            done = [box.grep(*each, whole) for each in searches]
            done += [box.grep("foo", ".", None, False, whole, skip=["src/"])]
            done += [box.glob("*", path, whole) for path in (".", "nested", "link", "odd/long")]
            answers.append([(each.output.head.splitlines(), each.exit_code, each.skipped) for each in done])
    assert sum(bool(lines) for lines, _, _ in answers[0]) > 30
    for number, (expected, found) in enumerate(zip(*answers, strict=True)):
        assert found == expected, searches[number : number + 1]


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ("a(", "unclosed group"),
        ("a)", "unopened group"),
        ("[a", "unclosed character class"),
        ("[z-a]", "range"),
        ("*a", "missing expression"),
        ("f() {", "brace"),
        ("a(?=b)", "look-around"),
        (r"(a)\1", "backreferences"),
        (r"a\nb", "not allowed"),
        (r"\e", "escape"),
        (r"\p{Emoji}", "without ripgrep"),
        ("(" * 5000, "nested"),
    ],
)
def test_a_bad_pattern_is_explained(written, problem):
    with pytest.raises(Invalid, match=problem):
        translate(written, False)


def test_any_text_is_translated_or_refused_and_no_match_lacks_its_needle():
    rng = random.Random(15)
    lines = [" ".join(rng.choices(WORDS, k=4)) for _ in range(30)]
    for _ in range(1500):
        written = "".join(rng.choices([*ATOMS, *"()[]{}|*+?^$\\-&~,0", "(?i)", "{0}"], k=rng.randint(1, 5)))
        try:
            regex = translate(written, rng.random() < 0.3)
        except Invalid:
            continue
        for line in filter(regex.pattern.search, lines):
            text = fold(line.encode()) if regex.folded else line.encode()
            assert not regex.needles or any(needle in text for needle in regex.needles), (written, line)
