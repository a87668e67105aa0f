import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import mannwhitneyu, permutation_test
from sklearn.calibration import calibration_curve
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, roc_auc_score

from raamil.outcomes.class_assessment import ClassAssessment
from raamil.outcomes.classes import Classes
from raamil.outcomes.disparities import Disparity, Gap, disparity
from raamil.outcomes.table import PredictionTable
from raamil.stats.calibration import probability_scores
from raamil.stats.intervals import balanced_figures, permutation_p
from raamil.stats.operating_point import OperatingPoint, Target
from raamil.stats.risks import Risks


def drawn(sizes, skill=1.0):
    truth = np.repeat(np.arange(len(sizes)), sizes)
    noise = np.random.default_rng(0).normal(size=(len(truth), len(sizes)))
    return truth, softmax(noise + skill * np.eye(len(sizes))[truth], axis=1)


def by_site(point=None, **sites):
    """Each site has its patients' labels, and what they were called. With a point, everyone at "north" is referred."""
    labels = [label for truth, _ in sites.values() for label in truth]
    called = np.array([[call == "A", call == "B"] for _, calls in sites.values() for call in calls], float)
    groups = {site: [f"{site}{number}" for number in range(len(truth))] for site, (truth, _) in sites.items()}
    ids = [patient for group in groups.values() for patient in group]
    extras = {"refer": [patient.startswith("north") for patient in ids]}
    table = PredictionTable(Classes("AB"), ids, labels, called, extras)
    return ClassAssessment(table, point).by_group(groups)


def test_the_brier_score_of_two_classes_is_scikit_learns():
    truth, probabilities = drawn([30, 12])
    expected = brier_score_loss(truth, probabilities[:, 1])
    assert probability_scores(truth, probabilities)["brier"].value == pytest.approx(expected)


def test_balanced_accuracy_and_macro_auc_are_scikit_learns():
    truth, probabilities = drawn([40, 15, 6])
    figures = balanced_figures(truth, probabilities)
    assert figures["balanced_accuracy"].value == pytest.approx(balanced_accuracy_score(truth, probabilities.argmax(1)))
    assert figures["macro_auc"].value == pytest.approx(roc_auc_score(truth, probabilities, multi_class="ovr"))
    assert all(each.low < each.value < each.high for each in figures.values())


def test_patients_of_one_class_have_no_balanced_figures():
    assert not any(each.defined for each in balanced_figures(*drawn([9, 0])).values())


def test_the_test_of_the_auc_of_two_classes_is_mann_and_whitneys():
    truth, probabilities = drawn([20, 10], 0.5)
    exact = mannwhitneyu(probabilities[truth == 1, 1], probabilities[truth == 0, 1], alternative="greater").pvalue
    assert permutation_p(truth, probabilities, of="roc_auc") == pytest.approx(exact, abs=0.01)


def test_the_test_of_the_auc_of_three_classes_is_scipys_of_the_weighted_auc():
    truth, probabilities = drawn([3, 1, 1], 0.5)

    def auc(labels):
        return roc_auc_score(labels, probabilities, multi_class="ovr", average="weighted")

    exact = permutation_test([truth], auc, permutation_type="pairings", alternative="greater").pvalue
    assert permutation_p(truth, probabilities, of="roc_auc") == pytest.approx(exact, abs=0.015)


def test_a_model_that_ranks_well_and_names_one_class_beats_chance_by_auc_alone():
    risk = np.linspace(0.1, 0.4, 20)
    arguments = np.repeat([0, 1], 10), np.c_[1 - risk, risk]
    assert permutation_p(*arguments, of="roc_auc") < 0.001
    assert permutation_p(*arguments) == 1


def test_the_slope_of_two_risks_is_the_log_odds_ratio_with_woolfs_interval():
    positive = np.repeat([True, False, True, False], [10, 30, 24, 16])
    slope = Risks(positive, expit(np.repeat([-1.0, 1.0], 40))).slope
    half = 1.96 * np.sqrt(1 / 10 + 1 / 30 + 1 / 24 + 1 / 16)
    expected = (np.log(24 / 16 * 30 / 10) + np.array([0, -half, half])) / 2
    assert [slope.value, slope.low, slope.high] == pytest.approx(expected, abs=1e-4)


def test_the_intercept_of_one_risk_is_the_gap_in_log_odds():
    intercept = Risks(np.arange(40) < 10, np.full(40, 0.5)).intercept
    assert intercept.value == pytest.approx(np.log(10 / 30))
    assert intercept.high - intercept.value == pytest.approx(1.96 * np.sqrt(1 / 10 + 1 / 30), abs=1e-4)


@pytest.mark.parametrize("risk", [[0, 0.2, 0.8, 1], [0.9, 0.8, 0.2, 0.1], [0.5] * 4, [0.1, 0.5, 0.5, 0.9]])
def test_risks_that_do_not_overlap_have_no_slope(risk):
    assert not Risks(np.arange(4) > 1, np.array(risk)).slope.defined


def test_the_calibration_plots_points_are_scikit_learns():
    truth, probabilities = drawn([35, 18])
    risk = probabilities[:, 1].round(1)
    observed, predicted = calibration_curve(truth, risk, n_bins=5, strategy="quantile")
    points = [(mean, share.value) for mean, share in Risks(truth == 1, risk).groups()]
    assert np.array(points) == pytest.approx(np.c_[predicted, observed])


def test_net_benefit_is_that_of_a_worked_example():
    positive = np.repeat([True, False, True, False], [65, 225, 22, 590])
    risk = np.repeat([0.1, 0.05], [290, 612])
    assert Risks(positive, risk).net_benefit(np.array([0.1])) == pytest.approx([0.0443], abs=1e-4)


def test_a_site_that_misses_a_class_is_named_with_fishers_p():
    worst = disparity({"site": by_site(north=("A" * 5, "B" * 5), south=("A" * 5, "A" * 5))}).worst
    assert worst == Gap("site", "north", "A", 0, 5, 5, 0)
    assert worst.p_value == pytest.approx(1 / 252)


def test_with_an_operating_point_sites_are_compared_by_referral():
    point = OperatingPoint(Target(("B",), 0.9), 0.5, 10)
    sites = by_site(point, north=("B" * 5, "B" * 5), south=("B" * 5, "B" * 5))
    assert disparity({"site": sites}).worst == Gap("site", "south", True, 0, 5, 5, 0)


def test_a_site_is_not_called_worse_for_having_more_of_a_hard_class():
    sites = by_site(north=("A" * 200 + "B" * 20, "A" * 220), south=("A" * 20 + "B" * 200, "A" * 220))
    assert disparity({"site": sites}) == Disparity(None, too_small=False)


def test_small_sites_are_too_small_to_tell_and_one_site_is_not_compared():
    assert disparity({"site": by_site(north=("AB", "BA"), south=("AB", "AB"))}) == Disparity(None, too_small=True)
    assert disparity({"site": by_site(north=("AB", "BA"))}) is None
