import json
import random
import re

import pytest
import yaml

from agent_box.runner.config.importing.rules import NotConverted, convert_rule
from agent_box.runner.config.importing.servers import convert_server

POLICY = ".agent-box/policy.yaml"


def settings(**permissions):
    return {".claude/settings.json": json.dumps({"permissions": permissions})}


@pytest.mark.parametrize(
    ("written", "rules"),
    [
        ("Bash(npm run test:*)", ["bash(npm run test *)"]),
        ("Bash(git log *)", ["bash(git log *)"]),
        ("Bash", ["bash"]),
        ("Bash(sudo*)", ["bash(sudo *)"]),
        ("WebFetch(domain:*.example.com)", ["net(*.example.com)"]),
        ("mcp__github__create_issue", ["mcp(github.create_issue)"]),
        ("mcp__github__*", ["mcp(github)"]),
        ("Write(./dist/**)", ["edit(dist/**)"]),
        ("Edit", ["edit(**)"]),
        ("Read(./.env)", ["read(/.env)"]),
        ("Read(**/*.{pem,key})", ["read(**/*.pem)", "read(**/*.key)"]),
        ("Read(~/shop/keys/**)", ["read(keys/**)"]),
        ("Read(//**/.env)", ["read(**/.env)"]),
    ],
)
def test_a_deny_rule_keeps_its_meaning(tmp_path, monkeypatch, written, rules):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert [rule.text for rule in convert_rule(written, "deny", tmp_path / "shop")] == rules


def test_any_text_converts_or_says_why_not(tmp_path):
    chance = random.Random(17)
    tools = ["Bash", "Read", "Edit", "WebFetch", "mcp__a", "Task", ""]
    parts = ["(", ")", ":*", "*", "~/", "//", "..", "{a,b}", "[", "domain:", " ", "a", "\n", "\0", "'"]
    converted = 0
    for _ in range(1500):
        text = chance.choice(tools) + "(" + "".join(chance.choices(parts, k=chance.randrange(4))) + ")"
        try:
            converted += len(convert_rule(text, chance.choice(["allow", "deny"]), tmp_path))
        except NotConverted as why:
            assert str(why)
    assert converted


def test_what_only_tightens_is_trusted_and_binds(core):
    core.commit(settings(deny=["Read(./secrets/**)", "Read(~/.ssh/**)"], ask=["Bash(rm:*)"]))
    made = core.cli("init").expect(0)
    assert "Wrote and trusted" in made.stdout and "~/.ssh" in made.stderr
    assert "do not bind" not in core.run().notices
    assert core.cli("policy", "explain", "bash(rm a)").stdout.startswith("ask")


def test_what_widens_is_listed_and_left_untrusted(core):
    servers = {
        "notes": {"command": "python3", "args": ["notes.py", "${DIR:-docs}"], "env": {"TOKEN": "${TOKEN}"}},
        "far": {"type": "http", "url": "https://example.com/mcp", "headers": {"X-Key": "${FAR}"}},
    }
    core.commit(
        settings(allow=['Bash(echo "a: #b")'], defaultMode="acceptEdits")
        | {".mcp.json": json.dumps({"mcpServers": servers})}
    )
    made = core.cli("init").expect(0)
    assert all(part in made.stdout for part in ("mode edit", "allow bash(echo", "python3 notes.py", "not trusted"))
    assert "https://example.com/mcp, which receives FAR" in made.stdout and "TOKEN only by" in made.stderr
    assert "is not trusted" in core.cli("policy", "check").expect(0).stderr


def test_each_server_is_converted_or_has_its_reason(core):
    url = "https://example.com/mcp"
    servers = {
        "My Notes.v2": {"command": "cmd", "args": ["/c", "npx", "-y", "notes", 3], "disabledTools": ["wipe"]},
        "here": {"command": "node", "args": [f"{core.repo}/a.js"], "env": {"A": True, "B": None}, "timeout": 5},
        "mine": {"command": "/Users/me/bin/server", "description": "Mine"},
        "based": {"type": "streamable-http", "url": "${BASE:-https://example.com}/mcp?key=${env:KEY}"},
        "asked": {"serverUrl": url, "headers": {"Authorization": "Basic ${input:my-login}"}, "oauth": {"a": 1}},
        "leaky": {"url": url, "headers": {"Authorization": "Bearer written-out-token"}},
        "local": {"type": "sse", "url": "http://localhost:7000/sse"},
        "off": {"command": "a", "disabled": True},
        "hidden": {"url": "${WHERE}"},
        "query": {"url": f"{url}?apiKey=written-out-token"},
        "socket": {"type": "ws", "url": "wss://example.com"},
        "odd": 3,
    }
    core.commit({".mcp.json": json.dumps({"mcpServers": servers})})
    made = core.cli("init").expect(0)
    policy = yaml.safe_load(core.read(POLICY))
    assert policy["mcp"] == {
        "My_Notes_v2": {"command": "npx", "args": ["-y", "notes", "3"]},
        "here": {"command": "node", "args": ["/workspace/a.js"], "env": {"A": "true"}},
        "mine": {"command": "/Users/me/bin/server"},
        "based": {"type": "streamable-http", "url": url + "?key=${env:KEY}"},
        "asked": {"url": url, "headers": {"Authorization": "Basic ${MY_LOGIN}"}},
        "leaky": {"url": url, "headers": {"Authorization": "Bearer ${LEAKY_TOKEN}"}},
        "local": {"type": "sse", "url": "http://localhost:7000/sse"},
    }
    assert "mcp(My_Notes_v2.wipe)" in policy["deny"] and "written-out" not in made.stdout + made.stderr
    for words in ("`timeout` is left", "no /Users/me", "can't sign in", "in LEAKY_TOKEN", "net(localhost:7000)"):
        assert words in made.stderr
    for name in servers.keys() - policy["mcp"].keys() - {"My Notes.v2"}:
        assert f"Not converted: .mcp.json: the server {name}: " in made.stderr
    assert f'"url": "{url}?key=${{KEY}}", "receives": ["KEY"]' in core.cli("trust").expect(0).stdout


def test_any_entry_converts_or_says_why_not(tmp_path):
    chance = random.Random(19)
    keys = ["command", "args", "env", "cwd", "url", "headers", "type", "tools", "disabledtools", "enabled"]
    texts = ["a", " ", "'", "\0", "${", "${input:}", "http://[", "https://example.com/${A}", "sse", "cmd", "\ud800"]
    values = [*texts, *([text] for text in texts), *({text: text} for text in texts), 1, True, [[]], [None], {"a": []}]
    converted = 0
    for _ in range(3000):
        entry = {key: chance.choice(values) for key in chance.sample(keys, chance.randrange(4))}
        try:
            converted += bool(convert_server("s", entry, tmp_path).server)
        except NotConverted as why:
            assert str(why)
    assert converted


def test_a_run_names_the_deny_rules_that_the_policy_lacks_once(core):
    core.commit(settings(deny=["Read(./secrets/**)", "Bash(curl:*)", "Read(~/.aws/**)", "WebSearch"]))

    async def talk(session):
        await session.turn("One.")
        await session.switch(mode="edit")
        await session.turn("Two.")

    notices = core.converse(talk, deny=["bash(curl *)"]).notices
    assert notices.count("read(secrets/**)") == 1 and "curl" not in notices and "aws" not in notices


@pytest.mark.parametrize("text", ["{", "[]", '{"permissions": 3}', '\ufeff{"permissions": {"deny": null}}\r\n'])
def test_a_file_that_cannot_be_used_stops_nothing(core, text):
    core.commit({".claude/settings.json": text, ".mcp.json": text})
    core.run().expect("completed")
    assert ("Not converted: .claude" in core.cli("init").expect(0).stderr) == ("null" not in text)


def test_those_of_a_folder_above_the_workspace_are_named_too(core):
    core.commit(settings(deny=["Read(./app/secrets/**)", "Read(./other/**)"]) | {"app/a": "a"})
    notices = core.run(repo=core.repo / "app").notices
    assert "secrets/**" in notices and "other" not in notices


@pytest.mark.parametrize(
    ("permissions", "call", "verdict"),
    [
        ({"ask": ["Bash(git push:*)"]}, "git push origin main", "ask"),
        ({"ask": ["Bash(git:*)"]}, "git push", "ask"),
        ({"ask": ["Bash"]}, "git push", "ask"),
        ({"allow": ["Bash(git push origin docs)"]}, "git push origin docs", "allow"),
        ({"allow": ["Bash(git push:*)"], "deny": ["Bash(git push --force:*)"]}, "git push", "allow"),
        ({"allow": ["Bash(git:*)"], "deny": ["Bash(git push:*)"]}, "git push", "deny"),
        ({"allow": ["Bash(git log:*)", "Bash(git push-all)", "Edit"]}, "git push", "deny"),
    ],
)
def test_the_starter_denies_a_push_unless_the_settings_say_otherwise(core, permissions, call, verdict):
    core.commit(settings(**permissions))
    made = core.cli("init").expect(0)
    assert ("rule against git push is left out" in made.stdout) == (verdict != "deny")
    assert core.cli("policy", "explain", f"bash({call})").stdout.startswith(verdict)
    core.cli("policy", "check").expect(0)


def test_keys_and_names_are_given_as_they_were_written(core):
    written = {"permissions": {"additionalDirectories": ["../a"]}, "statusLine": {"type": "command"}}
    servers = {"MyNotes": {"command": "notes", "autoApprove": ["find"]}}
    core.commit({".claude/settings.json": json.dumps(written), ".mcp.json": json.dumps(servers)})
    said = core.cli("init").expect(0).stderr
    assert "permissions.additionalDirectories, statusLine." in said and "MyNotes: `autoApprove` is left out" in said


def test_what_the_other_agents_keep_and_nothing_reads_is_named(core):
    unused = [".claude/agents/a.md", ".claude/output-styles/a.md", ".codex/config.toml", ".codex/rules/a.rules"]
    unused += [".claude/new-kind/a", ".worktreeinclude", "AGENTS.override.md"]
    used = [".claude/CLAUDE.md", ".claude/skills/a/SKILL.md", ".claude/commands/a.md", ".claude/.gitignore"]
    core.commit(dict.fromkeys([*unused, *used], "text"))
    (core.repo / ".claude/hooks").mkdir()
    said = core.cli("init").expect(0).stderr
    named = re.findall(r"Not converted: (.*?): ", said)
    assert sorted(named) == sorted("/".join(path.split("/")[:2]) for path in unused)
    assert ".agents/skills/NAME/SKILL.md" in said and "add to AGENTS.md: @AGENTS.override.md" in said


@pytest.mark.parametrize("main", ["AGENTS.md", "CLAUDE.md"])
def test_rules_reach_the_model_once_the_advice_is_followed(core, main):
    rules = {f".claude/rules/{name}.md": f"Rule on {name}." for name in ("known", "style", "web/our api")}
    core.commit(rules | {main: "See @.claude/rules/known.md\n"})
    file, words = re.search(r"add to (\S+): (.*)", core.cli("init").expect(0).stderr).groups()
    assert file == main and "known" not in words
    core.commit({main: core.read(main) + words})
    system = core.run().server.requests[0].text
    assert all(text in system for text in rules.values())
