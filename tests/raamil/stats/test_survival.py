import numpy as np
import pytest
import torch
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff
from torchsurv.metrics.cindex import ConcordanceIndex

from raamil.stats import survival

C_INDEX = survival.Concordance()


@pytest.fixture(params=[(0.2, 1000), (0.2, 3), (0.85, 1000), (0.85, 3)], ids=["plain", "ties", "censored", "both"])
def patients(request):
    """Their truth, with times of 0 where those are coarse; and their risks, some of them equal."""
    censored, steps = request.param
    rng = np.random.default_rng(0)
    risks = rng.normal(size=160).round(1)
    times = np.floor(rng.exponential(np.exp(-risks)) * steps)
    return np.column_stack([times, rng.uniform(size=160) > censored]), risks


def independent_c_index(truth, risks):
    return ConcordanceIndex()(torch.tensor(risks), torch.tensor(truth[:, 1] == 1), torch.tensor(truth[:, 0])).item()


def test_one_event_among_many_patients_shows_no_sure_c_index():
    truth = np.column_stack([np.arange(40), np.arange(40) == 0])
    assert C_INDEX.narrowest_interval(1.0, truth).low < 0.5


def test_the_c_index_is_torchsurvs(patients):
    truth, risks = patients
    assert C_INDEX.of(truth, risks[:, None]) == pytest.approx(independent_c_index(truth, risks), abs=1e-6)


def test_a_resamples_c_index_is_that_of_its_patients(patients):
    truth, risks = patients
    drawn = np.random.default_rng(1).integers(160, size=160)
    weights = np.bincount(drawn, minlength=160)[None] * 1.0
    (resampled,) = C_INDEX.by_resample(truth, np.zeros(160, int), risks[None, :, None], weights)
    assert resampled == pytest.approx(independent_c_index(truth[drawn], risks[drawn]), abs=1e-6)


def test_only_patients_of_one_fold_are_compared(patients):
    truth, risks = patients
    folds = np.arange(160) % 2
    figures = [C_INDEX.pooled(truth, folds, each[None, :, None], np.ones((1, 160))) for each in (risks, risks + folds)]
    assert figures[0] == pytest.approx(figures[1])


def test_the_hazard_ratio_is_statsmodels(patients):
    truth, risks = patients
    fitted = PHReg(truth[:, 0], (risks > 0)[:, None] * 1.0, truth[:, 1], ties="efron").fit()
    ratio = survival.hazard_ratio(truth, risks > 0)
    assert [ratio.value, ratio.low, ratio.high] == pytest.approx(np.exp([*fitted.params, *fitted.conf_int()[0]]), 1e-5)


def test_the_log_rank_test_is_statsmodels(patients):
    truth, risks = patients
    exposed = np.arange(160) % 3 == 0
    for groups in (exposed, risks > 1):
        assert survival.log_rank_p(truth, groups) == pytest.approx(survdiff(*truth.T, groups * 1)[1], 1e-4)


def test_the_kaplan_meier_curve_is_statsmodels(patients):
    truth, _ = patients
    curve = SurvfuncRight(*truth.T)
    assert survival.kaplan_meier(truth, curve.surv_times)[0] == pytest.approx(curve.surv_prob)


def test_survival_past_all_follow_up_is_not_known():
    assert np.isnan(survival.kaplan_meier(np.array([[1, 1], [2, 0.0]]), np.array([3.0]))).all()


def test_a_group_with_no_event_has_no_hazard_ratio():
    truth = np.array([[1, 1], [2, 1], [3, 0], [4, 0.0]])
    assert not survival.hazard_ratio(truth, np.array([True, True, False, False])).defined


def test_the_median_follow_up_is_not_shortened_by_early_events():
    truth = np.array([[1, 1]] * 6 + [[10, 0], [20, 0], [30, 0.0]])
    assert survival.median_follow_up(truth) == 20
