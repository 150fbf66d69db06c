from random import Random

import pytest

from perfd_client.soak.checks import Trend


def trend_of(shape, samples=500):
    trend, noise = Trend(), Random(1)
    for second in range(samples):
        trend.add(shape(second) + noise.choice([0, 3, 50_000]), 1000 * second)
    return trend


@pytest.mark.parametrize("samples", [500, 20_000])
def test_a_leak_shows_through_bursts_far_larger_than_itself(samples):
    trend = trend_of(lambda second: 2 * second, samples)

    assert trend.least_step() == pytest.approx(2 * samples / 5, rel=0.1)
    assert trend.per_million_requests() == pytest.approx(2000, rel=0.05)


@pytest.mark.parametrize("filled_at", [10, 150, 250, 450])
def test_a_cache_that_fills_once_is_no_leak(filled_at):
    assert trend_of(lambda second: 10**6 * (second > filled_at)).least_step() == 0


def test_a_short_run_is_not_judged():
    assert trend_of(lambda second: 10**6 * second, samples=9).least_step() is None


def test_a_slow_host_s_many_samples_of_the_warm_up_are_not_judged():
    trend = Trend(from_requests=30_000)
    for requests in range(0, 45_000, 500):
        trend.add(min(requests, 30_000), requests)
        assert not trend.least_step()

    assert trend.least_step() == 0
