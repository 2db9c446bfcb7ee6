import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from rlbias_core import statistics
from rlbias_core.policy import final_return
from rlbias_core.results import STORED, load
from rlbias_core.statistics import area_under_roc, bootstrap, proportion

EXPERIMENTS = 4000  # a coverage near 95% is then known to about ±0.7 points


def normal(rng, shape):
    return rng.normal(size=shape)


def skewed(rng, shape):
    return rng.exponential(size=shape) - 1


def collapsing(rng, shape):
    """Returns near 170, but near 20 for a quarter of the seeds. As in the others, the true mean is moved to zero."""
    humps = np.where(rng.random(shape) < 0.25, 20, 170)
    return humps + rng.normal(scale=15, size=shape) - 132.5


def simulate(draw, n, level=0.95):
    """Return the share of intervals that hold the true mean, and their mean width over that of Student's."""
    runs = draw(np.random.default_rng(n), (n, EXPERIMENTS))
    interval = bootstrap(runs, level=level, resamples=500)
    coverage = np.mean((interval.low < 0) & (interval.high > 0))
    low, high = stats.t.interval(level, n - 1, scale=stats.sem(runs))
    return coverage, np.mean((interval.high - interval.low) / (high - low))


@pytest.mark.parametrize("n", [2, 3, 4, 5, 8, 20, 100, 400])
def test_normal_runs_are_covered_95_times_in_100(n):
    coverage, relative_width = simulate(normal, n)
    assert 0.94 < coverage < 0.975
    assert relative_width < 1.25


@pytest.mark.parametrize("level", [0.5, 0.8, 0.99])
def test_coverage_follows_the_level(level):
    coverage, _ = simulate(normal, 5, level)
    assert coverage == pytest.approx(level, abs=0.04)


@pytest.mark.parametrize(
    ("draw", "n", "least"),
    [
        (skewed, 3, 0.87),
        (skewed, 5, 0.90),
        (skewed, 8, 0.925),
        (skewed, 20, 0.94),
        (skewed, 100, 0.94),
        (collapsing, 3, 0.71),
        (collapsing, 5, 0.78),  # 24% of these experiments meet no collapse
        (collapsing, 8, 0.88),
        (collapsing, 20, 0.96),
        (collapsing, 100, 0.94),
    ],
)
def test_coverage_of_runs_that_are_not_normal(draw, n, least):
    coverage, relative_width = simulate(draw, n)
    assert coverage > least
    assert relative_width < 1.3


@pytest.mark.parametrize("n", [20, 100, 400])
@pytest.mark.parametrize("against", [None, "matched, SGD"])
def test_coverage_of_the_books_own_returns(n, against):
    study = load(STORED / "corrections.npz")
    runs = final_return(study["unbiased, SGD"]["returns"])
    if against:
        runs -= final_return(study[against]["returns"])
    coverage, _ = simulate(lambda rng, shape: rng.choice(runs - runs.mean(), shape), n)
    assert coverage > 0.94


@pytest.mark.parametrize("n", [1, 5, 9, 20, 100])
def test_a_proportion_is_covered_whatever_it_is(n):
    intervals = [proportion(np.arange(n) < k) for k in range(n + 1)]
    truth = np.linspace(0, 1, 1001)[:, None]
    covered = np.array([(each.low <= truth[:, 0]) & (truth[:, 0] <= each.high) for each in intervals]).T
    assert (stats.binom.pmf(np.arange(n + 1), n, truth) * covered).sum(1).min() >= 0.95


def test_bounds_cut_an_interval_and_cost_no_coverage():
    runs = 200 - np.random.default_rng(0).exponential(10, (3, EXPERIMENTS))
    free, cut = bootstrap(runs), bootstrap(runs, bounds=(0, 200))
    assert (free.high > 200).mean() > 0.5
    assert_array_equal([cut.mean, cut.low, cut.high], np.clip([free.mean, free.low, free.high], 0, 200))
    assert_array_equal((cut.low < 190) & (cut.high > 190), (free.low < 190) & (free.high > 190))


def test_a_bound_holds_through_rounding_and_one_that_a_run_passes_cuts_nothing():
    assert bootstrap(np.float32([0.1, 0.1, 0]), bounds=(0, 0.1)).high == 0.1
    assert bootstrap([1, 2, 3], bounds=(0, 2.5)) == bootstrap([1, 2, 3])


def test_two_runs_get_students_interval():
    interval = bootstrap([0, 2])
    assert_allclose([interval.low, interval.mean, interval.high], [-11.7062, 1, 13.7062], atol=1e-4)


def test_the_interval_stretches_towards_a_long_tail():
    interval = bootstrap([0] * 19 + [20])
    assert interval.low == pytest.approx(1 - 2.093, abs=1e-3)  # Student's end
    assert interval.high == pytest.approx(1 + 1.5 * 2.093, abs=1e-3)


def test_the_stretch_is_that_of_a_plain_bootstrap_t():
    runs = skewed(np.random.default_rng(0), 40)
    resampled = np.random.default_rng(1).choice(runs, (20_000, 40))
    lowest = np.quantile(stats.ttest_1samp(resampled, runs.mean(), axis=1).statistic, 0.025)
    assert lowest < -2.2
    assert bootstrap(runs, resamples=20_000).high == pytest.approx(runs.mean() - lowest * stats.sem(runs), abs=0.02)


@pytest.mark.parametrize("n", [3, 6])
@pytest.mark.parametrize("level", [0, 0.95, 1])
@pytest.mark.parametrize("value", [0, 0.1, 200, -1e300])
def test_runs_that_agree_have_no_width(value, level, n):
    interval = bootstrap([value] * n, level=level)
    assert interval.low == interval.mean == interval.high == pytest.approx(value)


def test_the_extreme_levels():
    assert str(bootstrap([1, 2, 3], level=0)) == "2 (2 to 2)"
    certain = bootstrap([[1, 5], [2, 5], [3, 5]], level=1)
    assert_array_equal(certain.low, [-np.inf, 5])
    assert_array_equal(certain.high, [np.inf, 5])


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_the_interval_scales_with_the_runs(scale):
    runs = np.array([1, 2, 2, 3, 7])
    assert_allclose(bootstrap(scale * runs).high, scale * bootstrap(runs).high)


def test_each_point_of_a_curve_gets_its_own_interval():
    curves = skewed(np.random.default_rng(0), (20, 2, 3))
    band = bootstrap(curves)
    point = bootstrap(curves[:, 1, 2])
    assert band.low.shape == band.high.shape == (2, 3)
    assert_allclose([band.low[1, 2], band.high[1, 2]], [point.low, point.high])


def test_only_the_seed_changes_the_resamples(monkeypatch):
    curves = skewed(np.random.default_rng(0), (21, 7))
    whole = bootstrap(curves, resamples=100)
    assert not np.allclose(bootstrap(curves, resamples=100, seed=1).high, whole.high)
    monkeypatch.setattr(statistics, "BLOCK_SIZE", 200)
    assert_allclose(bootstrap(curves, resamples=100).high, whole.high)


@pytest.mark.parametrize(("shape", "resamples"), [((100_000,), 400), ((3, 20_000), 1000)])
def test_many_runs_or_long_curves_need_little_memory(shape, resamples):
    runs = normal(np.random.default_rng(0), shape)
    tracemalloc.start()
    try:
        bootstrap(runs, resamples=resamples)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 100e6  # all the resamples at once would take over 300 MB


@pytest.mark.parametrize(
    ("runs", "settings", "message"),
    [
        ([1, np.nan], {}, "finite"),
        ([1], {}, "at least 2 runs"),
        ([1, 2], {"level": 95}, "between 0 and 1"),
        ([1, 2], {"bounds": (4, 0)}, "the least and the most"),
        ([1, 2], {"bounds": 200}, "the least and the most"),
        ([1, 2], {"resamples": 0}, "at least 1"),
        ([1, 2], {"resamples": 10**12}, "limit of 10,000,000"),
    ],
)
def test_bad_arguments_are_refused(runs, settings, message):
    with pytest.raises(ValueError, match=message):
        bootstrap(runs, **settings)


def test_the_area_under_the_curve_is_mann_and_whitneys_and_its_interval_covers():
    rng = np.random.default_rng(0)
    tied = rng.integers(1, 6, 30), rng.integers(5, size=40)
    assert area_under_roc(*tied).mean == pytest.approx(stats.mannwhitneyu(*tied).statistic / 1200)
    areas = [area_under_roc(rng.normal(1.5, size=30), rng.normal(size=100)) for _ in range(1000)]
    assert 0.93 <= np.mean([area.low <= stats.norm.cdf(1.5 / 2**0.5) <= area.high for area in areas]) <= 0.97
    assert f"{area_under_roc([3, 4], [1, 2])}" == "1 (0 to 1)"


@pytest.mark.parametrize("runs", [[500] * 3, [0.1 + 0.2, 0.3]])
def test_runs_that_agree_print_no_interval(runs):
    assert f"{bootstrap(runs):.1f}" == f"{runs[-1]:.1f} (all runs agree: no interval)"


def test_the_area_of_a_million_tied_scores_is_mann_and_whitneys():
    rng = np.random.default_rng(0)
    high, low = rng.integers(1, 30, 10**6), rng.integers(25, size=10**6)
    assert area_under_roc(high, low).mean == pytest.approx(stats.mannwhitneyu(high, low).statistic / 1e12)
