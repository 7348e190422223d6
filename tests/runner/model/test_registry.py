import json

import pytest

from agent_box.runner.model.registry import ModelSettings, key_variables, open_model
from agent_box.runner.model.types import Request, Setting
from agent_box.runner.util.errors import UsageError
from tests.runner.model.helpers import ask, model_at
from tests.support.model_server import ModelServer


def test_the_flag_beats_the_variable_which_beats_a_key():
    environ = {"ANTHROPIC_API_KEY": "", "GROQ_API_KEY": "k", "AGENT_BOX_MODEL": "ollama/b"}
    info = open_model(ModelSettings("LlamaCpp/a/B:c"), environ).info
    assert (info.provider, info.name) == ("llamacpp", "a/B:c")
    assert open_model(ModelSettings(), environ).info.settings["model"] == Setting("ollama/b", "caller")
    info = open_model(ModelSettings(), environ | {"AGENT_BOX_MODEL": ""}).info
    assert (info.provider, info.settings["model"].origin) == ("groq", "default")


def test_settings_show_their_origin_and_no_credentials():
    info = model_at("https://me:hunter2@example.com/v1/?key=hunter3", "groq/m", reasoning="low").info
    assert info.settings == {
        "model": Setting("groq/m", "caller"),
        "base_url": Setting("https://example.com/v1", "caller"),
        "context_window": Setting(128_000, "default"),
        "price": Setting(None, "default"),
        "max_output_tokens": Setting(None, "default"),
        "reasoning": Setting("low", "caller"),
    }
    info = model_at(None, "ollama/m", context_window=4096).info
    assert (info.context_window, info.settings["base_url"].origin) == (4096, "default")


@pytest.mark.parametrize(
    ("environ", "header"),
    [
        ({"OLLAMA_API_KEY": " own\r\n", "LLM_API_KEY": "shared"}, "Bearer own"),
        ({"OLLAMA_API_KEY": "", "LLM_API_KEY": "shared"}, "Bearer shared"),
        ({"GROQ_API_KEY": "other"}, None),
    ],
)
def test_which_key_is_sent(environ, header):
    with ModelServer() as server:
        ask(open_model(ModelSettings("ollama/m", server.url), environ))
    assert server.requests[0].headers.get("authorization") == header


@pytest.mark.parametrize(("host", "is_openai"), [("x.openai.azure.com", True), ("example.com", False)])
def test_openai_hosts_get_their_own_parameters(host, is_openai):
    writer = model_at(f"https://{host}/v1", max_output_tokens=9)._writer
    body = json.loads(writer.body(Request("", (), (), "s")))
    assert ("max_completion_tokens" in body) == ("prompt_cache_key" in body) == ("max_tokens" not in body) == is_openai


BAD_URLS = ["localhost:80/v1", "ftp://a", "http://", "http://a:port", "http://[::1", "http://a b", "http://a..b"]


@pytest.mark.parametrize(
    ("settings", "environ", "words"),
    [
        (ModelSettings(), {}, "No model is chosen.*GROQ_API_KEY"),
        (ModelSettings(), {"OLLAMA_API_KEY": "k"}, "--model ollama/NAME"),
        (ModelSettings("grok/m"), {}, "did you mean 'groq'"),
        (ModelSettings("big-model"), {}, "names no provider.*ollama"),
        (ModelSettings("ollama/"), {}, "no usable name"),
        (ModelSettings("groq/m"), {}, "set GROQ_API_KEY or LLM_API_KEY"),
        (ModelSettings("groq/m"), {"GROQ_API_KEY": "hunter2\nb"}, "GROQ_API_KEY holds"),
        (ModelSettings("groq/m"), {"LLM_API_KEY": "“hunter2”"}, "LLM_API_KEY holds"),
        (ModelSettings("openai-compatible/m"), {}, "pass --base-url"),
        (ModelSettings("ollama/m", context_window=0), {}, "--context-window is 0"),
        *((ModelSettings("ollama/m", url), {}, "not a valid") for url in [*BAD_URLS, "http://me:hunter2/@a"]),
    ],
)
def test_bad_settings(settings, environ, words):
    with pytest.raises(UsageError, match=words) as caught:
        open_model(settings, environ)
    assert "hunter2" not in str(caught.value)


def test_key_variables():
    assert {"LLM_API_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENAI_COMPATIBLE_API_KEY"} < key_variables()
