"""Windows and prices from genai-prices. It is slow to import, so each answer is kept in the cache folder."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, time
from pathlib import Path
from typing import Any

import platformdirs

from agent_box.runner.model.family import nearest_relative
from agent_box.runner.model.prices import DAY, Period, Tariff

_FORMAT = 2
_KINDS = ("input", "output", "cache_read", "cache_write")


@dataclass(frozen=True)
class Listing:
    """A model's context window and prices, as far as they are known."""

    window: int | None = None
    tariff: Tariff | None = None
    relative: str = ""  # for want of a window: the nearest earlier model that has one
    family_window: int = 0  # that model's


def look_up(seller: str, name: str) -> Listing:
    """Looks a model up, in the cache first. `seller` is a provider's id in genai-prices, or its address."""
    file = _cache_file(seller, name)
    with suppress(OSError, ValueError, TypeError, KeyError, AttributeError):
        return _listing(json.loads(file.read_bytes()))
    numbers = _from_package(seller, name)
    with suppress(OSError):  # a file that is half written fails to parse, and is written again
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(numbers))
    return _listing(numbers)


def listed_names(seller: str) -> list[str]:
    """Returns the models that a seller is known to have. Newer ones may be missing."""
    from genai_prices.data_snapshot import get_snapshot

    with suppress(LookupError):
        return [model.id for model in get_snapshot().find_provider(None, seller, None).models]
    return []


def _cache_file(seller: str, name: str) -> Path:
    from importlib.metadata import version

    digest = hashlib.sha256(json.dumps([_FORMAT, seller, name]).encode()).hexdigest()[:32]
    return platformdirs.user_cache_path("agent-box") / "prices" / version("genai-prices") / f"{digest}.json"


def _listing(numbers: dict[str, Any]) -> Listing:
    periods = [
        Period(
            {kind: [(float(size), float(price)) for size, price in tiers] for kind, tiers in each["rates"].items()},
            **{name: float(value) for name, value in each.items() if name != "rates"},
        )
        for each in numbers["periods"]
    ]
    relative, family_window = numbers["relative"]
    tariff = Tariff(periods) if periods else None
    return Listing(int(numbers["window"]) or None, tariff, str(relative), int(family_window))


def _from_package(seller: str, name: str) -> dict[str, Any]:
    from genai_prices.data_snapshot import get_snapshot

    provider_id, url = (None, seller) if "://" in seller else (seller, None)
    numbers: dict[str, Any] = {"window": 0, "periods": [], "relative": ("", 0)}
    try:
        listed = get_snapshot().find_provider(None, provider_id, url).models
        windows = {each.id: each.context_window for each in listed if each.context_window}
        if relative := nearest_relative(name, windows):
            numbers["relative"] = (relative, windows[relative])
        _, model = get_snapshot().find_provider_model(name, None, provider_id, url)
    except LookupError:
        return numbers
    if isinstance(model.prices, list):
        periods = [_period(each.prices, each.constraint) for each in model.prices]
    else:
        periods = [_period(model.prices, None)]
    return numbers | {"window": model.context_window or 0, "periods": [asdict(period) for period in periods]}


def _period(prices: Any, constraint: Any) -> Period:
    rates = {kind: _tiers(price) for kind in _KINDS if (price := getattr(prices, f"{kind}_mtok")) is not None}
    per_request = float(prices.requests_kcount or 0) / 1000
    if hasattr(constraint, "start_date"):
        return Period(rates, per_request, since=datetime.combine(constraint.start_date, time(), UTC).timestamp())
    if hasattr(constraint, "start_time"):
        start = _seconds(constraint.start_time)
        end = _seconds(constraint.end_time)
        return Period(rates, per_request, start=start, length=(end - start) % DAY)
    return Period(rates, per_request)


def _tiers(price: Any) -> list[tuple[float, float]]:
    if not hasattr(price, "tiers"):
        return [(0, float(price))]
    return [(0, float(price.base)), *((tier.start, float(tier.price)) for tier in price.tiers)]


def _seconds(moment: time) -> float:
    return datetime.combine(datetime(2000, 1, 1), moment, moment.tzinfo or UTC).timestamp() % DAY
