"""Which of a repo's instructions reach the model, and what is said of those that don't."""

import random

import pytest

from agent_box.runner.agent.prompt.instructions import MAX_BYTES, imports
from agent_box.runner.workspace import guidance
from tests.runner.agent.prompt.helpers import skill, system_prompt
from tests.support.model_server import bash, call, say


@pytest.mark.parametrize("path", ["AGENTS.md", "claude.md", ".claude/CLAUDE.md", "CLAUDE.local.md"])
def test_an_ignored_file_arrives_and_is_never_overwritten(core, path):
    core.commit({".gitignore": "*.md\n.claude/\n"})
    core.write({path: "Use marmalade.\n", ".claude/settings.local.json": "private", "notes.md": "private"})
    run = core.run(bash(f"cat .claude/settings.local.json notes.md; echo changed > {path}")).expect("completed")
    assert "Use marmalade." in system_prompt(run) and "private" not in run.server.results[0]
    assert core.read(path) == "Use marmalade.\n" and path in run.notices
    core.resume(run.session, say("Again.")).expect("completed")
    core.replay(run.session, strict=True).expect("completed")


def test_an_ignored_skill_arrives_without_its_secrets_and_large_files(core):
    core.commit({".gitignore": ".claude\n"})
    files = {"SKILL.md": skill("Ships."), "run.sh": "ship", ".env": "KEY=1", "big": "x" * (guidance.MAX_FILE_BYTES + 1)}
    core.write({f".claude/skills/ship/{name}": text for name, text in files.items()})
    run = core.run(bash("cd .claude/skills/ship; cat run.sh .env big"))
    assert "Ships." in system_prompt(run) and run.server.results[0].count("No such file") == 2
    assert "ship/.env" in run.notices and "ship/big" in run.notices


def test_instructions_in_an_ignored_folder_and_denied_ones_stay_out(core):
    core.commit({".gitignore": "vendor/\nCLAUDE.md\n"})
    core.write({"vendor/AGENTS.md": "Stranger.", "CLAUDE.md": "Denied."})
    run = core.run(bash("cat vendor/AGENTS.md CLAUDE.md"), deny=["read(CLAUDE.md)"])
    assert run.server.results[0].count("No such file") == 2 and "Denied." not in system_prompt(run)


@pytest.mark.parametrize("mode", ["auto", "read-only"])
def test_guidance_above_the_workspace_arrives_follows_edits_and_replays(core, mode):
    core.commit(
        {"AGENTS.md": "Top. @apps/web/style.md @docs/other.md", "apps/CLAUDE.md": "Middle.", "docs/other.md": "x"}
    )
    core.commit({"apps/web/AGENTS.md": "Own.", "apps/web/style.md": "Style.", "apps/api/AGENTS.md": "Sibling."})
    core.commit({".claude/skills/ship/SKILL.md": skill("Ships."), ".claude/skills/ship/.env": "KEY=1"})
    path = ".git/above/.claude/skills/ship/SKILL.md"
    options = {"repo": core.repo / "apps/web", "mode": mode}
    run = core.run(call("read", path=path), **options).expect("completed")
    prompt = system_prompt(run)
    places = [prompt.index(word) for word in ("Top.", "Style.", "Middle.", "Own.", f"({path}): Ships.")]
    assert places == sorted(places) and "Sibling." not in prompt and "Steps." in run.server.results[0]
    assert "../../AGENTS.md imports what is not in the sandbox" in run.notices and "ship/.env" in run.notices
    assert not run.result.changed_files

    core.write({".claude/skills/ship/SKILL.md": skill("Sails.")})
    again = core.resume(run.session, call("read", path=path), **options)
    assert "Sails." in again.server.results[-1]
    core.cli("export", run.session, "-o", core.folder / "run.bundle").expect(0)
    core.replay(core.folder / "run.bundle", strict=True, **options).expect("completed")


def test_a_read_rule_keeps_out_what_is_above(core):
    core.commit({"AGENTS.md": "Top.", "svc/a": "1"})
    assert "Top." not in system_prompt(core.run(repo=core.repo / "svc", deny=["read(AGENTS.md)"]))


def test_the_policy_of_a_folder_above_keeps_out_its_own_files(core):
    skills = {".claude/skills/ship/SKILL.md": skill("Ships."), ".claude/skills/pay/SKILL.md": skill("Pays.")}
    core.commit({".agent-box/policy.yaml": "deny: ['read(/.claude/skills/pay/**)']", "svc/a": "1", **skills})
    prompt = system_prompt(core.run(repo=core.repo / "svc"))
    assert "Ships." in prompt and "Pays." not in prompt

    core.commit({".agent-box/policy.yaml": "deny: [", "svc/own.yaml": "mode: edit"})
    run = core.run(repo=core.repo / "svc", policy_files=[core.repo / "svc/own.yaml"]).expect("completed")
    assert "Pays." not in system_prompt(run) and "under a broken policy" in run.notices


def test_imports_are_of_files_in_the_sandbox_only(core):
    core.commit({".gitignore": "local.md\n", "docs/a.md": "Alpha. @b.md @../CLAUDE.md", "docs/b.md": "Beta."})
    core.commit(
        {"CLAUDE.md": "See @docs/a.md, @local.md, @.env, @hidden.md, @~/x.md, @../out.md; ask @maria @/maria/ui."}
    )
    core.commit({"hidden.md": "private"})
    core.write({"local.md": "private", ".env": "private", "../out.md": "private"})
    run = core.run(deny=["read(hidden.md)"])
    prompt = system_prompt(run)
    assert prompt.count("Alpha.") == prompt.count("Beta.") == prompt.count("See @docs") == 1 and "private" not in prompt
    assert "@local.md, @.env, @hidden.md, @~/x.md, @../out.md" in run.notices and "maria" not in run.notices


def test_imports_end_at_the_stated_depth_and_size(core):
    core.commit({"AGENTS.md": "@1.md"} | {f"{n}.md": f"Level{n} @{n + 1}.md" for n in range(1, 8)})
    run = core.run()
    assert "Level5" in system_prompt(run) and "Level6" not in system_prompt(run) and "@6.md" in run.notices
    core.commit({"AGENTS.md": "@1.md @2.md", "1.md": "é" * MAX_BYTES})
    prompt = system_prompt(core.run())
    assert "Read 1.md for the rest" in prompt and "Read 2.md for the rest" in prompt and "\ufffd" not in prompt


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("@a.md and (@b/c.md), or @d.md#part.", ["a.md", "b/c.md", "d.md"]),
        ('**@a.md**, _@b.md_ and "@c.md", not me_@example.com', ["a.md", "b.md", "c.md"]),
        (r"- @my\ notes.md", ["my notes.md"]),
        ("me@example.com `@a.md` ``@b.md``", []),
        ("```py\n@fixture\n```\n@a.md\n~~~\n@b.md", ["a.md"]),
    ],
)
def test_what_is_an_import(text, found):
    assert imports(text) == found


def test_every_import_is_text_that_follows_an_at_sign():
    rng = random.Random(0)
    for _ in range(2000):
        text = "".join(rng.choices(["@", "a", ".md", " ", "\n", "`", "```", "(", ")", "#", "/"], k=20))
        assert all(word and f"@{word}" in text for word in imports(text)), text


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_text_that_is_not_utf8_is_named_and_not_garbled(core, encoding):
    core.commit({"AGENTS.md": ("Chicory" + "é" * (encoding == "cp1252")).encode(encoding), "a/CLAUDE.md": b"\xff\xfe"})
    run = core.run(bash("ls a"))
    assert all(f"{path} was not read, since it is not UTF-8" in run.notices for path in ("AGENTS.md", "a/CLAUDE.md"))
    assert "not UTF-8" in system_prompt(run) and not {"\ufffd", "\0"} & set(system_prompt(run))


@pytest.mark.parametrize(
    ("second", "is_named"), [("Ours.", False), ("# Claude\nSee @AGENTS.md\n", False), ("@AGENTS.md\nMore.", True)]
)
def test_a_passed_over_file_is_named_if_it_adds_anything(core, second, is_named):
    core.commit({"AGENTS.md": "Ours.", "CLAUDE.md": second})
    assert ("CLAUDE.md is not read" in core.run().notices) == is_named


def test_a_link_that_leads_outside_is_named(core):
    core.write({"../mine.md": "private"})
    (core.repo / "CLAUDE.md").symlink_to(core.folder / "mine.md")
    run = core.run()
    assert "private" not in system_prompt(run) and "CLAUDE.md was not read, since it links" in run.notices


def test_a_folder_of_skills_that_links_outside_is_named(core):
    core.write({"../mine/ship/SKILL.md": skill("Ships."), ".claude/settings.json": "{}"})
    (core.repo / ".claude/skills").symlink_to(core.folder / "mine")
    run = core.run()
    assert "Ships." not in system_prompt(run) and ".claude/skills was not read, since it links" in run.notices


def test_a_sub_folders_ignored_dot_folder_gives_its_instructions_and_no_more(core):
    core.commit({".gitignore": ".claude/\n", "svc/a": "1"})
    core.write({"svc/.claude/CLAUDE.md": "Use sorrel.", "svc/.claude/settings.json": "private"})
    sent = core.run(bash("cat svc/a svc/.claude/settings.json")).server.requests[-1].text
    assert "Use sorrel." in sent and "private" not in sent
