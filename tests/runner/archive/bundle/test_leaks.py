"""Secrets and hidden paths that stop an export."""

from tests.e2e.helpers import sentence
from tests.support.model_server import bash, say
from tests.support.project import KEY


def export(core):
    (core.folder / "out").mkdir(exist_ok=True)
    return core.cli("export", "last", "-o", core.folder / "out" / "run.bundle")


def can_export(core):
    export(core).expect(0)
    (core.folder / "out" / "run.bundle").unlink()


def refusal(core):
    """Why the last session can't be exported. Nothing may be left behind."""
    said = sentence(export(core).expect(2))
    assert not list((core.folder / "out").iterdir())
    return said


def test_a_key_in_a_file_the_history_or_the_log_stops_the_export(core):
    core.run(say(f"The key is {KEY}.")).expect("completed")
    assert "The log, in event" in refusal(core)
    core.write({"notes.txt": f"key: {KEY}\n"})
    core.run().expect("completed")
    said = refusal(core)
    assert "notes.txt" in said and "LLM_API_KEY" in said and KEY not in said
    core.commit({})
    blob = core.git("rev-parse", "HEAD:notes.txt").strip()
    core.commit({"notes.txt": "gone\n"})
    core.run().expect("completed")
    assert f"The git history, in the object {blob}" in refusal(core)


def test_a_passed_value_that_a_command_saved_stops_the_export(core):
    core.env["TEST_DB_URL"] = "postgres://me:hunter2@example.com/db"
    policy = core.policy_file(sandbox={"pass_env": ["TEST_DB_URL"]})
    session = core.run(bash("echo $TEST_DB_URL"), policy_files=[policy]).expect("completed").session
    can_export(core)
    core.resume(session, bash("echo $TEST_DB_URL > url")).expect("completed")
    assert "step 3, in url, holds the value of TEST_DB_URL" in refusal(core)


def test_a_path_that_the_latest_policy_hides_stops_the_export(core):
    deny = ["read(private/**)"]
    core.write({"private/plan": "hush-hush\n"})
    core.resume(core.run().expect("completed").session, deny=deny).expect("completed")
    assert "step 0 holds private/plan" in refusal(core)
    core.commit({})
    core.run(deny=deny).expect("completed")
    can_export(core)
    core.git("rm", "-r", "private")
    core.commit({})
    core.resume(core.run().expect("completed").session, deny=deny).expect("completed")
    assert "The git history holds private/plan" in refusal(core)
