"""The statistics against statsmodels, and against their promises in simulation."""

import math

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.stats import chi2_contingency, norm

from hardwon.consolidators.config import CONFIG
from hardwon.consolidators.stats.changepoint import (
    clearest_fall,
    fall_from_rate,
    fall_scan,
    scan_threshold,
)
from hardwon.consolidators.stats.estimate import (
    Estimate,
    cluster_robust_variance,
    likelihood_ratio_error,
    phi_coefficient,
)
from hardwon.consolidators.stats.evalues import (
    bonferroni_threshold,
    confidence_radius,
    minimum_detectable_effect,
    normal_mixture_log_e_value,
)
from hardwon.consolidators.stats.fixed_effects import FixedEffects, Regression
from hardwon.consolidators.stats.heterogeneity import sparse_mixture_log_ratio, subgroup_slopes
from hardwon.consolidators.stats.residuals import estimate_from, increments, leave_each_out

STRATA = 12


def confounded(rng, size, effect):
    """Successes, a treatment, and a stratum and a covariate that move them both."""
    strata, covariate = rng.integers(STRATA, size=size), rng.integers(2, size=size).astype(float)
    ease = 0.3 * strata / STRATA + 0.1 * covariate
    x = (rng.random(size) < 0.25 + ease).astype(float)
    y = (rng.random(size) < 0.15 + ease + effect * x).astype(float)
    return y, x, strata, covariate


def estimate(y, x, strata, covariate):
    fixed = FixedEffects(np.arange(len(y)), strata, covariate[None], np.array([1]))
    ((effect, error, _),) = Regression(fixed, y).coefficients(x[None])
    return Estimate(effect, error)


@pytest.mark.parametrize("effect", [0, 0.1, 0.4])
def test_the_effect_and_its_error_agree_with_statsmodels(effect):
    y, x, strata, covariate = confounded(np.random.default_rng(0), 1_000, effect)
    controls = np.column_stack([covariate, np.eye(STRATA)[strata]])
    model, ours = sm.OLS(y, np.column_stack([x, controls])), estimate(y, x, strata, covariate)
    assert ours.effect == pytest.approx(model.fit().params[0])
    # The error is taken under no effect, so it is exactly that of a score test.
    null, x_left = sm.OLS(y, controls).fit(), sm.OLS(x, controls).fit().resid
    classical = math.sqrt(null.scale / (x_left @ x_left))
    robust = math.sqrt(x_left**2 @ null.resid**2 * len(y) / null.df_resid) / (x_left @ x_left)
    assert ours.error == pytest.approx(max(classical, robust))
    usual = max(model.fit().bse[0], model.fit(cov_type="HC1").bse[0])
    assert 0.995 * usual <= ours.error <= (1.15 if effect > 0.1 else 1.01) * usual


def test_rows_in_clusters_and_further_controls_give_the_least_squares_effect():
    rng = np.random.default_rng(1)
    clusters = np.repeat(np.arange(200), rng.integers(1, 5, size=200))
    strata, covariate = rng.integers(STRATA, size=200), rng.random(200)
    x, control, y = rng.random((3, len(clusters)))
    fixed = FixedEffects(clusters, strata, covariate[None], np.array([1]))
    (ours,) = Regression(fixed, y).controlling_for(control[None]).coefficients(x[None])
    design = np.column_stack([x, control, covariate[clusters], np.eye(STRATA)[strata[clusters]]])
    assert ours.effect == pytest.approx(sm.OLS(y, design).fit().params[0])


def test_a_treatment_that_the_strata_decide_has_no_estimate():
    y, _, strata, covariate = confounded(np.random.default_rng(2), 300, 0)
    assert not estimate(y, (strata < 6).astype(float), strata, covariate).is_known


def test_the_cluster_robust_variance_agrees_with_statsmodels_on_equal_clusters():
    rng, clusters = np.random.default_rng(3), np.repeat(np.arange(30), 10)
    x = rng.choice([-1.0, 1.0], 300)
    y = x * rng.normal(size=30)[clusters] + rng.normal(size=300)
    theirs = sm.OLS(y, x).fit(cov_type="cluster", cov_kwds={"groups": clusters})
    ours = cluster_robust_variance(np.bincount(clusters, x * y), np.bincount(clusters, x * x))
    assert math.sqrt(ours) == pytest.approx(theirs.bse[0])


def test_the_likelihood_ratio_error_gives_the_z_of_a_g_test():
    error = likelihood_ratio_error(0.9 - 0.6, np.array([0.9, 0.6]), np.array([30.0, 50.0]))
    g_test = chi2_contingency([[27, 3], [30, 20]], correction=False, lambda_="log-likelihood")
    assert (0.3 / error) ** 2 == pytest.approx(g_test.statistic)


@pytest.mark.parametrize(("size", "effect"), [(100, 0), (100, 0.3), (600, 0), (600, 0.3)])
def test_intervals_cover_the_true_effect_95_times_in_100(size, effect):
    rng = np.random.default_rng(size)
    intervals = [estimate(*confounded(rng, size, effect)).interval for _ in range(1_500)]
    assert 0.935 <= np.mean([low <= effect <= high for low, high in intervals]) <= 0.975


def test_the_e_value_is_the_ratio_of_two_normal_densities():
    wider = math.hypot(0.07, CONFIG.thresholds.prior_effect)
    expected = norm.logpdf(0.2, scale=wider) - norm.logpdf(0.2, scale=0.07)
    assert normal_mixture_log_e_value(0.2, 0.07) == pytest.approx(expected)
    least = minimum_detectable_effect(0.07, threshold=5)
    assert normal_mixture_log_e_value(least, 0.07) == pytest.approx(5)


def looks(rng, effect):
    """The estimates of a stream that is looked at after every 25 rows."""
    data = confounded(rng, 1_000, effect)
    return [estimate(*(column[:end] for column in data)) for end in range(50, 1_001, 25)]


def test_repeated_looks_fool_a_p_value_but_not_the_e_value():
    rng, threshold = np.random.default_rng(4), bonferroni_threshold(tests=1, alpha=0.05)
    streams = [looks(rng, effect=0) for _ in range(300)]
    assert np.mean([any(abs(look.z) > 1.96 for look in each) for each in streams]) > 0.2
    assert np.mean([any(look.log_e_value >= threshold for look in each) for each in streams]) < 0.05
    assert all(looks(rng, effect=0.2)[-1].log_e_value >= threshold for _ in range(10))


def test_the_change_detector_finds_a_fall_in_a_slope_or_a_rate_and_seldom_invents_one():
    rng, x = np.random.default_rng(5), np.resize([-0.5, 0.5], 600)
    y = x * (np.arange(600) < 400) + rng.normal(0, 0.3, 600)
    place, size, z = clearest_fall(x * y, x * x, 0.3, 4)
    assert (abs(place - 400) < 15, z > scan_threshold(600, 0.003)) == (True, True)
    assert size == pytest.approx(1, abs=0.15)
    invented = fall_scan(x * rng.normal(size=(3000, 600)), np.tile(x * x, (3000, 1)), 4)[1].max(1)
    for alpha in (0.05, 0.01):
        assert alpha / 4 < np.mean(invented > scan_threshold(600, alpha)) <= alpha
    won = rng.random(600) < np.where(np.arange(600) < 400, 0.8, 0.3)
    assert abs(fall_from_rate(won, 0.8, 300, 0.45, 5).place - 400) < 15


def test_the_scan_is_a_two_sample_z_test_at_each_place_however_the_increments_are_summed():
    y = np.random.default_rng(8).normal(size=100)
    expected = (y[10:40].mean() - y[40:].mean()) / math.sqrt(1 / 30 + 1 / 60)
    assert fall_scan(y, np.ones(100), 5, baseline=30)[1][40] == pytest.approx(expected, abs=1e-5)
    in_tens = fall_scan(y.reshape(10, 10).sum(1), np.full(10, 10.0), 5, baseline=3)[1]
    assert in_tens[4] == pytest.approx(expected, abs=1e-5)


def test_the_confidence_sequence_covers_at_every_look_where_the_usual_interval_does_not():
    counts = np.arange(1, 2_001) * 100
    errors, rng = 0.5 / np.sqrt(counts), np.random.default_rng(9)
    misses = np.abs(rng.normal(0, 5, (1_000, 2_000)).cumsum(1) / counts)
    radii = np.array([confidence_radius(error, 0.05) for error in errors])
    assert 0.01 < (misses > radii).any(1).mean() <= 0.05
    assert (misses > 1.96 * errors).any(1).mean() > 0.4


def test_increments_add_up_to_each_coefficient_of_a_multiple_regression():
    rng = np.random.default_rng(10)
    rows = rng.normal(size=(3, 500)) + rng.normal(size=500)
    y = np.array([0.1, 0, -0.1]) @ rows + rng.normal(size=500)
    fit = sm.OLS(y, rows.T).fit()
    found = [
        estimate_from(increments(x, left, 497).sum(1), 1)
        for x, left in zip(*leave_each_out(rows, y), strict=True)
    ]
    assert [one.effect for one in found] == pytest.approx(fit.params)
    assert [one.error for one in found] == pytest.approx(fit.bse, rel=0.1)


def test_the_sparse_mixture_notices_a_few_groups_with_an_effect():
    rng, information = np.random.default_rng(6), np.full(50, 100.0)
    noise, effects = rng.normal(0, 10, 50), np.where(np.arange(50) < 5, 0.5, 0)
    prior = (0.05, 0.2, 0.5), (0.25, 0.5)
    assert sparse_mixture_log_ratio(noise, information, *prior) < 1
    assert sparse_mixture_log_ratio(noise + effects * information, information, *prior) > 10


def test_subgroup_slopes_and_phi_agree_with_numpy():
    rng = np.random.default_rng(7)
    (x, y), inside = rng.random((2, 200)), rng.random(200) < 0.4
    moments = np.stack([np.ones(200), x, y, x * x, x * y])
    slopes, _ = subgroup_slopes(moments, inside[None].astype(np.float32), 1, 1, np.array([True]))
    expected = [np.polyfit(x[side], y[side], 1)[0] for side in (inside, ~inside)]
    assert slopes.ravel() == pytest.approx(expected, abs=1e-4)
    phi = phi_coefficient(x < 0.5, x + y < 1, inside)
    assert phi == pytest.approx(np.corrcoef((x < 0.5)[inside], (x + y < 1)[inside])[0, 1])
