"""The organisation's ceilings hold for a session, however it is opened and whatever the user answers."""

import asyncio
import json
import os
import re

import pytest

from agent_box import Answer, ModelSettings, PolicyError, Sandbox
from agent_box.runner.cli.offer import offer_setup
from agent_box.runner.cli.slash import TerminalCommands
from agent_box.runner.config.starter import proposal_for
from agent_box.runner.integrations.acp.modes import config_options, mode_state
from agent_box.runner.model.names import known_models
from agent_box.runner.model.scripted import ScriptedModel
from agent_box.runner.workspace.source import Source
from tests.support.core import Answers
from tests.support.model_server import bash, call, say

DOCKERFILE = {"Dockerfile": "ARG BASE=fake\nFROM $BASE\n"}


@pytest.fixture
def organisation(core):
    def write(**keys):
        (core.folder / "org.yaml").write_text(json.dumps(keys))
        core.env["AGENT_BOX_SYSTEM_POLICY"] = str(core.folder / "org.yaml")

    write()
    return write


@pytest.mark.parametrize(
    ("ceiling", "sandbox", "cause"),
    [
        ({"images": ["fake"]}, {"image": "node"}, "policy.yaml:1: the image node"),
        ({"images": ["fake"]}, {}, "the default one's base python:"),
        ({"images": ["fake"]}, {"image": "fake", "services": {"db": {"image": "redis"}}}, "service db's image redis"),
        ({"images": ["fake"]}, {"image": "fake", "compose": "compose.yaml"}, "service db's image postgres"),
        ({"images": ["fake"]}, {"dockerfile": "Dockerfile", "build_args": {"BASE": "node"}}, "the image node"),
        ({"images": ["fake"]}, {"dockerfile": "Dockerfile", "build_args": {"BASE": "a b"}}, "is not known"),
        ({"hosts": ["*"]}, {"dockerfile": "Dockerfile"}, "Dockerfile is refused"),
        ({"hosts": ["*"]}, {"image": "fake", "packages": ["jq"]}, "jq can't be added"),
    ],
)
def test_an_image_or_build_outside_the_ceilings_starts_nothing(core, organisation, ceiling, sandbox, cause):
    core.write(DOCKERFILE | {"compose.yaml": "services: {db: {image: postgres}}"})
    del core.env["AGENT_BOX_IMAGE"]
    organisation(**ceiling)
    with pytest.raises(PolicyError, match=rf"{cause}.* organisation's {next(iter(ceiling))} \(.*org.yaml:1\)"):
        core.run(policy_files=[core.policy_file(sandbox=sandbox)])
    assert not list(core.home.glob("sessions/*"))


def test_a_feature_cannot_swap_in_another_image(core, organisation):
    features = {"ghcr.io/devcontainers/features/go:1": {"version": "1.22"}}
    core.write({".devcontainer.json": json.dumps({"image": "debian:12", "features": features})})
    del core.env["AGENT_BOX_IMAGE"]
    core.cli("trust").expect(0)
    organisation(images=["debian:*"])
    with pytest.raises(PolicyError, match=r"\.devcontainer\.json: the image golang:1\.22"):
        core.run()
    organisation(hosts=[])
    assert re.search("goes without golang-go.* organisation's hosts", core.run(image="debian:12").notices)


def test_new_hosts_end_the_container_and_a_ruled_out_image_stops_the_turn(core, organisation):
    async def talk(session):
        await session.turn("One.")
        organisation(hosts=["example.com"])
        await session.turn("Two.")
        organisation(images=[])
        with pytest.raises(PolicyError, match="organisation's images"):
            await session.turn("Three.")

    run = core.converse(talk, bash("true"), say("One."), bash("true"), say("Two."))
    assert "restarted under a changed policy" in run.notices and len(run.of("turn_started")) == 2


def test_older_sessions_are_bound_by_todays_images_and_can_still_be_applied(core, organisation):
    session = core.run(bash("touch a"), changes="keep").session
    organisation(images=["allowed"])
    for reopen in (core.resume, core.fork, core.replay):
        with pytest.raises(PolicyError, match="the image fake is not among"):
            reopen(session)
    core.apply(session)
    assert core.has("a")
    core.resume(session, image="allowed").expect("completed")


def test_a_lock_ends_earlier_answers_at_the_next_turn_and_offers_no_more(core, organisation):
    async def talk(session):
        await session.turn("One.")
        organisation(lock_allow=True)
        await session.read_only_turn("Plan.")  # which puts the former settings back
        await session.turn("Two.")

    greedy = Answer(True, always=True, session=True)
    user = Answers(Answer(True, always=True), Answer(True, session=True), greedy, greedy)
    script = bash("mkdir a"), bash("touch b"), say("One."), say("Plan."), bash("mkdir a"), bash("mkdir a")
    run = core.converse(talk, *script, mode="edit", approver=user).expect("completed")
    assert [(bool(each.always), each.session) for each in user.questions] == [(True, "effects")] * 2 + [
        (False, None)
    ] * 2
    assert "these allow rules don't count: bash(mkdir" in run.notices


def test_without_a_terminal_a_refusal_names_the_ceiling_and_no_flag(core, organisation):
    organisation(lock_allow=True, hosts=[], mcp_servers=[], allow=["install(jq)"])
    servers = core.policy_file(mcp={"notes": {"command": "notes"}})
    script = bash("touch a"), call("install", packages=["jq"])
    run = core.run(*script, mode="edit", allow=["bash(*)"], approve="effects", policy_files=[servers])
    locked, unbuilt = (denial.reason for denial in run.result.denials)
    assert "lock_allow (" in locked and "--allow" not in locked and "organisation's hosts (" in unbuilt
    assert "notes is not among" in run.notices and "Going on without" not in run.notices and not core.has("a")


def test_a_sandbox_by_itself_is_bound_and_its_refusal_audited(core, organisation, monkeypatch):
    organisation(images=[], audit_log="audit.jsonl")
    for name, value in core.env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(PolicyError, match="organisation's images"):
        asyncio.run(Sandbox.open().__aenter__())
    assert json.loads((core.folder / "audit.jsonl").read_text())["type"] == "refused"


def test_a_user_cannot_accept_an_open_network_under_hosts(core, organisation):
    core.cli("config", "set", "kubernetes.accept_open_network", "true").expect(0)
    organisation(hosts=["example.com"])
    with pytest.raises(PolicyError, match=r"accept_open_network .* organisation's hosts"):
        core.run(engine="kubernetes")


def test_a_first_run_is_offered_no_policy_that_would_be_refused(core, organisation, monkeypatch):
    core.write({"go.mod": "module example.com/a\n\ngo 1.22\n"})
    organisation(images=["example.com/*"])
    monkeypatch.setattr(os, "environ", {name: value for name, value in core.env.items() if name != "AGENT_BOX_IMAGE"})
    offer_setup(core.repo, lambda text: pytest.fail(text))
    assert "organisation's images" in proposal_for(Source.locate(core.repo), None, None).notes[-1]


@pytest.mark.parametrize(
    "text", ["max_mode:", "Models:", "audit_log:", "limits: {seconds: }", "sandbox: {runtime: }", "sandbox: {cpus: }"]
)
def test_a_released_ceiling_with_no_value_loads_with_a_warning(core, organisation, text):
    (core.folder / "base.yaml").write_text(f"allow:\n{text}\n")
    organisation(extends="base.yaml")
    notices = core.run().expect("completed").notices
    assert re.search(r"warning: .*base\.yaml:2: .* has no value", notices) and notices.count("has no value") == 1


@pytest.mark.parametrize(
    ("ceiling", "modes", "ways"),
    [
        ({}, ["read-only", "ask", "edit", "auto"], ["commands", "effects"]),
        ({"max_mode": "ask"}, ["read-only", "ask"], ["commands"]),
        ({"lock_allow": True, "approve": "effects"}, ["read-only", "ask", "edit", "auto"], ["effects"]),
    ],
)
def test_menus_and_completions_offer_only_what_can_be_chosen(core, organisation, ceiling, modes, ways):
    async def talk(session):
        status = session.status()
        assert [mode.id for mode in mode_state(status).available_modes] == modes
        assert [[each.value for each in menu.options] for menu in config_options(status)] == [modes, ways]
        table = TerminalCommands(session, view=None).table
        assert [list(table[name].choices()) for name in ("/mode", "/approve")] == [modes, ways]

    organisation(**ceiling)
    core.converse(talk, mode="ask")


def test_policy_check_judges_the_image_that_the_variable_names(core, organisation):
    organisation(images=["allowed:1"])
    core.env["AGENT_BOX_IMAGE"] = "allowed:1"
    assert "warning" not in core.cli("policy", "check").expect(0).stderr
    core.env["AGENT_BOX_IMAGE"] = "other:1"
    assert "other:1" in core.cli("policy", "check").expect(2).stderr


def test_a_summary_models_refused_address_names_that_model_and_its_setting(core, organisation):
    server = core.serve()
    organisation(models=[server.url])
    with pytest.raises(PolicyError, match=r"address of `llamacpp/s`.* providers\.llamacpp\.base_url"):
        core.run(model=ModelSettings("openai-compatible/m", server.url), summary_model="llamacpp/s")


@pytest.mark.parametrize("ceiling", ["images", "hosts"])
def test_policy_check_warns_if_the_default_image_is_ruled_out(core, organisation, ceiling):
    organisation(**{ceiling: []})
    del core.env["AGENT_BOX_IMAGE"]
    assert re.search(f"No image is named.* organisation's {ceiling}", core.cli("policy", "check").expect(0).stderr)
    organisation(**{ceiling: ["example.com"]}, sandbox={"image": "example.com"})
    assert "No image" not in core.cli("policy", "check").expect(0).stderr


@pytest.mark.parametrize(
    ("models", "offered"),
    [
        (["work/large", "ollama/*"], {"work/large", "ollama/"}),
        (["openai/gpt-4o-min?", "https://example.com/v1"], {"openai/gpt-4o-mini"}),
        (["https://example.com/v1"], None),
    ],
)
def test_only_the_listed_models_are_completed(core, organisation, models, offered):
    organisation(models=models)

    async def talk(session):
        assert set(TerminalCommands(session, view=None).table["/model"].choices()) == (offered or set(known_models()))

    core.converse(talk, hooks={"model": ScriptedModel()})


def test_trust_shows_no_packages_that_a_run_goes_without(core, organisation):
    features = {"apt-packages": {"packages": "jq"}}
    core.write({".devcontainer.json": json.dumps({"image": "debian:12", "features": features})})
    del core.env["AGENT_BOX_IMAGE"]
    assert re.search("packages.*jq", core.cli("trust").expect(0).stdout)
    organisation(hosts=["*"])
    trusted = core.cli("trust").expect(0)
    assert "  sandbox.packages" not in trusted.stdout and "goes without jq" in trusted.stderr
    assert "goes without jq" in core.run().expect("completed").notices


@pytest.mark.parametrize(
    ("keys", "config", "warning"),
    [
        ({"sandbox": {"setup_hosts": ["b.test"]}}, {}, "policy.yaml:1: set-up can't reach b.test, since it is not"),
        (
            {"mcp": {"docs": {"url": "https://b.test/mcp"}}},
            {},
            "server docs can't be reached at b.test, since it is not",
        ),
        ({"allow": ["install(jq)"]}, {}, "allow install(jq) never applies, since an image build"),
        ({}, {"model": "llamacpp/m"}, "does not allow `llamacpp/m`"),
        ({}, {"summary_model": "llamacpp/s"}, "does not allow `llamacpp/s`"),
        ({}, {"model": "openai-compatible/m"}, "could not be checked against the organisation's models"),
        ({}, {"engine": "kubernetes", "kubernetes": {"accept_open_network": True}}, "would let a pod go round"),
        ({"sandbox": {"setup_hosts": ["a.test"]}, "mcp": {"docs": {"url": "https://a.test/mcp"}}}, {}, ""),
    ],
)
def test_policy_check_names_what_a_ceiling_takes_away(core, organisation, keys, config, warning):
    organisation(hosts=["a.test"], models=["ollama/*"], sandbox={"image": "fake"})
    core.write({"../config/agent-box/config.yaml": json.dumps({"model": "ollama/m"} | config)})
    said = core.cli("policy", "check", "--policy", core.policy_file(**keys)).expect(0).stderr
    assert warning in said and len(said.splitlines()) == bool(warning)


def test_a_refused_summary_model_is_named_as_that(core, organisation):
    organisation(models=["openai-compatible/test"])
    with pytest.raises(PolicyError, match="give --summary-model or `agent-box config set summary_model`"):
        core.run(summary_model="openai-compatible/other")


def test_a_refused_model_comes_with_all_that_the_user_must_set(core, organisation):
    gateway = core.serve()
    organisation(models=["openai-compatible/*", gateway.url])
    core.env |= {"ANTHROPIC_API_KEY": "another-key-1234", "ANTHROPIC_BASE_URL": core.serve().url}
    said = " ".join(core.cli("run", "Go.").expect(2).stderr.split())
    assert all(each in said for each in ("openai-compatible/*", gateway.url, "config set model", "config set base_url"))
    core.cli("config", "set", "model", "openai-compatible/m").expect(0)
    assert "config set providers.openai-compatible.base_url" in core.cli("run", "Go.").expect(2).stderr
    core.cli("config", "set", "base_url", gateway.url).expect(0)
    core.run(model=ModelSettings()).expect("completed")
    assert len(gateway.requests) == 1
