from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint
from statsmodels.stats.weightstats import DescrStatsW

from vakra_engine.reports.statistics import (
    TrialCounts,
    accuracy_interval,
    all_pass,
    any_passes,
    difference_interval,
    holm,
    sign_test,
)


@pytest.mark.parametrize(
    ("passed", "tasks"), [(0, 1), (1, 1), (0, 40), (1, 2), (7, 19), (534, 535), (535, 535)]
)
def test_with_one_trial_the_interval_is_scipys_wilson_interval(passed, tasks):
    expected = stats.binomtest(passed, tasks).proportion_ci(method="wilson")
    tallies = +Counter({TrialCounts(1, 1): passed, TrialCounts(1, 0): tasks - passed})
    assert accuracy_interval(tallies) == pytest.approx((expected.low, expected.high))


@pytest.mark.parametrize("passed", [0, 12, 30])
def test_repeating_trials_that_always_agree_does_not_narrow_the_interval(passed):
    once = accuracy_interval({TrialCounts(1, 1): passed, TrialCounts(1, 0): 30 - passed})
    assert accuracy_interval({TrialCounts(8, 8): passed, TrialCounts(8, 0): 30 - passed}) == pytest.approx(
        once
    )


@pytest.mark.parametrize("seed", range(3))
def test_with_several_trials_the_interval_follows_statsmodels_clustered_variance(seed):
    random = np.random.default_rng(seed)
    tasks = [random.random(random.integers(2, 6)) < random.beta(0.5, 0.5) for _ in range(60)]
    outcomes = np.concatenate(tasks).astype(float)
    clusters = {"groups": np.repeat(range(60), [len(task) for task in tasks]), "use_correction": False}
    fit = OLS(outcomes, np.ones(len(outcomes))).fit(cov_type="cluster", cov_kwds=clusters)
    share = fit.params[0]
    size = share * (1 - share) / fit.bse[0] ** 2
    found = accuracy_interval(Counter(TrialCounts(len(task), int(task.sum())) for task in tasks))
    assert found == pytest.approx(proportion_confint(share * size, size, method="wilson"))


def test_intervals_over_correlated_trials_cover_the_truth_about_95_times_in_100():
    random = np.random.default_rng(1)
    covered = 0
    for _ in range(1500):
        passes = random.binomial(5, random.beta(0.3, 0.7, size=80))
        low, high = accuracy_interval(Counter(TrialCounts(5, int(count)) for count in passes))
        covered += low <= 0.3 <= high
    assert 0.93 < covered / 1500 < 0.97


@pytest.mark.parametrize(
    ("better", "worse"), [(0, 1), (0, 6), (5, 5), (5, 6), (3, 14), (60, 31), (24_700, 25_300)]
)
def test_the_sign_test_is_the_exact_test_of_scipy_and_of_mcnemar(better, worse):
    assert sign_test(better, worse) == pytest.approx(stats.binomtest(better, better + worse).pvalue)
    assert sign_test(better, worse) == pytest.approx(mcnemar([[9, better], [worse, 9]], exact=True).pvalue)


def test_no_change_is_no_evidence():
    assert sign_test(0, 0) == 1


def test_holms_correction_is_that_of_statsmodels():
    p_values = [0.04, 0.001, 0.9, 0.04, 0.012, 0.6]
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1])


@pytest.mark.parametrize("differences", [[0] * 20, [1] * 9 + [-1] * 2 + [0] * 40, [0.5, -0.25, 0, 1] * 9])
def test_the_paired_interval_is_walds_with_half_a_task_added_to_each_cell(differences):
    padded = DescrStatsW([*differences, 1, -1, 0, 0], weights=[1] * len(differences) + [0.5] * 4)
    expected = stats.norm.interval(0.95, padded.mean, padded.std / np.sqrt(padded.sum_weights))
    assert difference_interval(Counter(differences)) == pytest.approx(expected)


@pytest.mark.parametrize("passed", range(6))
def test_pass_at_k_and_pass_all_k_agree_with_counting_every_draw(passed):
    for k in range(1, 6):
        draws = list(combinations([True] * passed + [False] * (5 - passed), k))
        assert any_passes(TrialCounts(5, passed), k) == pytest.approx(sum(map(any, draws)) / len(draws))
        assert all_pass(TrialCounts(5, passed), k) == pytest.approx(sum(map(all, draws)) / len(draws))
