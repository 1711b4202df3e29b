"""Token prices in US dollars, from the config or from the data that genai-prices ships with."""

import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import cast

from social_balance.config.entries.models import ModelConfig, Price, ServedModelConfig

_QUOTE_TOKEN_COUNT = 1000  # within the lowest price tier, as a study's prompts are
_FREE = Price(input=0, output=0)
_MILLION = 1_000_000
_PERIOD_SECONDS = 15 * 60  # listed prices change only at multiples of this
_DAY_SECONDS = 24 * 60 * 60


@lru_cache(maxsize=4096)
def _look_up_price(name: str, base_url: str, period_index: int) -> Price | None:
    """Return the listed price at the host of `base_url`, or else the model maker's, during one period."""
    from genai_prices import Usage, calc_price

    usage = Usage(input_tokens=_QUOTE_TOKEN_COUNT, output_tokens=_QUOTE_TOKEN_COUNT)
    timestamp, scale = datetime.fromtimestamp(period_index * _PERIOD_SECONDS, UTC), _MILLION // _QUOTE_TOKEN_COUNT
    # Gemini's names may start with "models/", and Vertex AI's with "google/".
    queries = (name, base_url), (name.rpartition("/")[2], base_url), (name.rpartition("models/")[2], None)
    for model_name, url in queries:
        with suppress(LookupError):
            quote = calc_price(usage, model_name, provider_api_url=url, genai_request_timestamp=timestamp)
            return Price(input=float(quote.input_price * scale), output=float(quote.output_price * scale))
    return None


def get_price(model_config: ModelConfig, timestamp: float | None = None) -> Price | None:
    """Return a model's price at a Unix `timestamp` (by default, now), or None if it is unknown."""
    if model_config.price or model_config.local:
        return model_config.price or _FREE
    if model_config.engine != "openai":
        return None
    period_index = int((time.time() if timestamp is None else timestamp) // _PERIOD_SECONDS)
    return _look_up_price(model_config.name, cast(ServedModelConfig, model_config).base_url, period_index)


def get_peak_price(model_config: ModelConfig) -> Price | None:
    """Return a model's highest price in the next 24 hours, or None if it is unknown."""
    now = time.time()
    prices = (get_price(model_config, now + offset) for offset in range(0, _DAY_SECONDS + 1, _PERIOD_SECONDS))
    return max(filter(None, prices), key=lambda price: (price.output, price.input), default=None)


def compute_cost_usd(price: Price, prompt_tokens: float, answer_tokens: float) -> float:
    """Return the cost of the tokens in US dollars."""
    return (price.input * prompt_tokens + price.output * answer_tokens) / _MILLION
