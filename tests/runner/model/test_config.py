import pytest

from agent_box.policies.errors import PolicyError
from agent_box.runner.config.chain import read_chain
from agent_box.runner.config.files import HostFiles
from agent_box.runner.config.schemas import UserFile
from agent_box.runner.model.registry import ModelSettings, key_variables, open_model
from agent_box.runner.model.types import ModelError, Setting, Usage
from agent_box.runner.util.errors import UsageError
from tests.runner.model.helpers import KEY, ask
from tests.support.model_server import ModelServer, error

AZURE = """
providers:
  Work:
    like: openai
    base_url: URL
    key_variable: WORK_KEY
    default_model: big
    headers:
      api-key: ${key}
      X-Team: team ${TEAM}
    query:
      api-version: 2025-04-01
model_overrides:
  work/Big: {context_window: 40000, max_output_tokens: 500, price: {input: 2, output: 10, cache_read: 0}}
summary_model: work/small
stall_timeout: 30
"""


@pytest.fixture
def load(tmp_path):
    def read(text):
        path = tmp_path / "config.yaml"
        path.write_text(text)
        return read_chain(HostFiles().read(path), "user", HostFiles(), UserFile).keys.config()

    return read


def test_a_custom_provider(load):
    with ModelServer(error(403, f"{KEY} of blue-team is barred")) as server:
        config = load(AZURE.replace("URL", server.url))
        model = open_model(ModelSettings(), {"WORK_KEY": KEY, "TEAM": "blue-team"}, config.models)
        with pytest.raises(ModelError, match=r"\[hidden\] of \[hidden\]"):
            ask(model)
    seen, info = server.requests[0], model.info
    assert (seen.path, seen.body["max_output_tokens"]) == ("/v1/responses?api-version=2025-04-01", 500)
    assert [seen.headers.get(name) for name in ("api-key", "x-team", "authorization")] == [KEY, "team blue-team", None]
    assert info.price(Usage(1000, 400, 100, 50)) == pytest.approx((600 * 2 + 50 * 10) / 1e6)
    assert {info.settings[name].origin for name in ("base_url", "context_window", "price")} == {"config"}
    assert (config.summary_model, config.models.stall_seconds) == ("work/small", 30)
    assert {"WORK_KEY", "TEAM", "OPENAI_API_KEY"} < key_variables(config.models)


def test_flags_beat_overrides_and_variables_are_checked(load):
    models = load(AZURE.replace("URL", "https://example.com/v1")).models
    info = open_model(ModelSettings(context_window=9000), {"WORK_KEY": "k", "TEAM": "t"}, models).info
    assert info.settings["context_window"] == Setting(9000, "caller")
    for team, words in (("", "TEAM, which is not set"), ("a\r\nb: c", "TEAM holds a line break")):
        with pytest.raises(UsageError, match=words):
            open_model(ModelSettings(), {"WORK_KEY": "k", "TEAM": team}, models)


def test_a_built_in_provider_can_be_moved(load):
    models = load("providers: {ollama: {base_url: 'http://example.com/v1'}}").models
    info = open_model(ModelSettings("ollama/m"), {}, models).info
    assert info.settings["base_url"] == Setting("http://example.com/v1", "config")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("providers: {a/b: {like: openai}}", "not a provider's name"),
        ("providers: {a: {dialect: grpc}}", "chat"),
        ("providers: {a: {dialekt: chat}}", "dialect"),
        ("providers: {a: {like: azure}}", "not built in"),
        ("providers: {a: {base_url: example.com}}", "URL"),
        ("providers: {a: {headers: {'a b': c}}}", "not a header's name"),
        ("providers: {a: {headers: {a: $TOKEN}}}", "no placeholder"),
        ("providers: {a: {like: openai}, A: {like: groq}}", "twice"),
        ("model_overrides: {big: {context_window: 1}}", "PROVIDER/NAME"),
        ("model_overrides: {opnai/m: {context_window: 1}}", "unknown provider"),
        ("model_overrides: {openai/m: {price: {input: 1}}}", "output"),
        ("stall_timeout: 0", "stall_timeout"),
    ],
)
def test_bad_config(load, text, words):
    with pytest.raises(PolicyError, match=words):
        load(text)
