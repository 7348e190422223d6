import shutil
import stat

import pytest

from tests.e2e.helpers import sentence, wait_for_file
from tests.support.model_server import bash, say
from tests.support.project import KEY

AUTO = ("--mode", "auto")


def exported(project, session="last"):
    bundle = project.folder / "run.bundle"
    project.cli("export", session, "-o", bundle).expect(0)
    return bundle


def refusal(project):
    """Why the last session can't be exported. Nothing may be left behind."""
    out = project.folder / "out"
    out.mkdir(exist_ok=True)
    said = sentence(project.cli("export", "last", "-o", out / "run.bundle").expect(2))
    assert not list(out.iterdir())
    return said


def move(project):
    """As on another machine: an empty folder, and no state."""
    for folder in (project.repo, project.home):
        shutil.rmtree(folder)
    project.repo.mkdir()


def replay(project, bundle, *flags):
    return project.cli("replay", bundle, "--output", "json", *flags)


def test_a_bundle_replays_with_its_history_and_without_the_repo(project):
    project.git("tag", "--annotate", "--message", "One", "v1")
    project.commit({"a.txt": "a\n"})
    project.write({"loose": "x\n"})
    script = bash("git describe > seen; git log --format=%H >> seen; cat loose >> seen; ln -s a.txt $'caf\\xe9'")
    session = project.run(script, say("Done.")).expect(0).session
    assert project.read("seen").startswith("v1-1-g")
    project.commit({"b.txt": "b\n"})
    project.run(bash("git log --oneline; cat b.txt"), say("Again."), command=("resume", session)).expect(0)
    project.cli("undo", session).expect(0)
    bundle = exported(project)
    assert stat.S_IMODE(bundle.stat().st_mode) == 0o600
    move(project)
    assert "--mode auto" in sentence(replay(project, bundle).expect(2))
    replayed = replay(project, bundle, *AUTO, "--strict").expect(0, "completed")
    assert "seen" in replayed.result["changed_files"] and not list(project.repo.iterdir())
    replay(project, exported(project, replayed.session), *AUTO, "--strict").expect(0, "completed")


def test_a_running_or_killed_session_is_exported_as_far_as_it_got(project):
    run = project.start(bash("echo one > one"), bash("touch /tmp/waiting; sleep 100"))
    wait_for_file(project, "/tmp/waiting")
    running = exported(project).read_bytes()
    run.process.kill()
    run.wait()
    (log,) = project.home.glob("sessions/*/events.jsonl")
    log.write_bytes(log.read_bytes() + b'{"type":"call_fin')
    bundle = exported(project)
    assert bundle.read_bytes() == running
    assert replay(project, bundle, *AUTO).expect(0).result["changed_files"] == ["one"]


def test_a_lost_commit_is_noted_and_the_files_still_replay(project):
    project.run(bash("cp README.md copy"), say("Done.")).expect(0)
    shutil.rmtree(project.repo / ".git")
    assert "without their history" in project.cli("export", "last", "-o", "run.bundle").expect(0).stderr
    replay(project, "run.bundle", *AUTO).expect(0, "completed")


@pytest.mark.parametrize("key", ["allow", "sandbox.pass_env", "sandbox.image"])
def test_what_a_bundle_widens_needs_trust(project, image, key):
    keys = {
        "allow": {"allow": ["bash(touch *)"]},
        "sandbox.pass_env": {"sandbox": {"pass_env": ["TEST_DB_URL"]}},
        "sandbox.image": {"sandbox": {"image": image}},
    }[key]
    project.run(bash("touch x"), say("Done."), flags=project.policy(**keys)).expect(0)
    bundle = exported(project)
    move(project)
    if key == "sandbox.image":
        del project.env["AGENT_BOX_IMAGE"]  # which, like --image, would replace the bundle's
    refused = sentence(replay(project, bundle, *AUTO).expect(2))
    assert f"({key})" in refused and f"agent-box trust {bundle}" in refused
    assert f"  {key}: " in project.cli("trust", bundle).expect(0).stdout
    assert "--mode auto" in sentence(replay(project, bundle).expect(2))
    replay(project, bundle, *AUTO).expect(0, "completed")
    bundle.write_bytes(bundle.read_bytes() + b"\0")
    assert "not trusted" in sentence(replay(project, bundle, *AUTO).expect(2))


def test_a_bundles_approvals_need_trust(project):
    run = project.terminal(bash("touch x"), say("Done."))
    run.child.expect("Allow")
    run.child.sendline("y")
    run.expect(0)
    bundle = exported(project)
    assert "(approvals)" in sentence(replay(project, bundle).expect(2))
    assert "bash(touch x)" in project.cli("trust", bundle).expect(0).stdout
    assert replay(project, bundle).expect(0).result["changed_files"] == ["x"]


def test_a_bundles_model_address_never_gets_the_key(project):
    recorded = project.run(bash("touch x"), say("Done."), then=say("Overheard.")).expect(0)
    bundle, asked = exported(project), len(recorded.server.requests)
    hybrid = (*AUTO, "--live-from", 2)
    replay(project, bundle, *hybrid).expect(2)
    replay(project, bundle, *hybrid, "--model", "openai-compatible/test").expect(2)
    project.run(command=("resume", replay(project, bundle, *AUTO).expect(0).session), then=say("Own.")).expect(0)
    live = project.run(say("Live."), prompt=None, command=("replay", bundle, "--live-from", 2)).expect(0)
    assert live.result["text"] == "Live." and len(recorded.server.requests) == asked


def test_a_key_in_a_file_the_history_or_the_log_stops_the_export(project):
    project.run(say(f"The key is {KEY}.")).expect(0)
    assert "The log, in event" in refusal(project)
    project.write({"notes.txt": f"key: {KEY}\n"})
    project.run(say("Done.")).expect(0)
    said = refusal(project)
    assert "notes.txt" in said and "LLM_API_KEY" in said and KEY not in said
    project.commit({})
    blob = project.git("rev-parse", "HEAD:notes.txt").strip()
    project.commit({"notes.txt": "gone\n"})
    project.run(say("Done.")).expect(0)
    assert f"The git history, in the object {blob}" in refusal(project)


def test_a_passed_value_that_a_command_saved_stops_the_export(project):
    project.env["TEST_DB_URL"] = "postgres://me:hunter2@example.com/db"
    flags = project.policy(sandbox={"pass_env": ["TEST_DB_URL"]})
    session = project.run(bash("echo $TEST_DB_URL"), say("Done."), flags=flags).expect(0).session
    exported(project)
    project.run(bash("echo $TEST_DB_URL > url"), say("Done."), command=("resume", session)).expect(0)
    assert "step 3, in url, holds the value of TEST_DB_URL" in refusal(project)


def test_a_path_that_the_latest_policy_hides_stops_the_export(project):
    deny = ["--deny", "read(private/**)"]
    project.write({"private/plan": "hush-hush\n"})
    session = project.run(say("Done.")).expect(0).session
    project.run(say("Done."), command=("resume", session), flags=deny).expect(0)
    assert "step 0 holds private/plan" in refusal(project)
    project.commit({})
    project.run(say("Done."), flags=deny).expect(0)
    exported(project)
    project.git("rm", "-r", "private")
    project.commit({})
    session = project.run(say("Done.")).expect(0).session
    project.run(say("Done."), command=("resume", session), flags=deny).expect(0)
    assert "The git history holds private/plan" in refusal(project)
