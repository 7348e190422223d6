"""Sessions whose address comes from a vendor's variable, or whose key comes from a command."""

import json
import threading

import pytest

from agent_box import ModelSettings
from agent_box.runner.model import key_command
from tests.support.model_server import bash, error, say
from tests.support.subagents import delegate, once, team

REFUSED = error(401, "The token has expired")


@pytest.fixture
def work(core, monkeypatch):
    """Configures the provider `work`, whose command prints a new key each time. Returns what names it on a server."""
    monkeypatch.setattr(key_command, "_keys", {})
    runs = core.folder / "runs"
    command = f"echo >> {runs}; echo fetched-secret-number-$(($(wc -l < {runs})))"
    config = core.folder / "config/agent-box/config.yaml"
    config.parent.mkdir(parents=True)
    config.write_text(json.dumps({"providers": {"work": {"key_command": command}}}))
    return lambda server: ModelSettings("work/m", server.url)


def test_a_key_is_renewed_after_a_refusal_and_stays_out_of_the_log(core, work):
    server = core.serve(REFUSED, bash("echo fetched-secret-number-2"), say("Done."))
    run = core.run(model=work(server)).expect("completed")
    assert [seen.headers["authorization"][-8:] for seen in server.requests] == ["number-1", "number-2", "number-2"]
    assert "fetched-secret" not in json.dumps(
        [each for each in core.log(run.session) if each["type"] != "model_replied"]
    )


def test_subagents_that_are_refused_together_share_one_new_key(core, work):
    refused = once(threading.Barrier(2), REFUSED)
    server = core.serve(then=team([delegate("left", "right")], left=[refused], right=[refused]))
    core.run(model=work(server)).expect("completed")
    assert [seen.headers["authorization"][-1] for seen in server.requests] == list("111222")
    assert server.requests[-1].results == ["Done.", "Done."]


def test_a_new_key_that_is_refused_too_ends_the_run(core, work):
    server = core.serve(then=REFUSED)
    run = core.run(model=work(server)).expect("model_error")
    assert len(server.requests) == 2 and "providers.work.key_command" in run.result.error


def test_a_resume_without_the_variable_stays_with_the_gateway(core):
    server = core.serve()
    core.env["OLLAMA_HOST"] = server.url
    first = core.run(model=ModelSettings("ollama/m")).expect("completed")
    del core.env["OLLAMA_HOST"]
    second = core.resume(first.session, model=ModelSettings()).expect("completed")
    assert len(server.requests) == 2 and "OLLAMA_HOST is not set" in second.notices
