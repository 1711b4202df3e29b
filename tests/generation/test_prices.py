"""Listed prices that depend on the time of day or on the spelling of a model's name."""

from datetime import UTC, datetime

import pytest

from social_balance.config.entries.models import ServedModelConfig
from social_balance.generation.prices import get_peak_price, get_price

GEMINI_URL = "https://generativelanguage.googleapis.com/v1beta/openai"


def test_price_follows_time_of_day():
    model_config = ServedModelConfig(engine="openai", name="deepseek-r1", base_url="https://api.deepseek.com")
    peak, off_peak = (
        get_price(model_config, datetime(2025, 6, 2, 16, minute, tzinfo=UTC).timestamp()) for minute in (29, 31)
    )
    assert (peak.output, off_peak.output) == (2.19, 0.55) and get_peak_price(model_config) == peak


@pytest.mark.parametrize("base_url", [GEMINI_URL, "http://127.0.0.1:1/v1"])
def test_find_price_of_prefixed_gemini_name(base_url):
    plain, prefixed = (
        get_price(ServedModelConfig(engine="openai", name=f"{prefix}gemini-2.5-flash", base_url=base_url))
        for prefix in ("", "models/")
    )
    assert prefixed == plain and plain.output > 0
