"""What a session's checkpoints cost the host, and the cap on that."""

import pytest

from agent_box.runner.archive.collect import folder_size
from agent_box.runner.util.errors import UsageError
from agent_box.runner.workspace import limits
from tests.support.model_server import bash, say

CAP = limits.STORED_VARIABLE


def numbers(first, last):
    return "".join(f"{number}\n" for number in range(first, last + 1))


@pytest.fixture
def capped(core, monkeypatch):
    """A cap of 1 MiB, of which a first turn has used 0.9."""
    monkeypatch.setattr(limits, "SPARE_BYTES", 1000)
    core.env[CAP] = "1"
    return core.run(bash("seq 150000 > first")).expect("completed").session


def test_a_growing_file_survives_undo_export_replay_and_the_removal_of_its_session(core):
    steps = [bash(f"seq {n}00000 {n}09999 >> log{n}; cp log{n} log{n + 1}; rm log{n}") for n in range(10, 30)]
    session = core.run(*steps).expect("completed").session
    whole = core.read("log30")
    assert folder_size(core.home / "stores") < 2 * len(whole)
    core.cli("export", session, "-o", core.folder / "run.bundle").expect(0)
    replayed = core.replay(core.folder / "run.bundle", mode="auto").expect("completed").session
    core.undo(session, to=10)
    assert core.read("log20") == whole[: len(whole) // 2]
    later = core.run(bash("echo end >> log20")).expect("completed").session
    core.cli("rm", session, replayed)
    assert folder_size(core.home / "stores") < 0.7 * len(whole)
    core.undo(later)
    assert core.read("log20") == whole[: len(whole) // 2]


def test_past_the_cap_large_changes_stay_and_small_ones_arrive(core, capped):
    run = core.resume(capped, bash("seq 500000 600000 > second; echo 1 >> first; echo 2 > small; cp first copy"))
    assert "second" in run.notices and f"{CAP}=4096" in run.notices and "second" in run.server.results[-1]
    assert run.expect("completed").result.changed_files == ("copy", "first", "small")


def test_a_new_session_has_a_count_of_its_own(core, capped):
    core.run(bash("seq 500000 600000 > second"))
    assert core.has("second")


@pytest.mark.parametrize("path", ["first", "second"])
def test_a_held_file_is_named_on_each_resume_and_arrives_with_a_higher_cap(core, capped, path):
    core.resume(capped, bash(f"seq 500000 600000 > {path}"))
    assert path in core.resume(capped, say("Nothing.")).notices
    core.env[CAP] = "2"
    core.resume(capped, say("Only looking."), mode="read-only")
    run = core.resume(capped, say("Nothing.")).expect("completed")
    assert core.read(path) == numbers(500000, 600000) and path not in run.notices


def test_a_held_file_outlasts_a_new_rule_on_other_paths(core, capped):
    core.resume(capped, bash("seq 500000 600000 > second"))
    core.env[CAP] = "2"
    core.resume(capped, say("Nothing."), deny=["edit(other)"])
    assert core.read("second") == numbers(500000, 600000)


def test_a_held_file_still_passes_the_path_rules(core, capped):
    core.resume(capped, bash("seq 500000 600000 > second"))
    core.env[CAP] = "2"
    run = core.resume(capped, say("Nothing."), deny=["edit(second)"])
    assert not core.has("second") and run.result.denials


@pytest.mark.parametrize("cap", ["1", "2"])
@pytest.mark.parametrize("path", ["second", "second/inner"])
def test_the_users_own_file_replaces_a_held_one_with_a_notice(core, capped, cap, path):
    core.resume(capped, bash("seq 500000 600000 > second"))
    core.write({path: "mine\n"})
    core.env[CAP] = cap
    run = core.resume(capped, bash(f"cat {path}")).expect("completed")
    assert "replaced by your edit: second" in run.notices and run.server.results[-1].strip() == "mine"
    core.env[CAP] = "9"
    assert not core.resume(capped, say("Nothing.")).result.changed_files and core.read(path) == "mine\n"


def test_an_undo_replaces_a_held_version_with_a_notice(core, capped):
    core.resume(capped, bash("seq 500000 600000 > first"))
    core.undo(capped, to=0)
    assert core.log(capped)[-1]["text"].endswith("replaced by the undo: first")
    assert "No such file" in core.resume(capped, bash("cat first")).server.results[-1]


def test_a_bad_cap_is_refused_before_a_session_is_made(core):
    core.env[CAP] = "4g"
    with pytest.raises(UsageError, match=f"{CAP} is '4g'; set it to a whole number"):
        core.run()
    assert not list(core.home.glob("sessions/*"))
