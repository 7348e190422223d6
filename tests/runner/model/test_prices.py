import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest

from agent_box.runner.model.catalog import look_up
from agent_box.runner.model.providers import PROVIDERS
from agent_box.runner.model.registry import ModelSettings, open_model
from agent_box.runner.model.types import Usage
from tests.runner.model.helpers import model_at


@pytest.mark.parametrize(
    ("seller", "name"),
    [("anthropic", "claude-sonnet-4-5"), ("openai", "gpt-5.6-sol"), ("deepseek", "deepseek-v4-pro")],
)
def test_cached_numbers_agree_with_the_package(seller, name):
    look_up(seller, name)
    tariff = look_up(seller, name).tariff
    for moment in (datetime(2026, month, 1, hour, tzinfo=UTC) for month in (7, 12) for hour in (0, 1, 4, 9)):
        for prompt in (1000, 200_000, 200_001, 300_000):
            usage = genai_prices.Usage(
                input_tokens=prompt, cache_read_tokens=500, cache_write_tokens=200, output_tokens=70
            )
            want = genai_prices.calc_price(usage, name, provider_id=seller, genai_request_timestamp=moment)
            assert tariff(Usage(prompt, 500, 200, 70), moment.timestamp()) == pytest.approx(float(want.total_price))


@pytest.mark.parametrize("provider", [p for p in PROVIDERS if p.default_model], ids=lambda p: p.name)
def test_a_key_alone_gives_a_model_with_a_window_and_a_price(provider):
    info = open_model(ModelSettings(), {provider.key_variable: "k"}).info
    assert (info.provider, info.settings["context_window"].origin) == (provider.name, "genai-prices")
    assert info.price(Usage(1000)) > 0


def test_an_address_tells_whose_prices_apply():
    assert model_at("https://api.openai.com/v1", "openai-compatible/gpt-4o").info.price(Usage(1000)) > 0
    info = model_at("https://example.com/v1", "openai-compatible/gpt-4o").info
    assert (info.price, info.context_window) == (None, 128_000)


def imports_the_package(*models):
    code = """if True:
        import sys
        from agent_box.runner.model.config import ModelConfig, Override, Prices
        from agent_box.runner.model.registry import ModelSettings, open_model
        config = ModelConfig(overrides={"openai/given": Override(9000, None, Prices(1, 2))})
        for name in sys.argv[1:]:
            open_model(ModelSettings(name, "http://127.0.0.1/v1"), {"LLM_API_KEY": "k"}, config)
        print("genai_prices" in sys.modules)
    """
    return subprocess.check_output([sys.executable, "-c", code, *models], text=True).strip() == "True"


def test_the_package_is_imported_only_for_a_new_hosted_model():
    assert not imports_the_package("ollama/m", "llamacpp/m", "openai-compatible/gpt-4o", "openai/given")
    assert imports_the_package("openai/gpt-4o", "openai/unheard-of")
    assert not imports_the_package("openai/gpt-4o", "openai/unheard-of")


def test_a_damaged_or_unwritable_cache_is_no_error(cache_folder):
    listing = look_up("openai", "gpt-4o")
    (file,) = cache_folder.rglob("*.json")
    for damage in ("", "[]", '{"window": 1, "periods": [{"rates": 1}]}'):
        file.write_text(damage)
        assert look_up("openai", "gpt-4o") == listing
    file.unlink()
    file.mkdir()
    assert look_up("openai", "gpt-4o") == listing
