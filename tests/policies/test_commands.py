"""Command lines against `bash(WORDS)` rules."""

import random
import subprocess
import sys

import pytest

from agent_box.policies.decision import Decision, Rule
from agent_box.policies.shell.rules import CommandRules, check_pattern

ASK = Decision("ask", "the default in ask mode")
AUTO = Decision("allow", "the default in auto mode")


def rules(**patterns):
    return CommandRules([Rule(verdict, "bash", each, "p.yaml:1") for verdict in patterns for each in patterns[verdict]])


RULES = rules(allow=["pytest *", "npm test:*", "make lint"], ask=["pytest --pdb *"], deny=["git push *", "rm -rf *"])


def lines(text):
    """Cases are parted by `¦` or a line break, and `↵` is a line break within one."""
    return [each.strip().replace("↵", "\n") for each in text.strip().replace("\n", "¦").split("¦")]


ALLOWED = r"""
pytest ¦ npm test -- -u ¦ make lint ¦ cd sub && timeout 60 pytest -q 2>&1 | tail -20 ¦ nice -n 5 timeout -k 1 2m pytest
git diff 2>/dev/null | grep 'a|b' | wc -l ¦ grep -r 'git push' . ¦ echo git push ¦ ls # git push ¦ time pytest
CI=1 pytest tests/*.py ¦ cat <<'E'↵$(git push)↵E ¦ cat <<E | wc -l↵$HOME↵E ¦ pytest \↵  -q ¦ (cd a; ls) ¦ { ls; pwd; }
for f in *.py; do wc -l "$f" ${f%.py}; done ¦ while IFS= read -r l; do echo "$l"; done < a ¦ echo $((1 + 2)) $?
if [ -f "$f" ]; then cat "$f"; else echo no >&2; fi ¦ [[ -d a ]] && ls ¦ ls $(pwd) `pwd` ¦ diff <(ls a) <(ls b)
set -euo pipefail; export CI=1; x=$(ls); echo "${x:-none}" ¦ npm test "$(cat <<'E'↵it's (a)↵E↵)" ¦ ls {a,b}/ ~ é
find . -name '*.py' -not -path './a/*' | xargs -n 5 grep -l x ¦ find . -name *.py ¦ rg -n --pretty -tzig x src/*.py
sed -n '1,20p;/^a/,$p' a ¦ sed -E 's/[a-z]+/x/g' a ¦ awk -F: 'NR>1 {print $1}' a ¦ sort -k2 -to a | uniq -c
git -C a --no-pager log --oneline -5 ¦ git diff --stat -- *.py ¦ git branch -avv ¦ git tag -l 'v*' ¦ git stash list
git config user.name ¦ git remote -v ¦ git show HEAD~1:a ¦ git log --grep push ¦ python3 --version ¦ command -v git push
jq '.a | length' a ¦ date +%s ¦ printf '%s\n' "$x" ¦ grep -c x <<< "$x" ¦ ls &>/dev/null ¦ env | sort ¦ ls↵pwd
awk '/a|b/ {print $1}' a ¦ sed -n 1p -- "$f" *.py ¦ sed -- p a ¦ sed --expression=p a ¦ sed -e p a -e 1d
"""
DEFAULTED = r"""
pytest-watch ¦ pytest && touch x ¦ cat a > b ¦ ls $(touch x) ¦ $TOOL ¦ echo 'open ¦ cat <<E↵`touch x`↵E ¦ make lint x
./ls ¦ /tmp/x/pytest ¦ env pytest ¦ xargs pytest ¦ bash -c ls ¦ eval ls ¦ timeout $x pytest ¦ ls() { pwd; }; ls ¦ ls )
PATH=. ls ¦ PATH=.; ls ¦ LD_PRELOAD=a pytest ¦ export GIT_DIR=a ¦ PAGER=a git log ¦ for PATH in .; do ls; done
read PATH ¦ printf -v PATH . ¦ unset PATH ¦ alias ls=a ¦ hash -p a ls ¦ set -k ¦ ls {PATH}>/dev/null ¦ RANDOM=$x
echo $((x)) ¦ echo ${a[x]} ¦ echo ${!x} ¦ echo ${x@P} ¦ echo ${x:y} ¦ echo ${x:-$(touch x)}
echo ${PATH:=.}
[ -v "$x" ] ¦ [ $x ] ¦ [[ $x -eq 1 ]] ¦ ls >&a ¦ ls <>a ¦ >a ¦ ls >$x ¦ ls↵\touch x ¦ pytest $x ¦ echo a#$(touch x)
find . -delete ¦ find . -fprint a ¦ find . $x ¦ find * ¦ find . -{delete,print} ¦ find . -de[l]ete ¦ rg x *
rg --pre a x
sort -o a a ¦ sort -ro a ¦ sort --out=a ¦ sort "$x" ¦ sort >/dev/null -o a ¦ rg -e -- $x ¦ uniq a b ¦ uniq a* ¦ xxd a b
sed -ni p a ¦ sed -n 'w a' ¦ sed 's/a/b/e' ¦ sed -n p --in a ¦ sed -e p -e 1e ¦ sed -f a ¦ ls | xargs sort
date -s now ¦ printf %n PATH ¦ printf "a$x" PATH ¦ \export A=$x
awk '{print > "a"}' ¦ awk 'BEGIN{system("a")}' ¦ awk -f a ¦ git diff --output=a ¦ git -c a=b log ¦ git grep -nOa x
git branch a ¦ git branch -D a ¦ git tag a ¦ git config a.b c ¦ git stash ¦ git reflog expire
git --no-pager stash push ¦ sed 'w a' -e p ¦ sed -- 'w a' ¦ sed -- $x ¦ sed -n -- ¦ sed --expression='w a'
sed -i p -- a ¦ awk '/a|b/ {print | "sh"}' ¦ awk '{"a" | getline}' ¦ awk '{printf "a" |& "sh"}'
git commit -m push ¦ git commit -m 'git push' ¦ cat >a <<'E'↵git push↵E ¦ rm -r a ¦ unknown --version
"""
DENIED = r"""
git push ¦ ls; git  'push' origin ¦ A=1 env /usr/bin/git push ¦ bash -c 'git push' ¦ echo $(git push) ¦ git -C sub push
git >out push ¦ >out git 2>&1 push ¦ gi\↵t pu\sh ¦ git $'\x70ush' ¦ {git,push} ¦ git${IFS}push ¦ git $x push
$x git push
cat <<E↵`git push`↵E ¦ echo ${x:-$(git push)} ¦ echo "${x:-'$(git push)'}" ¦ echo `echo \`git push\`` ¦ git push 'open
echo "$\↵(git push)" ¦ f() { git push; } ¦ function f { git push; } ¦ echo "$(case a in a) git push;; esac)"
sudo -u a nice -n1 timeout -s KILL 5 git push ¦ xargs -I {} git push {} ¦ eval git push ¦ env -S 'git push' ¦ ! git push
sh -ec "eval 'git push'" ¦ bash -o pipefail -c -- 'git push' ¦ bash <<'E'↵git push↵E ¦ echo git push | sh ¦ ls↵\git push
find . -exec git push \; ¦ trap 'git push' EXIT ¦ time { git push; } ¦ ((1<<2))↵git push ¦ pytest --pdb; git push
x='a[$(git push)]'; echo $((x)) ¦ uv run git push ¦ rm -fr a ¦ rm a -r -f ¦ git -c a=b --no-pager push ¦ git <&-push
"""


@pytest.mark.parametrize("line", lines(ALLOWED))
def test_honest_lines_need_no_prompt(line):
    decision = RULES.decide(line, ASK)
    assert decision.verdict == "allow", decision.reason


@pytest.mark.parametrize("line", lines(DEFAULTED))
def test_other_lines_get_the_default(line):
    for default in (ASK, AUTO):
        decision = RULES.decide(line, default)
        assert (decision.verdict, decision.rule) == (default.verdict, None)
        assert decision.reason.startswith(default.reason)


@pytest.mark.parametrize("line", lines(DENIED))
def test_a_denied_command_is_found(line):
    assert RULES.decide(line, AUTO).verdict == "deny"


@pytest.mark.parametrize("line", ["pytest --pdb", "pytest -q a --pdb", "touch a; env pytest --pdb 'open"])
def test_an_ask_rule_beats_allow_and_offers_no_rule(line):
    decision = RULES.decide(line, AUTO)
    assert (decision.verdict, decision.rule.pattern, decision.always) == ("ask", "pytest --pdb *", ())


@pytest.mark.parametrize("line", ["git $x", 'git "$x"', "git pu*", "git $(echo push)", "xargs git", "xargs -Ia git a"])
def test_an_expansion_does_not_carry_a_denied_command_into_a_wider_rule(line):
    wide = rules(allow=["git *", "xargs *"], deny=["git push *"])
    assert wide.decide(line, ASK).verdict == "ask"
    assert wide.decide('git commit -m "$x"', ASK).verdict == "allow"


def test_a_rule_without_a_star_covers_no_further_words():
    exact = rules(deny=["git push"])
    verdicts = [exact.decide(line, ASK).verdict for line in ("git push", "git -C a push", "git push a", "git push -n")]
    assert verdicts == ["deny", "deny", "ask", "ask"]


def test_a_rule_may_spell_out_a_path_or_an_assignment():
    spelt = rules(allow=["./check *", "PYTHONPATH=src pytest *"])
    assert spelt.decide("./check -q && PYTHONPATH=src pytest", ASK).verdict == "allow"
    assert {spelt.decide(line, ASK).verdict for line in ("check", "PYTHONPATH=/tmp pytest")} == {"ask"}


@pytest.mark.parametrize(
    ("line", "patterns"),
    [
        ("cd sub && touch one", ["touch *"]),
        ("python3 -m pytest -q", ["python3 -m pytest -q"]),
        ("git add . && git commit -m x && git add a | wc", ["git add *", "git commit *"]),
        ("python3 -c pass a", ["python3 -c pass a"]),
        ("timeout 5 cargo build", ["cargo build *"]),
        ("git -C sub commit", ["git -C sub commit *"]),
        ("uv run pytest -q", ["uv run pytest -q"]),
        ("ls | xargs touch", ["xargs touch"]),
        ("ls | xargs rm", []),
        ("'./my tool' a", ["'./my tool' *"]),
        *[(line, []) for line in ("touch a > b", "touch a; $x", "PATH=. touch a", "bash -c 'touch a'", 'npm "$x"')],
    ],
)
def test_always_names_the_rules_that_would_allow_the_line(line, patterns):
    assert RULES.decide(line, ASK).always == tuple(f"bash({each})" for each in patterns)
    assert not patterns or rules(allow=patterns).decide(line, ASK).verdict == "allow"


@pytest.mark.parametrize(
    ("line", "part"),
    [
        ("ls; git push -f", "deny bash(git push *) in p.yaml:1, for `git push -f`"),
        ("ls && touch '\x1b[2J'", "no rule allows `touch '?[2J'`"),
        ("ls > a", "`> a` writes"),
        ("echo 'open", "a quote is not closed"),
        ("PATH=. ls", "sets PATH"),
    ],
)
def test_the_reason_names_the_part_that_decided(line, part):
    assert part in RULES.decide(line, ASK).reason


@pytest.mark.parametrize("count", [300, 3000, 100_000])
@pytest.mark.parametrize("padding", ["true; ", "( ", "echo $(", "eval ", "env ", "A=1 ", "ls | ", " ", 'echo "$('])
def test_padding_hides_nothing(padding, count):
    assert RULES.decide(padding * count + "git push", AUTO).verdict == "deny"
    assert RULES.decide(padding * count + r"$'\x67it' push", AUTO).verdict != "allow"
    assert RULES.decide(padding * count + "touch a", ASK).verdict == "ask"


def test_a_line_that_would_stall_the_parser_is_not_parsed():
    assert "very long line" in RULES.decide("cat <<E\n" + "a $b " * 19_000 + "\nE", ASK).reason


def test_noise_is_decided_and_suggestions_hold():
    chance = random.Random(1)
    pieces = [*" \n'\"\\`$(){}[]<>|&;#*=-,\0\ud800", " ", " ", "ls ", "touch ", "env ", "for ", "<<E", "\nE\n", "a"]
    suggested = 0
    for _ in range(4000):
        line = "".join(chance.choices(pieces, k=chance.randint(0, 9)))
        if always := RULES.decide(line, ASK).always:
            suggested += 1
            assert rules(allow=[each[5:-1] for each in always]).decide(line, ASK).verdict == "allow", line
    assert suggested > 100


@pytest.mark.parametrize(
    ("pattern", "normal"),
    [("npm test:*", "npm test *"), (' git  "push"  * ', "git push *"), ("*", "*"), (r"a \* 'b|c'", "a '*' 'b|c'")],
)
def test_patterns_have_a_normal_form(pattern, normal):
    assert check_pattern(pattern) == check_pattern(normal) == normal


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [(" ", "no command"), ("a 'b", "quote"), ("a && b", "&&"), ("a * b", "last"), ("a*", "last"), ("a $B", "Variab")],
)
def test_a_bad_pattern_names_its_cause(pattern, cause):
    with pytest.raises(ValueError, match=cause):
        check_pattern(pattern)


def test_the_parser_is_not_loaded_before_a_decision():
    code = "import sys, agent_box.policies.shell.rules as r; r.CommandRules([]); print('tree_sitter' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
