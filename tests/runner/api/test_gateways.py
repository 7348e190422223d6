"""Sessions whose address comes from a vendor's variable, or whose key comes from a command."""

import base64
import json
import threading

import pytest

from agent_box import ModelSettings, UsageError
from agent_box.runner.model import key_command
from tests.support.model_server import bash, error, say
from tests.support.project import KEY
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


BASIC = "Basic " + base64.b64encode(b"me:open-sesame").decode()


def with_password(server):
    return server.url.replace("://", "://me:open-sesame@") + "/"


def configure(core, **keys):
    config = core.folder / "config/agent-box/config.yaml"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(json.dumps(keys))


async def switch_and_ask(session):
    await session.switch(model="openai-compatible/other")
    await session.turn("Go on.")


def test_the_configs_credentials_outlast_a_resume_a_fork_and_a_switch(core):
    server = core.serve(then=say("Done."))
    configure(core, model="openai-compatible/m", base_url=with_password(server))
    first = core.run(model=ModelSettings()).expect("completed")
    core.resume(first.session, model=ModelSettings()).expect("completed")
    core.fork(first.session, model=ModelSettings()).expect("completed")
    core.converse(switch_and_ask, model=ModelSettings()).expect("completed")
    assert [seen.headers["authorization"] for seen in server.requests] == [BASIC] * 4
    assert "open-sesame" not in json.dumps(core.log(first.session))


def test_a_flags_credentials_outlast_a_switch(core):
    server = core.serve(then=say("Done."))
    run = core.converse(switch_and_ask, model=ModelSettings("openai-compatible/m", with_password(server)))
    assert [seen.headers["authorization"] for seen in server.requests] == [BASIC]
    assert "open-sesame" not in json.dumps(core.log(run.session))


def two_providers(core):
    """Returns a gateway for the provider `a`, that provider's own server, and the server of `b`."""
    gateway, own, other = (core.serve(then=say("Done.")) for _ in range(3))
    configure(core, providers={"a": {"base_url": own.url}, "b": {"base_url": other.url}})
    return gateway, own, other


def test_a_flags_address_is_back_after_a_switch_to_another_provider(core):
    gateway, own, other = two_providers(core)

    async def there_and_back(session):
        for model in ("b/m", "a/other"):
            await session.switch(model=model)
            await session.turn("Go on.")

    run = core.converse(there_and_back, model=ModelSettings("a/m", with_password(gateway)))
    assert [seen.headers["authorization"] for seen in gateway.requests] == [BASIC]
    assert (len(own.requests), len(other.requests)) == (0, 1)
    assert "open-sesame" not in json.dumps(core.log(run.session))


def test_a_flags_address_is_back_after_a_resume_with_another_provider(core):
    gateway, own, other = two_providers(core)
    first = core.run(model=ModelSettings("a/m", gateway.url)).expect("completed")
    for model in ("b/m", None, "a/m"):
        core.resume(first.session, model=ModelSettings(model)).expect("completed")
    assert [len(server.requests) for server in (gateway, own, other)] == [2, 0, 2]


def test_a_resume_keeps_the_version_in_an_address_and_no_other_field(core):
    server = core.serve(then=say("Done."))
    first = core.run(model=ModelSettings("openai-compatible/m", f"{server.url}?code=open-sesame&api-version=1"))
    core.resume(first.session, model=ModelSettings()).expect("completed")
    queries = [seen.path.partition("?")[2] for seen in server.requests]
    assert queries == ["code=open-sesame&api-version=1", "api-version=1"]
    assert "open-sesame" not in json.dumps(core.log(first.session))


def test_the_configs_credentials_go_to_no_other_address(core):
    server = core.serve(then=say("Done."))
    other = core.serve()
    configure(core, model="openai-compatible/m", base_url=with_password(other))
    first = core.run(model=ModelSettings(base_url=server.url)).expect("completed")
    core.resume(first.session, model=ModelSettings()).expect("completed")
    assert [seen.headers["authorization"] for seen in server.requests] == [f"Bearer {KEY}"] * 2
    assert not other.requests


@pytest.mark.parametrize("setting", ["pass_env", "setup_env"])
def test_policy_check_refuses_a_custom_providers_key_as_a_run_does(core, setting):
    configure(core, providers={"work": {"base_url": core.serve().url, "key_variable": "WORK_KEY"}})
    policy = core.policy_file(sandbox={setting: ["WORK_KEY"]})
    with pytest.raises(UsageError, match=f"WORK_KEY is a model's key.*sandbox.{setting}") as refusal:
        core.run(policy_files=[policy])
    assert str(refusal.value) in core.cli("policy", "check", "--policy", policy).expect(2).stderr
