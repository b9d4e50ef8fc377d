from dataclasses import asdict
from types import SimpleNamespace

import genai_prices
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crews.providers.messages import Usage
from crews.providers.prices import calculate_cost, calculate_max_cost, get_context_window

MODELS = st.sampled_from(
    [
        "openai/gpt-4o-mini",
        "openai/gpt-5.6-luna",
        "anthropic/claude-haiku-4-5-20251001",
        "anthropic/claude-haiku-5-5",
        "google/gemini-2.0-flash-lite",
        "google/gemini-2.5-pro",
    ]
)
TOKENS = st.integers(0, 200_000) | st.sampled_from([0, 100_000, 100_001])
USAGES = st.builds(
    lambda new, out, read, written: Usage(new + read + written, out, read, written), TOKENS, TOKENS, TOKENS, TOKENS
)
CONFIGURED_PRICE = SimpleNamespace(input=2.0, output=10.0, cached_input=0.5)
deterministic = settings(derandomize=True, deadline=None)


@deterministic
@given(MODELS, USAGES)
def test_cost_matches_the_calculation_of_genai_prices(model, usage):
    provider, name = model.split("/")
    expected_price = genai_prices.calc_price(genai_prices.Usage(**asdict(usage)), name, provider_id=provider)
    assert calculate_cost(model, usage) == pytest.approx(float(expected_price.total_price))


@deterministic
@given(MODELS, USAGES, TOKENS, st.sampled_from([None, CONFIGURED_PRICE]))
def test_no_call_costs_more_than_its_reservation(model, usage, extra_tokens, configured_price):
    reserved = calculate_max_cost(model, usage.input_tokens + extra_tokens, usage.output_tokens, configured_price)
    assert calculate_cost(model, usage, configured_price) <= reserved + 1e-12


def test_short_call_is_not_reserved_at_the_price_of_a_long_one():
    all_written = Usage(1000, 1000, cache_write_tokens=1000)
    model = "anthropic/claude-haiku-5-5"
    assert calculate_max_cost(model, 1000, 1000) == pytest.approx(calculate_cost(model, all_written))


def test_unlisted_model_has_no_cost_rather_than_zero():
    assert calculate_cost("openai/smol", Usage(10, 10)) is None
    assert calculate_max_cost("openai/smol", 10, 10) is None


def test_model_of_a_compatible_service_is_priced_by_its_address(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "https://api.mistral.ai/v1")
    usage = genai_prices.Usage(input_tokens=1000, output_tokens=1000)
    expected_price = genai_prices.calc_price(usage, "mistral-large-latest", provider_id="mistral")
    assert calculate_cost("openai/mistral-large-latest", Usage(1000, 1000)) == pytest.approx(
        float(expected_price.total_price)
    )


@pytest.mark.parametrize(("cached_input", "expected_cost"), [(0.5, 11.1), (0.0, 10.8), (None, 12.0)])
def test_configured_price_overrides_the_list(cached_input, expected_cost):
    configured_price = SimpleNamespace(input=2.0, output=10.0, cached_input=cached_input)
    assert calculate_cost(
        "openai/gpt-4o-mini", Usage(1_000_000, 1_000_000, 600_000), configured_price
    ) == pytest.approx(expected_cost)


def test_context_window_is_known_only_for_a_listed_model():
    assert (get_context_window("openai/gpt-4o-mini"), get_context_window("openai/acme-small-1")) == (128_000, None)


@pytest.mark.parametrize(
    ("url", "model"),
    [("https://api.deepseek.com/v1", "openai/deepseek-chat"), ("https://openrouter.ai/api/v1", "openai/openai/gpt-4o")],
)
def test_window_is_found_under_the_service_at_the_base_url(monkeypatch, url, model):
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    assert get_context_window(model) >= 64_000
