"""What an "always" saves for a command, and what that then allows."""

import pytest

from agent_box.policies.policy import Policy
from agent_box.policies.rules import parse_rule
from tests.policies.test_commands import lines


def after_always(line):
    rules = Policy().explain("bash", line).always
    return Policy(rules=tuple(parse_rule(text, "allow", "saved") for text in rules))


EXACT = r"""
python3 -c 'print("a;b", '"'x'"')' ¦ python3.12 -c 'import os↵print(os.name, 2 * 3)' ¦ python3 x.py ¦ python3 -u x.py
/usr/bin/python3 -m pytest -q ¦ node -e 'a:*' ¦ perl -pi -e 's/a/b/' f ¦ ruby -e '' ¦ bash x.sh ¦ source env.sh
awk '{print > "a"}' f ¦ sed -i s/a/b/ f ¦ psql -c 'select 1' ¦ deno eval 1 ¦ bun x.ts ¦ cat a | python3 -m json.tool
ls | xargs ¦ ls | xargs touch ¦ env A=1 make ¦ sudo make install ¦ nohup make ¦ npx prettier ¦ uv run pytest
npm exec x ¦ pnpm dlx x ¦ docker run alpine ¦ ssh host ls ¦ timeout 5 python3 x.py ¦ npm --loglevel silent exec x
rm -rf build ¦ /bin/rm a ¦ mv a b ¦ chmod 600 a ¦ kill 7 ¦ dd if=a of=b ¦ find . -name '*.o' -delete ¦ mkfs.ext4 a
find . -exec touch {} \; ¦ git reset --hard ¦ git -C a clean -fd ¦ git push ¦ git checkout . ¦ git branch -D a
kubectl delete pod a ¦ terraform destroy ¦ aws s3 ls ¦ make ¦ git --bare ¦ rm 'a b' '#c' é ¦ rm -r ~/a
pixi run test ¦ vite-node a.ts ¦ gsed -i s/a/b/ f ¦ prisma migrate reset ¦ newtool -- make ¦ newtool stack destroy
"""
NOT_OFFERED = r"""
python3 <<'E'↵print(1)↵E ¦ python3 - a <<< 1 ¦ echo 1 | node ¦ curl a | sh ¦ cat a | bash -s b ¦ cat a | env bash -e
echo 1 | python3 -W ignore ¦ python3 /dev/stdin ¦ python3 -i x.py ¦ echo 1 | sqlite3 a.db ¦ sudo -s ¦ ssh host
ls | xargs rm ¦ ls | xargs -n1 python3 ¦ ls | xargs env ¦ ls | xargs git ¦ ls | xargs -Ia npm a ¦ ls | parallel
docker exec -i db sh ¦ rm *.o ¦ rm "$x" ¦ rm -r '~' ¦ python3 -c $'\e'
"""


@pytest.mark.parametrize("line", lines(EXACT))
def test_the_exact_command_is_saved_and_nothing_more(line):
    policy = after_always(line)
    assert Policy().explain("bash", line).verdict == "ask" and policy.explain("bash", line).verdict == "allow"
    assert policy.explain("bash", f"{line} more").verdict == "ask"


@pytest.mark.parametrize("line", [*lines(NOT_OFFERED), f"python3 -c '{'1;' * 1500}'"])
def test_no_rule_is_offered_where_the_words_do_not_settle_what_runs(line):
    decision = Policy().explain("bash", line)
    assert (decision.verdict, decision.always) == ("ask", ())


@pytest.mark.parametrize(
    "line", lines("touch a ¦ pytest -q ¦ git commit -m a ¦ npm run build ¦ make test ¦ cargo +1 b")
)
def test_other_programs_keep_an_open_rule(line):
    assert after_always(line).explain("bash", f"{line} more").verdict == "allow"
