"""Whose work set-up sees, and what becomes of its own."""

from agent_box.sandbox.container import SET_UP, Container
from tests.support.model_server import bash, call

LINES = "".join(f"line {n}\n" for n in range(1, 21))


def test_set_up_runs_once_and_is_then_restored(core):
    runs = [core.run(bash("cat ~/stamp"), setup=["date +%N > ~/stamp"]).expect("completed") for _ in range(2)]
    assert [event.cached for run in runs for event in run.of("set_up_finished")] == [False, True]
    assert runs[0].server.results == runs[1].server.results


def test_only_the_agents_part_of_a_file_comes_back(core):
    core.commit({"lock": LINES})
    setup = ["echo set-up > /tmp/new; tail -n 19 lock >> /tmp/new; cp /tmp/new lock; echo one > made"]
    edit = call("edit", path="lock", old_string="line 20", new_string="agent")
    first = core.run(edit, bash("cat lock"), setup=setup).expect("completed")
    assert first.server.results[1].startswith("set-up\nline 2\n")
    assert core.read("lock") == LINES.replace("line 20", "agent") and first.result.changed_files == ("lock",)
    assert "set-up" not in core.diff(first.session)
    core.write({"made": "one\n"})
    core.resume(first.session).expect("completed")
    assert core.has("made")


def test_set_up_after_a_lost_volume_does_not_see_the_agents_changes(core):
    core.commit({"script": "users\n"})
    first = core.run(bash("echo agents > script"), setup=["cp script ~/seen"], changes="keep").expect("completed")
    core.engine.lose_volumes()
    again = core.resume(first.session, bash("cat ~/seen script"), rebuild=True).expect("completed")
    assert again.server.results[-1] == "users\nagents"


def test_set_up_that_is_added_on_resume_keeps_its_products(core):
    first = core.run(bash("echo agents > both"), changes="keep").expect("completed")
    setup = ["echo new > made; echo new > both"]
    again = core.resume(first.session, bash("cat made both"), setup=setup).expect("completed")
    assert again.server.results[-1] == "new\nagents" and again.result.changed_files == ("both",)
    assert "was rebuilt" in again.server.requests[0].text
    core.replay(first.session, strict=True).expect("completed")


def test_a_workspace_counts_as_set_up_only_once_the_profile_is_logged(core, monkeypatch):
    order = []
    write = Container.write

    async def noting(self, path, *arguments, **options):
        order.append(path)
        return await write(self, path, *arguments, **options)

    monkeypatch.setattr(Container, "write", noting)
    core.run(setup=["true"], hooks={"subscribers": [lambda event: order.append(event.type)]})
    assert order.index("set_up_finished") < order.index(SET_UP)
