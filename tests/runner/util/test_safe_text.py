import random
import unicodedata

from agent_box.runner.util.safe_text import spelt_out, stripped

PIECES = [*"\x1b[]0;2Jm\\\x07\r\b\0\x7f\x9b\x9d\u202e\u2066\u2028\udcff\n\ta é", "\x1b[", "\x1b]"]


def test_nothing_that_steers_a_terminal_is_left():
    rng = random.Random(0)
    for _ in range(3000):
        text = "".join(rng.choices(PIECES, k=rng.randint(0, 12)))
        for shown in (stripped(text), spelt_out(text)):
            assert not {unicodedata.category(char) for char in shown if char not in "\n\t"} & {"Cc", "Cf", "Cs", "Zl"}
        assert len(spelt_out(text)) >= len(text)


def test_stripping_keeps_the_words():
    assert stripped("\x1b[1;31mred\x1b[0m\t\x1b]0;title\x07日本 👩\u200d💻\r\n") == "red\t日本 👩\u200d💻\n"
    assert stripped("\x1b]unfinished\nnext").endswith("unfinished\nnext")


def test_spelling_out_shows_what_could_not_be_seen():
    assert spelt_out("é\x1b[2K\r\u200b\xa0\udcff") == r"é\x1b[2K\r\u200b\xa0\udcff"
