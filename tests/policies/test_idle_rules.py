"""A rule binds, or a warning says why not."""

import random
from contextlib import suppress
from pathlib import PurePosixPath

import pytest

from agent_box.policies.errors import PolicyError
from agent_box.policies.lint.warnings import cautions, idle_rules
from agent_box.policies.policy import Policy
from agent_box.policies.rules import parse_call, parse_rule
from tests.policies.test_policy import policy

REPO = PurePosixPath("/home/me/shop")
THERE = ("app", "app/[ab].py", "home", "a, b.txt", "Shot 1\u202fPM.png", "site", "site/docs", "src")
LINKS = {"/home/me/shop/docs": REPO / "site/docs", "/link/work": REPO}


def real_path(path):
    return LINKS.get(str(path)) or (path if path in (REPO / each for each in THERE) else None)


def warnings(folder=REPO, **lists):
    return idle_rules(policy(**lists), folder, real_path)


@pytest.mark.parametrize(
    ("rule", "call"),
    [
        ("edit(app/[id]/**)", "edit(app/[id]/page.tsx)"),
        ("edit(app/[id]/**)", "edit(app/d/page.tsx)"),
        ("read(app/[[...slug]]/[id].[jt]s)", "read(app/[[...slug]]/[id].ts)"),
        ("read([a]/[b]/[c]/[d]/[e]/[f]/[g])", "read([a]/[b]/[c]/[d]/[e]/[f]/[g])"),
        ("read(my\u00a0notes/**)", "read(my notes/a)"),
        ("read(my\u00a0notes/**)", "read(my\u00a0notes/a)"),
        ("read(\u200b.env)", "read(.env)"),
        ("edit(db\u2011old\uff0f\uff0a\uff0a)", "edit(db-old/a)"),
        ("bash(git\u00a0push *)", "bash(git push origin)"),
        ("bash(git\u202fpush\u00a0*)", "bash(git push origin)"),
        ("bash(git\u200b push \uff0a)", "bash(git push origin)"),
        ("bash(rm \u2013rf *)", "bash(rm -rf a)"),
        ("bash(git push \u2014force *)", "bash(git push --force)"),
        ("bash(git commit -m \u201cwip\u201d *)", "bash(git commit -m wip)"),
    ],
)
def test_deny_and_ask_rules_bind_as_they_were_meant(rule, call):
    for verdict in ("deny", "ask"):
        assert policy("auto", **{verdict: [rule]}).explain(*parse_call(call, "")).verdict == verdict
        assert warnings(**{verdict: [rule]}) == []


@pytest.mark.parametrize(
    ("rule", "call", "fix"),
    [
        ("edit(app/[id]/**)", "edit(app/[id]/a)", r"write edit(app/\[id]/**)"),
        ("edit(app/[ab].py)", "edit(app/[ab].py)", r"write edit(app/\[ab].py)"),
        ("bash(npm\u00a0test *)", "bash(npm test)", "write bash(npm test *)"),
        ("edit(/home/me/shop/src/**)", "edit(src/a)", "write edit(/src/**)"),
        ("bash(bash -c *)", "bash(bash -c make)", "put it in a script"),
        ("net(app.localhost:3000)", "net(host.docker.internal:3000)", "net(host.docker.internal:3000)"),
        ("net(localhost:5432)", "net(host.docker.internal:5432)", "net(host.docker.internal:5432)"),
        ("net([::1])", "net(host.docker.internal)", "net(host.docker.internal:PORT)"),
    ],
)
def test_an_idle_allow_rule_only_warns(rule, call, fix):
    assert policy(allow=[rule]).explain(*parse_call(call, "")).verdict == "ask"
    (warning,) = warnings(allow=[rule])
    assert fix in warning


@pytest.mark.parametrize(
    ("rule", "fix"),
    [
        ("read(/home/me/shop/private/**)", "write read(/private/**)"),
        ("Edit(//home/me/shop/.env)", "write edit(/.env)"),
        ("edit(/home/me/shop)", "write edit(/**)"),
        ("edit(/link/work/db/)", "write edit(/db/)"),
        ("read(shop/db/**)", "write read(/db/**)"),
        ("read(/Users/you/code/shop/db/**)", "write read(/db/**)"),
        ("read(C:/code/shop/db/**)", "write read(/db/**)"),
        ("read(//etc/passwd)", "has no `etc`"),
        ("edit(docs/api/**)", "write edit(/site/docs/api/**)"),
        ("read($PWD/db/**)", "no variable"),
        ('read(".env")', "quotes"),
        ("read(.env, *.pem)", "a rule for each"),
        ("read(*.pem *.key)", "a rule for each"),
        ("read(a) - read(b)", "two rules"),
        ("read(^secrets/.*$)", "regular expression"),
        ("read(secrets:*)", "`/**`"),
        ("edit(src/**.py)", "between slashes"),
        ("read(.git/**)", "git's own folder"),
        ("read(s\u0435crets/**)", "U+0435 (cyrillic small letter ie)"),
        ("bash(\u0441\u0440 *)", "U+0441"),
        ("net(ex\u0430mple.com)", "U+0430"),
        ("net(127.0.0.1:80)", "host.docker.internal:80"),
        ('bash("git push" *)', "program's name"),
        ("bash($ git push *)", "program's name"),
        ("bash(curl, wget *)", "a rule for each"),
        ("bash(git push ...)", "end the rule with *"),
        ("bash(Git push *)", "write `git`"),
        ("bash(curl)", "write bash(curl *)"),
        ("bash(rm /home/me/shop/a)", "/workspace"),
        ("Edit", "leaves `write` open"),
        ("write", "leaves `edit` open"),
        ("Read", "leaves `grep` open"),
        ("mcp(notes)", "no layer defines"),
    ],
)
def test_a_rule_that_cannot_bind_warns_with_the_fix(rule, fix):
    for verdict in ("deny", "ask") if ".git" not in rule else ("deny",):
        (warning,) = warnings(mode="auto", **{verdict: [rule]})
        assert warning.startswith(f"test: {verdict} ") and fix in warning


def test_ordinary_rules_get_no_warning():
    paths = "*.[ch] tmp/** var/cache/** private/** home/page/** app/routes/$id.tsx app/(shop)/** **/.env .env* a/.*"
    names = [*paths.split(), "a, b.txt", "Shot 1\u202fPM.png", "Shot *.png", "caf\u00e9/**", "\u0434\u043e\u043a/*.md"]
    rules = [f"edit({name})" for name in names]
    rules += ["bash(git push *)", "bash(go test ./...)", "bash(Rscript *)", "bash(env)", "bash('./my tool' *)"]
    rules += ["net(*.example.com)", "net(b\u00fccher.de)", "net(host.docker.internal:80)", "glob", "edit", "write"]
    assert warnings(deny=rules) == warnings(allow=rules) == []
    assert warnings(mode="read-only", deny=["edit"]) == warnings(deny=["edit", "edit(**)"]) == []
    assert idle_rules(policy(deny=["edit(app/**)"]), PurePosixPath("/app"), lambda path: path) == []


@pytest.mark.parametrize(
    ("allow", "deny", "beaten"),
    [
        ("bash(git push origin *)", "bash(git push *)", True),
        ("bash(git *)", "bash(git push *)", False),
        ("bash(git push *)", "bash(git push)", False),
        ("bash(make)", "bash", True),
        ("bash(*)", "bash(rm *)", False),
        ("edit(docs/api/**)", "edit(docs/)", True),
        ("edit(docs/*.md)", "edit(*.md)", True),
        ("edit(docs/**)", "edit(docs/*.md)", False),
        ("edit(*.md)", "edit(/*.md)", False),
        ("edit(docs/**/a)", "edit(docs/a)", False),
        ("edit(secrets/a)", "read(secrets/**)", True),
        ("edit(.agent-box/**)", "glob", True),
        ("read(.env.example)", "read(.env*)", True),
        ("net(*.a.example.com)", "net(*.example.com)", True),
        ("net(example.com)", "net(*)", True),
        ("net(example.com:*)", "net(*)", False),
        ("net(example.com)", "net(example.com:80)", False),
        ("mcp(notes.add)", "mcp(notes)", True),
        ("mcp(notes)", "mcp(notes.add)", False),
        ("glob", "glob", True),
    ],
)
def test_an_allow_rule_that_is_always_beaten_is_named(allow, deny, beaten):
    assert any("never applies" in each for each in warnings(allow=[allow], deny=[deny])) == beaten


def test_a_wide_allow_rule_is_said_to_open_files_that_run_on_the_host():
    (caution,) = cautions(policy(allow=["edit(**)"]))
    assert ".envrc" in caution
    assert not list(cautions(policy(allow=["edit(src/**)", "edit(.envrc)", "edit(.github/**)"])))


def test_a_wide_rule_that_an_earlier_always_saved_is_pointed_out():
    saved = policy(allow=["bash(xargs *)", "bash(python3 *)", "bash(touch *)", "bash(git add *)", "bash(rm a)"])
    assert [each.split()[2] for each in cautions(saved, saved.rules)] == ["bash(xargs", "bash(python3"]


def test_any_rule_that_loads_is_judged_without_a_crash():
    chance = random.Random(2)
    pieces = [*"ab/*?[]\\ '\"$.:#!-,()\u00a0\u200b\u2019\uff0a\uff3b\u0430\udc80", "**", " *", "home/", "shop/", "xn--"]
    rules = []
    for _ in range(6000):
        inside = "".join(chance.choices(pieces, k=chance.randint(1, 5)))
        text = f"{chance.choice(['bash', 'edit', 'read', 'net'])}({inside})"
        with suppress(PolicyError):
            rules.append(parse_rule(text, chance.choice(["allow", "ask", "deny"]), "test"))
    assert len(rules) > 1500
    for at in range(0, len(rules), 3):
        some = Policy(rules=tuple(rules[at : at + 3]))
        idle_rules(some, REPO, real_path)
        list(cautions(some, some.rules))


def test_a_refusal_names_a_character_that_cannot_be_seen():
    with pytest.raises(PolicyError, match=r"U\+200B \(zero width space\)"):
        policy(deny=["bash(git push \u200b*)"])


@pytest.mark.parametrize("path", [".codex/config.toml", "a/.gemini/settings.json", "opencode.json", ".opencode/a/b.ts"])
def test_other_agents_settings_need_approval(path):
    assert policy("auto").decide_change(path).verdict == "ask"
