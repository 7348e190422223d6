"""What a request costs, from plain numbers that can be kept as JSON."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from agent_box.runner.model.config import Prices
from agent_box.runner.model.types import Usage

DAY = 86_400
_STEEP = 1.5


@dataclass(frozen=True)
class Period:
    """Prices, and when they apply."""

    # By the fields of `Prices`: rising pairs of a prompt's size and the price of all tokens once it is passed.
    rates: Mapping[str, Sequence[tuple[float, float]]]
    per_request: float = 0
    since: float = 0  # a Unix time
    start: float = 0  # seconds into the day, in UTC
    length: float = DAY

    def applies(self, now: float) -> bool:
        """Says whether these prices hold at a Unix time."""
        return now >= self.since and (now - self.start) % DAY < self.length

    def rate(self, kind: str, prompt: int) -> float:
        """Returns the price of a million tokens of one kind, in a request with `prompt` input tokens."""
        tiers = self.rates.get(kind) or (self.rates.get("input") if kind.startswith("cache") else None) or [(0, 0)]
        return next((price for size, price in reversed(tiers) if prompt > size), tiers[0][1])


@dataclass(frozen=True)
class Tariff:
    """A model's prices over time. Called with a usage, it returns the request's cost in US dollars."""

    periods: Sequence[Period]  # the last that applies wins

    @classmethod
    def flat(cls, prices: Prices) -> "Tariff":
        """Makes a tariff that is the same at every time and size."""
        return cls([Period({kind: [(0, price)] for kind, price in asdict(prices).items() if price is not None})])

    def __call__(self, usage: Usage, now: float | None = None) -> float:
        period = self._period(time.time() if now is None else now)
        counts = {
            "input": max(0, usage.input_tokens - usage.cached_input_tokens - usage.cache_write_tokens),
            "cache_read": usage.cached_input_tokens,
            "cache_write": usage.cache_write_tokens,
            "output": usage.output_tokens,
        }
        tokens = sum(count * period.rate(kind, usage.input_tokens) for kind, count in counts.items())
        return tokens / 1e6 + period.per_request

    def rises_at(self) -> int | None:
        """Returns the prompt's size past which all input costs half as much again or more, if there is one."""
        tiers = self._period(time.time()).rates.get("input", ())
        return next((int(size) for size, price in tiers[1:] if price >= tiers[0][1] * _STEEP), None)

    def __str__(self) -> str:
        period = self._period(time.time())
        return f"${period.rate('input', 0):g} in, ${period.rate('output', 0):g} out, per million tokens"

    def _period(self, now: float) -> Period:
        return next((period for period in reversed(self.periods) if period.applies(now)), self.periods[0])
