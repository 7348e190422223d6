"""The config's `base_url` holds for one provider, however the model is named."""

import json

import pytest

from agent_box import ModelSettings, UsageError
from agent_box.runner.api.model_choice import choose_model
from agent_box.runner.config.user import UserConfig
from tests.support.model_server import say

GATEWAY = "http://127.0.0.1:1/v1"  # the tests that use these two send nothing
OTHER = "http://127.0.0.1:2/v1"
KEYS = {"ANTHROPIC_API_KEY": "a", "OPENAI_API_KEY": "o"}


@pytest.mark.parametrize("configured", ["Anthropic/usual", None])
@pytest.mark.parametrize(
    ("settings", "environ", "address"),
    [
        (ModelSettings(), {}, GATEWAY),
        (ModelSettings("anthropic/other"), {}, GATEWAY),
        (ModelSettings(), {"AGENT_BOX_MODEL": "anthropic/other"}, GATEWAY),
        (ModelSettings("anthropic/other"), {"ANTHROPIC_BASE_URL": OTHER}, GATEWAY),
        (ModelSettings("anthropic/other", OTHER), {}, OTHER),
        (ModelSettings("openai/other", OTHER), {}, OTHER),
        (ModelSettings("openai/other"), {"OPENAI_BASE_URL": OTHER}, OTHER),
    ],
)
def test_the_address(configured, settings, environ, address):
    info = choose_model(settings, UserConfig(configured, GATEWAY), KEYS | environ).info
    assert (info.settings["base_url"].value, info.notices) == (address, ())


@pytest.mark.parametrize(("configured", "environ"), [("anthropic/usual", KEYS), (None, KEYS), (None, {})])
def test_another_provider_keeps_its_own_address_and_the_user_is_told(configured, environ):
    info = choose_model(ModelSettings("llamacpp/m"), UserConfig(configured, GATEWAY), environ).info
    assert info.settings["base_url"].value == "http://127.0.0.1:8080/v1"
    assert "so llamacpp is reached at http://127.0.0.1:8080/v1" in info.notices[0]


def test_a_bad_address_is_blamed_on_the_config():
    with pytest.raises(UsageError, match="base_url in your config is not a valid"):
        choose_model(ModelSettings(), UserConfig("ollama/m", "localhost"), {})


def test_a_named_model_goes_through_the_gateway(core):
    gateway = core.serve(say("From the gateway."))
    (core.folder / "config/agent-box").mkdir(parents=True)
    config = {"model": "openai-compatible/usual", "base_url": gateway.url}
    (core.folder / "config/agent-box/config.yaml").write_text(json.dumps(config))
    assert core.run(model=ModelSettings("openai-compatible/other")).result.text == "From the gateway."
    assert gateway.requests[0].body["model"] == "other"
