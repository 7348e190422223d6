"""The ways to a model: the vendors' variables, `key_command`, and the recipes in the docs."""

import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from agent_box.runner.config.schemas import UserFile
from agent_box.runner.model import key_command
from agent_box.runner.model.key_command import KeyCommand
from agent_box.runner.model.registry import ModelSettings, key_variables, open_model
from agent_box.runner.model.types import ModelError
from agent_box.runner.util.errors import UsageError
from tests.runner.model.helpers import KEY, ask
from tests.support.model_server import ModelServer

RECIPES = re.findall(r"```yaml\n(.*?)```", (Path(__file__).parents[3] / "docs/guides/proxy.md").read_text(), re.S)


@pytest.fixture(autouse=True)
def no_kept_keys(monkeypatch):
    monkeypatch.setattr(key_command, "_keys", {})


def config_of(keys):
    return UserFile.model_validate(keys).config()


def address_of(model, environ, config=None, **settings):
    given = [config_of(config).models] if config else []
    return open_model(ModelSettings(model, **settings), {"LLM_API_KEY": KEY, **environ}, *given).info.settings[
        "base_url"
    ]


@pytest.mark.parametrize(
    ("provider", "variable", "value", "address"),
    [
        ("anthropic", "ANTHROPIC_BASE_URL", "https://example.com", "https://example.com/v1"),
        ("anthropic", "ANTHROPIC_BASE_URL", " https://example.com/llm/v1/\r", "https://example.com/llm/v1"),
        ("openai", "OPENAI_BASE_URL", "https://example.com/v2", "https://example.com/v2"),
        ("gemini", "GOOGLE_GEMINI_BASE_URL", "https://example.com", "https://example.com/v1beta/openai"),
        ("groq", "GROQ_BASE_URL", "https://example.com", "https://example.com/openai/v1"),
        ("ollama", "OLLAMA_HOST", "example.com", "http://example.com:11434/v1"),
        ("ollama", "OLLAMA_HOST", "0.0.0.0:9000", "http://127.0.0.1:9000/v1"),
        ("ollama", "OLLAMA_HOST", "", "http://127.0.0.1:11434/v1"),
    ],
)
def test_an_address_comes_from_the_vendors_variable(provider, variable, value, address):
    assert address_of(f"{provider}/m", {variable: value}).value == address


def test_the_flag_and_the_config_outrank_the_variable():
    environ = {"ANTHROPIC_BASE_URL": "https://example.com/variable"}
    config = {"providers": {"anthropic": {"base_url": "https://example.com/config"}}}
    assert address_of("anthropic/m", environ, config).value == "https://example.com/config"
    assert address_of("anthropic/m", environ, base_url="https://example.com/flag").value == "https://example.com/flag"


@pytest.mark.parametrize(
    "environ",
    [
        {"ANTHROPIC_BASE_URL": "example.com"},
        {"ANTHROPIC_CUSTOM_HEADERS": "no colon"},
        {"ANTHROPIC_WORKSPACE_ID": "caf\xe9"},
    ],
)
def test_a_bad_variable_is_named(environ):
    with pytest.raises(UsageError, match=next(iter(environ))):
        address_of("anthropic/m", environ)


def test_anthropics_token_and_headers_are_sent_and_count_as_keys():
    with ModelServer() as server:
        environ = {
            "ANTHROPIC_BASE_URL": server.url,
            "ANTHROPIC_AUTH_TOKEN": KEY,
            "ANTHROPIC_WORKSPACE_ID": "space",
            "ANTHROPIC_CUSTOM_HEADERS": "X-Team: blue\r\nX-Cost: a:b\n",
        }
        ask(open_model(ModelSettings(), environ))
    headers = server.requests[0].headers
    names = ("authorization", "x-api-key", "anthropic-workspace-id", "x-team", "x-cost")
    assert [headers.get(name) for name in names] == [f"Bearer {KEY}", None, "space", "blue", "a:b"]
    assert {"ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_CUSTOM_HEADERS", "GOOGLE_API_KEY"} < key_variables()


def test_a_key_command_runs_once_until_its_key_is_refused(tmp_path):
    command = KeyCommand("work", f"echo x >> {tmp_path}/runs; printf 'key-%s\\r\\n' $(wc -l < {tmp_path}/runs)")
    assert [command.key(), command.key(), command.key("key-1"), command.key("key-1")] == 2 * ["key-1"] + 2 * ["key-2"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("echo Please log in >&2; exit 3", r'exited with code 3 \("Please log in"\)'),
        ("true", "printed nothing"),
        ("echo a; echo b", "several lines"),
        ("yes", "printed over"),
        ("sleep 60", "did not finish"),
    ],
)
def test_a_key_command_that_fails_says_how(text, cause, monkeypatch):
    monkeypatch.setattr(key_command, "SECONDS", 0.2 if "sleep" in text else 60)
    with pytest.raises(UsageError, match=rf"providers\.work\.key_command .*{cause}"):
        KeyCommand("work", text).key()


SENT = {  # by each recipe's provider: the path, and the header with the key
    "anthropic": ("/v1/messages", "x-api-key", KEY),
    "azure": ("/openai/v1/responses", "authorization", f"Bearer {KEY}"),
    "bedrock": ("/anthropic/v1/messages", "x-api-key", KEY),
    "foundry": ("/anthropic/v1/messages", "authorization", f"Bearer {KEY}"),
    "vertex": (
        "/v1/projects/PROJECT/locations/global/publishers/anthropic/models/claude-sonnet-5-5:streamRawPredict",
        "authorization",
        f"Bearer {KEY}",
    ),
    "xai": ("/v1/responses", "authorization", f"Bearer {KEY}"),
}


@pytest.mark.parametrize("name", SENT)
def test_a_recipe_sends_what_its_service_documents(name):
    recipes = {next(iter(keys["providers"])): keys for keys in map(yaml.safe_load, RECIPES)}
    assert recipes.keys() == SENT.keys()
    entry = recipes[name]["providers"][name]
    with ModelServer() as server:
        entry["base_url"] = server.url.removesuffix("/v1") + urlsplit(entry.get("base_url", "/v1")).path
        if "key_command" in entry:
            entry["key_command"] = f"echo {KEY}"
        config = config_of(recipes[name])
        model = open_model(ModelSettings(config.model), {"XAI_API_KEY": KEY}, config.models)
        if name == "vertex":
            with pytest.raises(ModelError, match="nothing is served"):  # the scripted server lacks its path
                ask(model)
        else:
            assert ask(model).message.text == "Done."
    path, header, value = SENT[name]
    seen = server.requests[0]
    assert (seen.path, seen.headers[header]) == (path, value)
    assert [each for each in seen.headers.values() if KEY in each] == [value]
    assert ("anthropic_version" in seen.body, "model" in seen.body) == (name == "vertex", name != "vertex")
